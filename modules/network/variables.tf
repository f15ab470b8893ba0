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

variable "regions" {
  description = "Region => its address slot, 0 to 15. A region that keeps its slot keeps its subnets."
  type        = map(number)
  validation {
    condition     = alltrue([for slot in values(var.regions) : contains(range(16), slot)]) && length(distinct(values(var.regions))) == length(var.regions)
    error_message = "Give each region a different whole number from 0 to 15."
  }
}

variable "primary" {
  description = "Make the first NIC's network, with NAT and SSH from IAP. False when that NIC uses an existing network."
  type        = bool
  default     = true
}

variable "data_networks" {
  description = "Further gVNIC networks: 4 for TCPX, 8 for TCPXO, 1 beside RoCE."
  type        = number
  default     = 0
  validation {
    condition     = contains(range(9), var.data_networks)
    error_message = "Use a whole number from 0 to 8."
  }
}

variable "rdma_zones" {
  description = "Zones that each get a RoCE network with eight subnets. Such a network is bound to its zone."
  type        = set(string)
  default     = []
}

variable "mtu" {
  description = "MTU of the gVNIC networks: 8244 for TCPX and TCPXO, 8896 beside RoCE."
  type        = number
  default     = 1460
  validation {
    condition     = var.mtu >= 1300 && var.mtu <= 8896
    error_message = "Google accepts an MTU from 1300 to 8896."
  }
}

variable "address_space" {
  description = "A /12 that all subnets are cut from. It must not overlap an existing subnet that the same VMs use."
  type        = string
  default     = "10.0.0.0/12"
  validation {
    condition     = can(cidrnetmask(var.address_space)) && endswith(var.address_space, "/12")
    error_message = "Use an IPv4 range of size /12, such as 10.0.0.0/12."
  }
}
