variable "package" {
  description = "etcd-warden's tarball for the instances' architecture: a local file that the module uploads, or a url with its sha256."
  type = object({
    file   = optional(string)
    url    = optional(string)
    sha256 = optional(string)
  })
  nullable = false

  validation {
    condition     = length(compact([var.package.file, var.package.url])) == 1
    error_message = "Give package either a file, or a url with its sha256."
  }

  validation {
    condition     = var.package.file == null ? true : try(fileexists(var.package.file), false)
    error_message = "package.file names no file; give the path of the .tar.gz, from the folder that Terraform runs in."
  }

  validation {
    condition     = var.package.url == null || (can(regex("^https://[^\\s]+$", var.package.url)) && var.package.sha256 != null)
    error_message = "package.url must be an https:// URL without spaces, and needs package.sha256 beside it."
  }

  validation {
    condition     = var.package.sha256 == null || can(regex("^[0-9a-fA-F]{64}$", var.package.sha256))
    error_message = "package.sha256 must be the 64 hex digits that sha256sum prints."
  }
}

variable "etcd_version" {
  description = "The etcd release to download, unless etcd_package names a file or a url. Change it by one minor version at a time."
  type        = string
  default     = "3.6.18"
  nullable    = false

  validation {
    condition     = can(regex("^3\\.(5\\.[1-9][0-9]|[67]\\.[0-9]+)$", var.etcd_version))
    error_message = "Write a release from 3.5.10 to 3.7 like 3.6.18, without a v."
  }
}

variable "etcd_package" {
  description = "etcd's release tarball, in the same form. Unset, instances download etcd_version from GitHub, and check it against sha256 or else the release's own sums."
  type = object({
    file   = optional(string)
    url    = optional(string)
    sha256 = optional(string)
  })
  default  = {}
  nullable = false

  validation {
    condition     = length(compact([var.etcd_package.file, var.etcd_package.url])) <= 1
    error_message = "Give etcd_package a file or a url, not both."
  }

  validation {
    condition     = var.etcd_package.file == null ? true : try(fileexists(var.etcd_package.file), false)
    error_message = "etcd_package.file names no file; give the path of the .tar.gz, from the folder that Terraform runs in."
  }

  validation {
    condition     = var.etcd_package.url == null || (can(regex("^https://[^\\s]+$", var.etcd_package.url)) && var.etcd_package.sha256 != null)
    error_message = "etcd_package.url must be an https:// URL without spaces, and needs etcd_package.sha256 beside it."
  }

  validation {
    condition     = var.etcd_package.sha256 == null || can(regex("^[0-9a-fA-F]{64}$", var.etcd_package.sha256))
    error_message = "etcd_package.sha256 must be the 64 hex digits that sha256sum prints."
  }
}

variable "node_exporter_enabled" {
  description = "Whether instances run Prometheus's node-exporter. If it cannot be installed, the member runs without it."
  type        = bool
  default     = true
  nullable    = false
}

variable "node_exporter_package" {
  description = "node-exporter's release tarball, in the same form. Unset, instances download a pinned release from GitHub."
  type = object({
    file   = optional(string)
    url    = optional(string)
    sha256 = optional(string)
  })
  default  = {}
  nullable = false

  validation {
    condition     = length(compact([var.node_exporter_package.file, var.node_exporter_package.url])) <= 1
    error_message = "Give node_exporter_package a file or a url, not both."
  }

  validation {
    condition     = var.node_exporter_package.file == null ? true : try(fileexists(var.node_exporter_package.file), false)
    error_message = "node_exporter_package.file names no file; give the path of the .tar.gz, from the folder that Terraform runs in."
  }

  validation {
    condition     = var.node_exporter_package.url == null || (can(regex("^https://[^\\s]+$", var.node_exporter_package.url)) && var.node_exporter_package.sha256 != null)
    error_message = "node_exporter_package.url must be an https:// URL without spaces, and needs node_exporter_package.sha256 beside it."
  }

  validation {
    condition     = var.node_exporter_package.sha256 == null || can(regex("^[0-9a-fA-F]{64}$", var.node_exporter_package.sha256))
    error_message = "node_exporter_package.sha256 must be the 64 hex digits that sha256sum prints."
  }
}
