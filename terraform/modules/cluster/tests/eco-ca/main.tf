# A CA from outside the module, for the tests of moving in.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

module "authority" {
  source        = "../../authority"
  common_name   = "etcd"
  labels        = ["eco"]
  own           = { cert = "", key = "" }
  extra_trusted = []
}

# OpenTofu wants the target of a test file's override in every module that the file runs.
module "subnets" {
  source    = "../../subnets"
  providers = { aws = aws }
  ids       = []
}

output "cert" {
  description = "The CA's certificate."
  value       = module.authority.cert
}

output "key" {
  description = "Its key."
  value       = module.authority.key
  sensitive   = true
}
