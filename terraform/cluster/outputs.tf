output "groups" {
  description = "Candidate => the id of its managed instance group."
  value       = merge(concat(module.vms[*].groups, module.tpu_slice[*].groups)...)
}

output "tpu_node" {
  description = "The Cloud TPU API node that the launcher creates, but for its zone, network and way of buying."
  value       = local.tpu_node
}

output "subnetworks" {
  description = "Region => ids of the subnets that nodes use, in NIC order."
  value       = local.subnetworks
}

output "project_id" {
  description = "Where `launcher down` looks if the run's record is lost."
  value       = var.project_id
}
