resource "google_tpu_v2_vm" "this" {
  #checkov:skip=CKV2_GCP_32:vm.external_ip defaults to false; checkov does not read the default of an optional field.
  provider         = google-beta
  project          = var.project_id
  zone             = var.zone
  name             = var.name
  description      = var.description
  accelerator_type = var.accelerator_type
  runtime_version  = var.runtime_version
  labels           = var.vm.labels
  metadata         = var.vm.metadata

  network_config {
    network             = var.network
    subnetwork          = var.subnetwork
    enable_external_ips = var.vm.external_ip
  }

  scheduling_config {
    spot     = var.provisioning == "spot"
    reserved = var.provisioning == "reservation"
  }

  service_account {
    email = var.vm.service_account
    scope = ["https://www.googleapis.com/auth/cloud-platform"]
  }

  shielded_instance_config {
    enable_secure_boot = var.vm.secure_boot
  }

  lifecycle {
    # gcloud adds this key at each first login; without this, the next apply would lock that user out.
    ignore_changes = [metadata["ssh-keys"]]
  }
}
