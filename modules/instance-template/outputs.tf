output "self_link" {
  description = "The template's URL, as a group takes it."
  value       = google_compute_region_instance_template.this.self_link
}
