resource "aws_security_group" "instances" {
  name_prefix = "etcd-${var.name}-members-"
  description = "etcd members"
  vpc_id      = var.vpc_id
  tags        = local.tags

  lifecycle {
    precondition {
      condition     = alltrue([for subnet in module.subnets.found : subnet.vpc_id == var.vpc_id])
      error_message = "The subnets lie in ${join(" and ", distinct(module.subnets.found[*].vpc_id))}, not all in ${var.vpc_id}; correct subnets_ids or vpc_id."
    }
  }
}

# Always attached: a load balancer that is made without a group can never get one.
resource "aws_security_group" "load_balancer" {
  name_prefix = "etcd-${var.name}-balancer-"
  description = "etcd load balancer"
  vpc_id      = var.vpc_id
  tags        = local.tags
}

locals {
  instances_group     = aws_security_group.instances.id
  load_balancer_group = aws_security_group.load_balancer.id

  flows = merge(
    {
      "members to members"       = { from = local.instances_group, to = local.instances_group, first = local.ports.status, last = local.ports.peer }
      "load balancer to members" = { from = local.load_balancer_group, to = local.instances_group, first = local.ports.status, last = local.ports.client }
    },
    # Members advertise the load balancer's name, so `etcdctl --cluster` on an instance goes there.
    var.load_balancer_internal ? {
      "members to load balancer" = { from = local.instances_group, to = local.load_balancer_group, first = local.ports.client, last = local.ports.client }
    } : {},
  )

  guests = {
    metrics = {
      groups = var.metrics_security_group_ids
      ranges = concat(
        [[local.ports.status, local.ports.status], [local.ports.etcd_metrics, local.ports.etcd_metrics]],
        var.node_exporter_enabled ? [[local.ports.node_exporter, local.ports.node_exporter]] : [],
      )
    }
    operator = {
      groups = var.operator_security_group_ids
      ranges = concat([[local.ports.status, local.ports.client]], length(var.instance_ssh_keys) > 0 ? [[22, 22]] : [])
    }
  }

  # Keyed by position, since the ids may be unknown until the apply.
  guest_rules = merge(flatten([
    for kind, guest in local.guests : [
      for index, group in guest.groups : {
        for range in guest.ranges : "${kind} ${index} port ${range[0]}" => { kind = kind, group = group, first = range[0], last = range[1] }
      }
    ]
  ])...)

  open_to_all   = length(var.load_balancer_security_group_ids) + length(var.client_cidr_blocks) == 0
  client_blocks = local.open_to_all ? tolist(["0.0.0.0/0"]) : var.client_cidr_blocks
}

resource "aws_vpc_security_group_ingress_rule" "between" {
  for_each                     = local.flows
  description                  = each.key
  security_group_id            = each.value.to
  referenced_security_group_id = each.value.from
  ip_protocol                  = "tcp"
  from_port                    = each.value.first
  to_port                      = each.value.last
}

resource "aws_vpc_security_group_egress_rule" "between" {
  for_each                     = local.flows
  description                  = each.key
  security_group_id            = each.value.from
  referenced_security_group_id = each.value.to
  ip_protocol                  = "tcp"
  from_port                    = each.value.first
  to_port                      = each.value.last
}

resource "aws_vpc_security_group_egress_rule" "https" {
  description       = "AWS APIs and downloads"
  security_group_id = local.instances_group
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
}

resource "aws_vpc_security_group_ingress_rule" "guests" {
  for_each                     = local.guest_rules
  description                  = each.value.kind
  security_group_id            = local.instances_group
  referenced_security_group_id = each.value.group
  ip_protocol                  = "tcp"
  from_port                    = each.value.first
  to_port                      = each.value.last
}

resource "aws_vpc_security_group_ingress_rule" "clients" {
  count             = length(local.client_blocks)
  description       = "clients"
  security_group_id = local.load_balancer_group
  cidr_ipv4         = local.client_blocks[count.index]
  ip_protocol       = "tcp"
  from_port         = local.ports.client
  to_port           = local.ports.client
}
