variable "gpu" {
  description = "A Container-Optimized OS machine with this many GPUs (0 is allowed) and this fabric. Null for a TPU host."
  type = object({
    count        = number
    fabric       = optional(string, "none")
    driver       = optional(string, "latest")
    rxdm_image   = optional(string, "")
    plugin_image = optional(string, "")
  })
  default = null
  validation {
    condition     = contains(["none", "tcpx", "tcpxo", "rdma"], try(var.gpu.fabric, "none"))
    error_message = "The fabric is none, tcpx, tcpxo or rdma."
  }
  validation {
    # These values are written into a script that runs as root.
    condition     = alltrue([for value in try(values(var.gpu), []) : can(regex("^[-A-Za-z0-9_./:@]*$", value))])
    error_message = "A driver version or image name may hold only letters, digits and - _ . / : @"
  }
}

variable "prologue" {
  description = "Bash that runs once logging is on, before the machine is set up."
  type        = string
  default     = ""
}
