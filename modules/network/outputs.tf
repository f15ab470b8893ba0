output "networks" {
  description = "Names of the gVNIC networks, in NIC order."
  value       = [for nic in local.nics : google_compute_network.this["net${nic}"].name]
}

output "subnetworks" {
  description = "Region => ids of its gVNIC subnets, in NIC order."
  value = {
    for region in keys(var.regions) :
    region => [for nic in local.nics : google_compute_subnetwork.this["${region}/net${nic}"].id]
  }
}

output "rdma_networks" {
  description = "Zone => name of its RoCE network."
  value       = local.rdma_names
}

output "rdma_subnetworks" {
  description = "Zone => ids of its eight RoCE subnets, in NIC order."
  value = {
    for zone in var.rdma_zones :
    zone => [for nic in range(8) : google_compute_subnetwork.rdma["${zone}/${nic}"].id]
  }
}
