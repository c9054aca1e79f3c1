variable "region" {
  description = "The AWS region."
  type        = string
}

variable "package_file" {
  description = "The tarball that `make package` built, for the architecture of instance_type."
  type        = string
}

variable "name" {
  description = "Names the cluster and its network."
  type        = string
  default     = "etcd-example"
}

variable "size" {
  description = "The number of members."
  type        = number
  default     = 3
}

variable "instance_type" {
  description = "The EC2 instance type. For Arm, try m7g.large."
  type        = string
  default     = "m6i.large"
}

variable "cidr_block" {
  description = "The VPC's addresses."
  type        = string
  default     = "10.0.0.0/16"
}

variable "public_client_cidr_blocks" {
  description = "Ranges on the internet that may reach etcd. Empty, only the VPC may."
  type        = list(string)
  default     = []
}
