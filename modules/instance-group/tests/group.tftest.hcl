mock_provider "google" {}

variables {
  project_id        = "p"
  name              = "n"
  zone              = "us-central1-a"
  instance_template = "projects/p/regions/us-central1/instanceTemplates/t"
}

run "never_waits_and_never_buys_by_itself" {
  command = plan
  assert {
    condition     = google_compute_instance_group_manager.this.wait_for_instances == false
    error_message = "That wait hides a stockout."
  }
  assert {
    condition = (
      google_compute_instance_group_manager.this.instance_lifecycle_policy[0].default_action_on_failure == "DO_NOTHING" &&
      google_compute_instance_group_manager.this.update_policy[0].type == "OPPORTUNISTIC"
    )
    error_message = "Repairs and proactive updates buy VMs."
  }
}

run "half_a_vm_is_refused" {
  command = plan
  variables {
    target_size = 1.5
  }
  expect_failures = [var.target_size]
}
