mock_provider "google" {}

variables {
  project_id   = "p"
  name         = "n"
  machine_type = "ct6e-standard-4t"
  subnetworks  = { us-east5 = ["a"] }
  pools        = { a = { zone = "us-east5-a" }, b = { zone = "us-east5-b" } }
}

run "a_slice_has_its_topology" {
  command = plan
  variables {
    topology = "4x4"
  }
  assert {
    condition     = google_compute_resource_policy.slice["us-east5"].workload_policy[0].accelerator_topology == "4x4" && local.generation.disk_type == "hyperdisk-balanced"
    error_message = "A v6e slice needs a workload policy and a Hyperdisk."
  }
}

run "a_single_host_has_no_policy" {
  command = plan
  assert {
    condition     = length(google_compute_resource_policy.slice) == 0
    error_message = "Only a slice takes one."
  }
}
