data "aws_ec2_instance_type" "this" {
  instance_type = var.instance_type
}

data "aws_ssm_parameter" "amazon_linux" {
  for_each = toset(["x86_64", "arm64"])
  name     = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-${each.key}"
}

# Amazon publishes an image every few weeks. An unrelated apply must not roll it in.
resource "terraform_data" "amazon_linux" {
  input            = jsonencode({ for architecture, parameter in data.aws_ssm_parameter.amazon_linux : architecture => nonsensitive(parameter.value) })
  triggers_replace = var.instance_image_revision

  lifecycle {
    ignore_changes = [input]
  }
}

data "aws_ami" "own" {
  count              = var.instance_ami_id == "" ? 0 : 1
  include_deprecated = true

  filter {
    name   = "image-id"
    values = [var.instance_ami_id]
  }

  lifecycle {
    postcondition {
      condition     = self.architecture == local.ec2_architecture
      error_message = "${var.instance_ami_id} is for ${self.architecture}, but ${var.instance_type} is ${local.ec2_architecture}; change instance_ami_id or instance_type."
    }

    postcondition {
      condition     = !can(regex("(?i)flatcar|coreos", self.name))
      error_message = "${var.instance_ami_id} is ${self.name}, which cannot run the boot script; unset instance_ami_id to get Amazon Linux 2023."
    }
  }
}

locals {
  ec2_architecture = contains(data.aws_ec2_instance_type.this.supported_architectures, "arm64") ? "arm64" : "x86_64"
  architecture     = local.ec2_architecture == "arm64" ? "arm64" : "amd64"
  image_id         = var.instance_ami_id == "" ? jsondecode(terraform_data.amazon_linux.output)[local.ec2_architecture] : var.instance_ami_id
  root_device      = var.instance_ami_id == "" ? "/dev/xvda" : data.aws_ami.own[0].root_device_name
}
