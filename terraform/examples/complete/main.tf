# A network of its own, and three members in it that accept only clients with a certificate.

provider "aws" {
  region = var.region
}

module "network" {
  source     = "../../modules/network"
  name       = var.name
  cidr_block = var.cidr_block
}

locals {
  public = length(var.public_client_cidr_blocks) > 0
}

module "etcd" {
  source = "../../modules/cluster"

  name          = var.name
  size          = var.size
  instance_type = var.instance_type
  package       = { file = var.package_file }

  vpc_id      = module.network.vpc_id
  subnets_ids = module.network.private_subnet_ids

  load_balancer_internal   = !local.public
  load_balancer_subnet_ids = local.public ? module.network.public_subnet_ids : module.network.private_subnet_ids
  client_cidr_blocks       = local.public ? var.public_client_cidr_blocks : [var.cidr_block]

  eco_auto_compaction_retention = "1h"
}
