variable "project_id" {
  description = "The project that owns the resources."
  type        = string
}

variable "name" {
  description = "Start of every resource name."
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

variable "vm" {
  description = "Settings of each VM. The service account defaults to the project's own for Compute Engine."
  type = object({
    disk_gb         = optional(number, 200)
    external_ip     = optional(bool, false)
    labels          = optional(map(string), {})
    metadata        = optional(map(string), {})
    secure_boot     = optional(bool, false)
    service_account = optional(string, "default")
  })
  default = {}
}

variable "region" {
  description = "The region of the template, and of every group that uses it."
  type        = string
}

variable "machine_type" {
  description = "Such as a3-highgpu-8g."
  type        = string
}

variable "accelerated" {
  description = "The machine has GPUs or TPUs, so Google cannot move it live."
  type        = bool
  default     = true
}

variable "attached_gpus" {
  description = "GPUs for a machine type that implies none (N1)."
  type        = object({ type = string, count = number })
  default     = null
}

variable "source_image" {
  description = "The boot image: a path, or PROJECT/FAMILY."
  type        = string
}

variable "disk_type" {
  description = "The boot disk's type."
  type        = string
  default     = "pd-balanced"
}

variable "network_interfaces" {
  description = "NICs in order. Only the first can have an external address."
  type        = list(object({ subnetwork = string, nic_type = optional(string, "GVNIC") }))
  validation {
    condition     = length(var.network_interfaces) >= 1 && length(var.network_interfaces) <= 10
    error_message = "A VM has 1 to 10 NICs."
  }
}

variable "provisioning" {
  description = "on-demand, spot, flex-start, reservation, or reservation-bound (future reservations, A3 Ultra, A4, TPUs)."
  type        = string
  default     = "on-demand"
  validation {
    condition     = contains(["on-demand", "spot", "flex-start", "reservation", "reservation-bound"], var.provisioning)
    error_message = "Use on-demand, spot, flex-start, reservation or reservation-bound."
  }
}

variable "reservation" {
  description = "The reservation's name, or projects/OWNER/reservations/NAME for a shared one."
  type        = string
  default     = null
  validation {
    condition     = startswith(var.provisioning, "reservation") == (var.reservation != null)
    error_message = "Give a reservation when, and only when, provisioning is reservation or reservation-bound."
  }
}

variable "max_run_seconds" {
  description = "Google deletes each VM after this long."
  type        = number
  default     = null
  validation {
    condition     = var.max_run_seconds == null || !contains(["spot", "reservation-bound"], var.provisioning)
    error_message = "In a managed instance group, Spot and reservation-bound VMs can have no run limit. Leave max_run_seconds out."
  }
  validation {
    condition     = var.provisioning != "flex-start" || (coalesce(var.max_run_seconds, 0) >= 600 && coalesce(var.max_run_seconds, 0) <= 604800)
    error_message = "Flex-start needs max_run_seconds from 600 (10 minutes) to 604800 (7 days)."
  }
  validation {
    condition     = coalesce(var.max_run_seconds, 30) >= 30 && coalesce(var.max_run_seconds, 30) <= 10368000
    error_message = "Google accepts a run limit from 30 seconds to 120 days."
  }
}

variable "automatic_restart" {
  description = "Google restarts a VM after a host fault. A multi-host TPU slice requires it; Spot never has it."
  type        = bool
  default     = false
}

variable "placement_policy" {
  description = "Id of a compact placement policy in the same region."
  type        = string
  default     = null
}
