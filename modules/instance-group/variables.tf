variable "project_id" {
  description = "The project that owns the resources."
  type        = string
}

variable "name" {
  description = "The group's name."
  type        = string
  validation {
    condition     = can(regex("^[a-z]([-a-z0-9]{0,46}[a-z0-9])?$", var.name))
    error_message = "Use at most 48 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "description" {
  description = "Written on every resource. Networks and groups take no labels, so this is how an owner marks them."
  type        = string
  default     = null
}

variable "zone" {
  description = "The zone of the group and all its VMs."
  type        = string
}

variable "instance_template" {
  description = "URL of a template in the zone's region."
  type        = string
}

variable "base_instance_name" {
  description = "Start of each VM's name. Defaults to the group's name."
  type        = string
  default     = null
  validation {
    condition     = can(regex("^[a-z][-a-z0-9]{0,57}$", coalesce(var.base_instance_name, var.name)))
    error_message = "Use at most 58 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "target_size" {
  description = "VMs to buy. With null the group starts empty, and Terraform neither sees nor changes its size."
  type        = number
  default     = null
  validation {
    condition     = coalesce(var.target_size, 0) >= 0 && floor(coalesce(var.target_size, 0)) == coalesce(var.target_size, 0)
    error_message = "Use a whole number of VMs, or null."
  }
}

variable "bulk" {
  description = "Create all VMs at once or none. Google offers this for TPU machine types only."
  type        = bool
  default     = false
}

variable "workload_policy" {
  description = "URLs of the group's workload policy: none or one."
  type        = list(string)
  default     = []
}
