output "id" {
  description = "projects/PROJECT/zones/ZONE/instanceGroupManagers/NAME."
  value       = google_compute_instance_group_manager.this.id
}
