variable "eco_enable_tls" {
  description = "Whether clients connect over TLS. Members always do among themselves."
  type        = bool
  default     = true
  nullable    = false
}

variable "eco_require_client_certs" {
  description = "Whether clients must show a certificate. Unset, they must whenever there is TLS."
  type        = bool
  default     = null
}

variable "san_dns_names" {
  description = "More names or addresses for the server certificates, beside the load balancer's and the Route 53 record's."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for name in var.san_dns_names : can(regex("^[A-Za-z0-9_-]+(\\.[A-Za-z0-9_-]+)*$", name))])
    error_message = "Write each name like etcd.example.com, without a scheme, port or wildcard."
  }
}

variable "client_certificate_days" {
  description = "How long the certificates in the outputs last. An apply in the last third of that time renews them, and an alert tells before they end."
  type        = number
  default     = 1095
  nullable    = false

  validation {
    condition     = var.client_certificate_days >= 1 && floor(var.client_certificate_days) == var.client_certificate_days
    error_message = "Give a whole number of days, 1 or more."
  }
}

variable "ca" {
  description = "Your own CA for server and client certificates, in PEM. Instances get its key, so use one made for this cluster. alg is ignored."
  type = object({
    cert = optional(string, "")
    key  = optional(string, "")
    alg  = optional(string)
  })
  default   = {}
  nullable  = false
  sensitive = true

  validation {
    condition = "${var.ca.cert}${var.ca.key}" == "" || (
      can(regex(local.certificates_pattern, var.ca.cert)) && can(regex(local.key_pattern, var.ca.key))
    )
    error_message = "ca needs both cert and key as PEM text, not paths: certificates alone in cert, and an unencrypted RSA or ECDSA key."
  }
}

variable "client_ca_labels" {
  description = "Labels of the client CAs that the module makes. All are trusted, and the first signs unless ca is set. Unset, it is [\"1\"], or none with ca."
  type        = list(string)
  default     = null

  validation {
    condition     = var.client_ca_labels == null ? true : length(var.client_ca_labels) > 0 && length(distinct([for label in var.client_ca_labels : label if can(regex("^[A-Za-z0-9_.-]{1,16}$", label))])) == length(var.client_ca_labels)
    error_message = "List one or more different labels of up to 16 letters and digits, such as [\"1\", \"2\"]."
  }
}

variable "extra_trusted_client_cas" {
  description = "More client CA certificates to trust, in PEM."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for pem in var.extra_trusted_client_cas : can(regex(local.certificates_pattern, pem))])
    error_message = "Give each CA as the PEM text of its certificate alone, as file(\"ca.crt\") does."
  }
}

variable "peer_ca" {
  description = "Your own CA for the certificates between members, in PEM. It must differ from ca."
  type = object({
    cert = optional(string, "")
    key  = optional(string, "")
  })
  default   = {}
  nullable  = false
  sensitive = true

  validation {
    condition = "${var.peer_ca.cert}${var.peer_ca.key}" == "" || (
      can(regex(local.certificates_pattern, var.peer_ca.cert)) && can(regex(local.key_pattern, var.peer_ca.key))
    )
    error_message = "peer_ca needs both cert and key as PEM text, not paths: certificates alone in cert, and an unencrypted RSA or ECDSA key."
  }
}

variable "peer_ca_labels" {
  description = "Labels of the peer CAs that the module makes. All are trusted, and the first signs unless peer_ca is set. Unset, it is [\"1\"], or none with peer_ca."
  type        = list(string)
  default     = null

  validation {
    condition     = var.peer_ca_labels == null ? true : length(var.peer_ca_labels) > 0 && length(distinct([for label in var.peer_ca_labels : label if can(regex("^[A-Za-z0-9_.-]{1,16}$", label))])) == length(var.peer_ca_labels)
    error_message = "List one or more different labels of up to 16 letters and digits, such as [\"1\", \"2\"]."
  }
}

variable "extra_trusted_peer_cas" {
  description = "More peer CA certificates to trust, in PEM."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for pem in var.extra_trusted_peer_cas : can(regex(local.certificates_pattern, pem))])
    error_message = "Give each CA as the PEM text of its certificate alone, as file(\"ca.crt\") does."
  }
}

locals {
  certificates_pattern = "^(\\s*-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\\s]+-----END CERTIFICATE-----)+\\s*$"
  key_pattern          = "-----BEGIN (RSA |EC )?PRIVATE KEY-----[A-Za-z0-9+/=\\s]+-----END"
}
