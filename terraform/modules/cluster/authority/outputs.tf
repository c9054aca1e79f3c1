output "cert" {
  description = "The certificate of the CA that signs."
  value       = local.signing_cert
}

output "key" {
  description = "The key of the CA that signs."
  value       = local.has_own ? var.own.key : tls_private_key.this[local.labels[0]].private_key_pem
  sensitive   = true
}

output "trusted" {
  description = "Every trusted certificate on its own, the signer's first."
  value = distinct([
    for pem in regexall("(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", join("\n", local.trusted_pems)) : "${pem}\n"
  ])
}
