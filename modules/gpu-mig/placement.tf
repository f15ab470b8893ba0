# Whole-host A3 and A4 machines take a workload policy on the group; the others a compact policy on the template.

locals {
  placement_kind = try(local.family.placement, "compact")
  # Flex-start refuses a policy, and a reservation brings its own: a second one reads as a mismatch.
  placed = {
    for key, pool in local.pools : key => pool
    if var.placement != "none" && contains(["on-demand", "spot"], pool.provisioning)
  }
}

resource "google_compute_resource_policy" "placement" {
  for_each    = toset([for pool in local.placed : pool.region])
  project     = var.project_id
  region      = each.key
  name        = "${var.name}-placement"
  description = var.description

  dynamic "workload_policy" {
    for_each = local.placement_kind == "workload" ? [true] : []
    content {
      type                  = "HIGH_THROUGHPUT"
      max_topology_distance = var.placement == "best-effort" ? null : upper(var.placement)
    }
  }

  dynamic "group_placement_policy" {
    for_each = local.placement_kind == "compact" ? [true] : []
    content {
      collocation = "COLLOCATED"
    }
  }

  lifecycle {
    precondition {
      condition     = local.placement_kind == "workload" || var.placement == "best-effort"
      error_message = "Only A3 High (8 GPUs), A3 Mega, A3 Ultra and A4 take a bound on distance. Use best-effort."
    }
  }
}
