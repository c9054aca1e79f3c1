# The subnets wait for their routes, so that a cluster in them can reach AWS from its first boot to its final upload.

output "vpc_id" {
  description = "The VPC."
  value       = aws_vpc.this.id
}

output "cidr_block" {
  description = "The VPC's addresses."
  value       = aws_vpc.this.cidr_block
}

output "private_subnet_ids" {
  description = "One private subnet in each zone."
  value       = aws_subnet.private[*].id

  depends_on = [
    aws_route.nat,
    aws_route_table_association.private,
    aws_vpc_endpoint.interface,
    aws_vpc_endpoint.s3,
    aws_vpc_security_group_ingress_rule.endpoints,
  ]
}

output "public_subnet_ids" {
  description = "One public subnet in each zone."
  value       = aws_subnet.public[*].id

  # Private DNS sends the whole VPC to the interface endpoints.
  depends_on = [
    aws_route.internet,
    aws_route_table_association.public,
    aws_vpc_endpoint.interface,
    aws_vpc_endpoint.s3,
    aws_vpc_security_group_ingress_rule.endpoints,
  ]
}
