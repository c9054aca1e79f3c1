variable "common_name" {
  description = "The start of each CA's common name. Its label follows."
  type        = string
}

variable "labels" {
  description = "The CAs to make and trust, of which the first signs. Null means one, or none beside the user's own."
  type        = list(string)
}

variable "own" {
  description = "The user's own CA, which signs unless it is blank."
  type        = object({ cert = string, key = string })
  sensitive   = true
}

variable "extra_trusted" {
  description = "More certificates to trust."
  type        = list(string)
}
