variable "project_id" {
  description = "The project that owns the resources."
  type        = string
}

variable "name" {
  description = "The TPU's name."
  type        = string
  validation {
    condition     = can(regex("^[a-z]([-a-z0-9]{0,46}[a-z0-9])?$", var.name))
    error_message = "Use at most 48 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "description" {
  description = "Written on the TPU."
  type        = string
  default     = null
}

variable "zone" {
  description = "The TPU's zone."
  type        = string
}

variable "accelerator_type" {
  description = "Such as v3-8 or v5litepod-16."
  type        = string
  validation {
    condition     = can(regex("^(v2|v3|v4|v5litepod|v5p|v6e)-[0-9]+$", var.accelerator_type))
    error_message = "Use a Cloud TPU API type, such as v3-8. v5e is spelt v5litepod."
  }
}

variable "runtime_version" {
  description = "Such as tpu-ubuntu2204-base. Changing it replaces the TPU, and the capacity may not come back."
  type        = string
}

variable "subnetwork" {
  description = "Id of a subnet with Private Google Access in the zone's region."
  type        = string
}

variable "network" {
  description = "Id or name of that subnet's network."
  type        = string
}

variable "provisioning" {
  description = "on-demand, spot or reservation."
  type        = string
  default     = "on-demand"
  validation {
    condition     = contains(["on-demand", "spot", "reservation"], var.provisioning)
    error_message = "Use on-demand, spot or reservation. This resource has no flex-start."
  }
}

variable "vm" {
  description = "Settings of each host. The service account defaults to the project's own for Compute Engine."
  type = object({
    external_ip     = optional(bool, false)
    labels          = optional(map(string), {})
    metadata        = optional(map(string), {})
    secure_boot     = optional(bool, false)
    service_account = optional(string)
  })
  default = {}
}
