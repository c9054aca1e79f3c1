data "aws_caller_identity" "current" {}
data "aws_partition" "current" {}
data "aws_region" "current" {}

data "aws_subnet" "instances" {
  count = length(var.subnets_ids)
  id    = var.subnets_ids[count.index]

  lifecycle {
    postcondition {
      condition     = self.vpc_id == var.vpc_id
      error_message = "The subnet ${self.id} lies in ${self.vpc_id}, not in ${var.vpc_id}; correct subnets_ids or vpc_id."
    }
  }
}

locals {
  region = data.aws_region.current.region
  zones  = distinct(data.aws_subnet.instances[*].availability_zone)

  cluster_tag = "etcd-warden:cluster"
  tags        = merge({ Name = var.name }, var.extra_tags, { (local.cluster_tag) = var.name })

  ports = { status = 2378, client = 2379, peer = 2380, etcd_metrics = 2381, node_exporter = 9100 }
}
