output "id" {
  description = "projects/PROJECT/locations/ZONE/nodes/NAME."
  value       = google_tpu_v2_vm.this.id
}

output "worker_ips" {
  description = "Internal address of each host, in worker order."
  value       = google_tpu_v2_vm.this.network_endpoints[*].ip_address
}
