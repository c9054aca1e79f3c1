# One signing CA and the bundle of those that are trusted beside it.

locals {
  # Made even beside the user's own CA: whether there is one may be unknown until the apply.
  labels  = var.labels == null ? tolist(["1"]) : var.labels
  has_own = local.own_cert != ""

  own_cert     = nonsensitive(var.own.cert)
  signing_cert = local.has_own ? local.own_cert : tls_self_signed_cert.this[local.labels[0]].cert_pem
  made_certs   = [for label in local.labels : tls_self_signed_cert.this[label].cert_pem if !local.has_own || var.labels != null]
  trusted_pems = concat([local.signing_cert], local.made_certs, nonsensitive(sensitive(var.extra_trusted)))
}

resource "tls_private_key" "this" {
  for_each    = toset(local.labels)
  algorithm   = "ECDSA"
  ecdsa_curve = "P256"
}

resource "tls_self_signed_cert" "this" {
  for_each              = toset(local.labels)
  private_key_pem       = tls_private_key.this[each.key].private_key_pem
  is_ca_certificate     = true
  set_subject_key_id    = true
  allowed_uses          = ["cert_signing", "crl_signing", "digital_signature"]
  validity_period_hours = 10 * 365 * 24

  subject {
    common_name = "${var.common_name} ${each.key}"
  }
}
