# Members issue their own certificates from these CAs. The module signs only those of clients.

module "client_ca" {
  source        = "./authority"
  common_name   = "${var.name} client CA"
  labels        = var.client_ca_labels
  own           = var.ca
  extra_trusted = var.extra_trusted_client_cas
}

module "peer_ca" {
  source        = "./authority"
  common_name   = "${var.name} peer CA"
  labels        = var.peer_ca_labels
  own           = var.peer_ca
  extra_trusted = var.extra_trusted_peer_cas
}

locals {
  acl_user_names = nonsensitive([for user in var.eco_init_acl_users : user.name])
  # etcd takes a certificate's common name as the user.
  client_names = toset(local.client_certs_required ? concat(["etcd", "root"], local.acl_user_names) : [])
  jwt_curves   = { ES256 = "P256", ES384 = "P384", ES512 = "P521" }
}

resource "tls_private_key" "client" {
  for_each    = local.client_names
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_cert_request" "client" {
  for_each        = local.client_names
  private_key_pem = tls_private_key.client[each.key].private_key_pem

  subject {
    common_name = each.key
  }
}

resource "tls_locally_signed_cert" "client" {
  for_each              = local.client_names
  cert_request_pem      = tls_cert_request.client[each.key].cert_request_pem
  ca_cert_pem           = module.client_ca.cert
  ca_private_key_pem    = module.client_ca.key
  allowed_uses          = ["digital_signature", "client_auth"]
  validity_period_hours = var.client_certificate_days * 24
  early_renewal_hours   = var.client_certificate_days * 8
}

resource "tls_private_key" "jwt" {
  count       = local.jwt_enabled ? 1 : 0
  algorithm   = contains(keys(local.jwt_curves), local.jwt_sign_method) ? "ECDSA" : "RSA"
  ecdsa_curve = lookup(local.jwt_curves, local.jwt_sign_method, null)
  rsa_bits    = 2048
}
