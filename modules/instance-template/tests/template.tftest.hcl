mock_provider "google" {}

variables {
  project_id         = "p"
  name               = "n"
  region             = "us-central1"
  machine_type       = "g2-standard-4"
  source_image       = "cos-cloud/cos-125-lts"
  network_interfaces = [{ subnetwork = "default" }]
}

run "on_demand_with_a_run_limit" {
  command = plan
  variables {
    max_run_seconds = 3600
  }
  assert {
    condition     = google_compute_region_instance_template.this.scheduling[0].instance_termination_action == "DELETE"
    error_message = "A run limit needs DELETE."
  }
  assert {
    condition     = length(google_compute_region_instance_template.this.network_interface[0].access_config) == 0
    error_message = "No external address by default."
  }
}

run "spot_stops" {
  command = plan
  variables {
    provisioning = "spot"
  }
  assert {
    condition     = google_compute_region_instance_template.this.scheduling[0].instance_termination_action == "STOP"
    error_message = "A group refuses Spot with DELETE."
  }
}

run "spot_with_a_run_limit_is_refused" {
  command = plan
  variables {
    provisioning    = "spot"
    max_run_seconds = 3600
  }
  expect_failures = [var.max_run_seconds]
}

run "flex_start_without_a_run_limit_is_refused" {
  command = plan
  variables {
    provisioning = "flex-start"
  }
  expect_failures = [var.max_run_seconds]
}

run "a_reservation_needs_its_name" {
  command = plan
  variables {
    provisioning = "reservation"
  }
  expect_failures = [var.reservation]
}
