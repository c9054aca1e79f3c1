data "aws_caller_identity" "current" {}
data "aws_partition" "current" {}
data "aws_region" "current" {}

module "subnets" {
  source = "./subnets"
  ids    = var.subnets_ids
}

locals {
  region = data.aws_region.current.region
  zones  = distinct(module.subnets.found[*].zone)

  cluster_tag = "etcd-warden:cluster"
  tags        = merge({ Name = var.name }, var.extra_tags, { (local.cluster_tag) = var.name })

  ports = { status = 2378, client = 2379, peer = 2380, etcd_metrics = 2381, node_exporter = 9100 }
}
