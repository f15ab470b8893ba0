output "groups" {
  description = "Pool => the id of its managed instance group."
  value       = { for key, group in module.group : key => group.id }
}
