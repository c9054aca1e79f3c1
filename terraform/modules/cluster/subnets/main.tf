# A module only so that tests can give each subnet its own zone: OpenTofu cannot mock one instance of a data source.

variable "ids" {
  description = "The subnets to look up."
  type        = list(string)
}

data "aws_subnet" "this" {
  count = length(var.ids)
  id    = var.ids[count.index]
}

output "found" {
  description = "Each subnet's id, VPC and zone."
  value       = [for subnet in data.aws_subnet.this : { id = subnet.id, vpc_id = subnet.vpc_id, zone = subnet.availability_zone }]
}
