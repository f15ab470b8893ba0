output "script" {
  description = "The value for the metadata key startup-script."
  value       = local.script
}
