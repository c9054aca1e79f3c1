variable "join" {
  description = "Client URLs of a running cluster of etcd 3.5 or later. At its first boot, this deployment joins that cluster instead of forming one. Later they are ignored."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for url in var.join : can(regex("^https?://[A-Za-z0-9_-]+(\\.[A-Za-z0-9_-]+)*:[1-9][0-9]{0,4}$", url))])
    error_message = "Write each URL like https://etcd.example.com:2379: one in each element, with the client port and no path."
  }

  validation {
    condition     = !anytrue([for url in var.join : can(regex(var.eco_enable_tls ? "^http:" : "^https:", url))])
    error_message = "Old and new members must both use TLS for clients, or neither. Set eco_enable_tls to true for https:// URLs, and to false for http:// ones."
  }

  validation {
    condition     = length(var.join) == 0 || var.restore_from == null
    error_message = "join and restore_from both say where the first data comes from; set only one."
  }
}

variable "peer_auto_tls" {
  description = "Whether members encrypt among themselves without verifying each other, which joining ECO's needs. Under running members, it changes by way of peer_accept_auto_tls."
  type        = bool
  default     = false
  nullable    = false
}

variable "peer_accept_auto_tls" {
  description = "The step between peer_auto_tls and the peer CA, in either direction: members show certificates from the CA, but verify nobody. Remove it once the roll has replaced every instance."
  type        = bool
  default     = false
  nullable    = false

  validation {
    condition     = !(var.peer_accept_auto_tls && var.peer_auto_tls)
    error_message = "peer_accept_auto_tls takes the place of peer_auto_tls for one roll; set only one."
  }
}

variable "instance_extra_security_group_ids" {
  description = "More security groups to attach to the instances. With ECO's instance_security_group, old and new members reach each other."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for id in var.instance_extra_security_group_ids : can(regex("^sg-[0-9a-f]+$", id))])
    error_message = "List each security group by an id like sg-0123456789abcdef0."
  }
}
