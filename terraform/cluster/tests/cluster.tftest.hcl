mock_provider "google" {}

variables {
  project_id   = "p"
  name         = "n"
  cluster_name = "n"
  run_url      = "gs://b/launcher/runs/n"
  agent_file   = "start-agent.sh"
  network      = { regions = { us-central1 = 0 } }
  candidates   = { a = { zone = "us-central1-a", offer = "od", provisioning = "on-demand" } }
}

run "a_cloud_tpu_api_node_is_defined_and_not_made" {
  command = plan
  variables {
    tpu = { accelerator_type = "v3-8", runtime_version = "tpu-ubuntu2204-base" }
  }
  assert {
    condition     = output.tpu_node.acceleratorType == "v3-8" && length(module.vms) + length(module.tpu_slice) == 0
    error_message = "Only the definition is wanted."
  }
}

run "some_hardware_is_needed" {
  command         = plan
  expect_failures = [var.tpu]
}
