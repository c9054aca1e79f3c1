# ECO's instances ran Flatcar and containers. These inputs are accepted so that its variable files still apply.

variable "eco_image" {
  description = "Ignored, with a warning. Use package and etcd_version."
  type        = string
  default     = ""
  nullable    = false
}

variable "ignition_extra_config" {
  description = "Ignored, with a warning. Use instance_extra_script."
  type        = any
  default     = null
}

variable "telegraf_image" {
  description = "Ignored, with a warning. Use metrics_security_group_ids, or install an agent with instance_extra_script."
  type        = string
  default     = ""
  nullable    = false
}

variable "telegraf_config_file" {
  description = "Ignored, like telegraf_image."
  type        = string
  default     = ""
  nullable    = false
}

variable "telegraf_outputs_config" {
  description = "Ignored, like telegraf_image."
  type        = string
  default     = ""
  nullable    = false
}
