resource "google_compute_instance_group_manager" "this" {
  project                        = var.project_id
  zone                           = var.zone
  name                           = var.name
  description                    = var.description
  base_instance_name             = coalesce(var.base_instance_name, var.name)
  target_size                    = var.target_size
  list_managed_instances_results = "PAGINATED"
  # That wait never reads the group's errors: a stockout shows as "Still creating..." until it times out.
  wait_for_instances = false

  version {
    instance_template = var.instance_template
  }

  # With these two, Google never buys a replacement VM by itself.
  instance_lifecycle_policy {
    default_action_on_failure = "DO_NOTHING"
  }

  update_policy {
    type                  = "OPPORTUNISTIC"
    minimal_action        = "REPLACE"
    max_surge_fixed       = 0
    max_unavailable_fixed = 1
  }

  dynamic "target_size_policy" {
    for_each = var.bulk ? ["BULK"] : []
    content {
      mode = target_size_policy.value
    }
  }

  dynamic "resource_policies" {
    for_each = var.workload_policy
    content {
      workload_policy = resource_policies.value
    }
  }
}
