locals {
  # A load balancer takes one subnet in each zone.
  subnets_by_zone = { for subnet in module.subnets.found : subnet.zone => subnet.id... }
  client_host     = var.route53_enabled ? aws_route53_record.this[0].name : aws_lb.this.dns_name
}

resource "aws_lb" "this" {
  name                             = var.name
  load_balancer_type               = "network"
  internal                         = var.load_balancer_internal
  subnets                          = coalescelist(var.load_balancer_subnet_ids, [for ids in local.subnets_by_zone : ids[0]])
  security_groups                  = concat([aws_security_group.load_balancer.id], var.load_balancer_security_group_ids)
  enable_cross_zone_load_balancing = true
  tags                             = local.tags
}

resource "aws_lb_target_group" "this" {
  name                   = var.name
  vpc_id                 = var.vpc_id
  protocol               = "TCP"
  port                   = local.ports.client
  deregistration_delay   = 30
  connection_termination = true
  tags                   = local.tags

  # With it, a member could not reach itself through the load balancer.
  preserve_client_ip = false

  health_check {
    protocol            = "HTTP"
    port                = local.ports.status
    path                = "/readyz"
    matcher             = "200"
    interval            = 5
    timeout             = 4
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "this" {
  load_balancer_arn = aws_lb.this.arn
  protocol          = "TCP"
  port              = local.ports.client
  tags              = local.tags

  # A watch may be silent for long.
  tcp_idle_timeout_seconds = 3600

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.this.arn
  }
}

data "aws_route53_zone" "this" {
  count   = var.route53_enabled ? 1 : 0
  zone_id = var.route53_zone_id
}

resource "aws_route53_record" "this" {
  count   = var.route53_enabled ? 1 : 0
  zone_id = var.route53_zone_id
  name    = lower("${coalesce(var.route53_prefix, "etcd")}.${data.aws_route53_zone.this[0].name}")
  type    = "A"

  alias {
    name                   = aws_lb.this.dns_name
    zone_id                = aws_lb.this.zone_id
    evaluate_target_health = false
  }
}
