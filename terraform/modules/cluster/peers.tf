# How members trust each other, and the checks that keep a roll from mixing members that refuse each other.
#
#   mode        shows                  verifies   works beside
#   auto-tls    a self-signed one      nobody     auto-tls, accepting
#   accepting   one from the peer CA   nobody     all three
#   verifying   one from the peer CA   everyone   accepting and verifying, if it trusts their CA

locals {
  peer_mode = var.peer_auto_tls ? "auto-tls" : var.peer_accept_auto_tls ? "accepting" : "verifying"

  # The state tells only what was applied last. These tags tell what each instance runs, however far a roll has come.
  peer_mode_tag   = "etcd-warden:peers"
  peer_ca_tag     = "etcd-warden:peer-ca"
  peer_ca_digests = [for pem in module.peer_ca.trusted : substr(sha256(pem), 0, 16)]
  peer_tags       = { (local.peer_mode_tag) = local.peer_mode, (local.peer_ca_tag) = local.peer_ca_digests[0] }

  in_group    = { "aws:autoscaling:groupName" = var.name }
  live_states = ["pending", "running"]
}

data "aws_instances" "all" {
  instance_tags        = local.in_group
  instance_state_names = local.live_states
}

data "aws_instances" "auto_tls" {
  instance_tags        = merge(local.in_group, { (local.peer_mode_tag) = "auto-tls" })
  instance_state_names = local.live_states
}

data "aws_instances" "accepting" {
  instance_tags        = merge(local.in_group, { (local.peer_mode_tag) = "accepting" })
  instance_state_names = local.live_states
}

data "aws_instances" "verifying" {
  instance_tags        = merge(local.in_group, { (local.peer_mode_tag) = "verifying" })
  instance_state_names = local.live_states
}

data "aws_instances" "of_a_trusted_ca" {
  instance_tags        = local.in_group
  instance_state_names = local.live_states

  filter {
    name   = "tag:${local.peer_ca_tag}"
    values = local.peer_ca_digests
  }
}

locals {
  some_accept = length(data.aws_instances.accepting.ids) > 0

  # The instances that a new one could not talk to. An instance from before the module set these tags has
  # none, so one that runs beside accepting ones is taken to be still on auto-tls.
  unrolled_peers = var.size == 0 ? [] : {
    auto-tls  = sort(data.aws_instances.verifying.ids)
    accepting = []
    verifying = sort(local.some_accept
      ? setsubtract(data.aws_instances.all.ids, concat(data.aws_instances.accepting.ids, data.aws_instances.verifying.ids))
      : toset(data.aws_instances.auto_tls.ids)
    )
  }[local.peer_mode]

  untrusted_peers = var.size > 0 && local.peer_mode == "verifying" && local.some_accept ? sort(
    setsubtract(data.aws_instances.accepting.ids, data.aws_instances.of_a_trusted_ca.ids)
  ) : []
}

# Remembers peer_auto_tls. It forgets at size 0 and under peer_accept_auto_tls, from where either value can follow.
resource "terraform_data" "peer_auto_tls" {
  input            = var.peer_auto_tls
  triggers_replace = var.size == 0 ? "stopped ${var.peer_auto_tls}" : var.peer_accept_auto_tls ? "accepting" : "running"

  lifecycle {
    ignore_changes = [input]

    precondition {
      condition     = length(local.unrolled_peers) == 0
      error_message = "New members could not talk to ${join(", ", local.unrolled_peers)}. Apply peer_accept_auto_tls = true in place of peer_auto_tls, and keep it until the instance refresh has replaced them."
    }

    precondition {
      condition     = length(local.untrusted_peers) == 0
      error_message = "New members would not trust the peer CA of ${join(", ", local.untrusted_peers)}. Keep peer_accept_auto_tls = true until every instance has the CA that is to stay, and change no CA in the apply that removes it."
    }

    postcondition {
      condition     = self.output == var.peer_auto_tls
      error_message = "peer_auto_tls cannot change in one roll: members with and without it refuse each other. First apply peer_accept_auto_tls = true without peer_auto_tls, and wait for the instance refresh. Then apply this."
    }
  }
}
