locals {
  spot = var.provisioning == "spot"
  model = lookup({
    "spot"              = "SPOT"
    "flex-start"        = "FLEX_START"
    "reservation-bound" = "RESERVATION_BOUND"
  }, var.provisioning, "STANDARD")
  # A group refuses Spot with DELETE, and Google refuses any action on a standard VM without a run limit.
  termination_action = local.spot ? "STOP" : (local.model != "STANDARD" || var.max_run_seconds != null ? "DELETE" : null)
}

resource "google_compute_region_instance_template" "this" {
  project = var.project_id
  region  = var.region
  # Past 37 characters the provider's suffix is no longer unique.
  name_prefix  = substr("${var.name}-", 0, 37)
  description  = var.description
  machine_type = var.machine_type
  labels       = var.vm.labels
  metadata = merge({
    block-project-ssh-keys  = "TRUE"
    enable-guest-attributes = "TRUE"
  }, var.vm.metadata)
  resource_policies = var.placement_policy == null ? null : [var.placement_policy]

  disk {
    boot         = true
    auto_delete  = true
    source_image = var.source_image
    disk_type    = var.disk_type
    disk_size_gb = var.vm.disk_gb
  }

  dynamic "guest_accelerator" {
    for_each = var.attached_gpus[*]
    content {
      type  = guest_accelerator.value.type
      count = guest_accelerator.value.count
    }
  }

  dynamic "network_interface" {
    for_each = var.network_interfaces
    content {
      subnetwork = network_interface.value.subnetwork
      nic_type   = network_interface.value.nic_type

      dynamic "access_config" {
        for_each = var.vm.external_ip && network_interface.key == 0 ? [true] : []
        content {}
      }
    }
  }

  scheduling {
    provisioning_model          = local.model
    preemptible                 = local.spot
    automatic_restart           = var.automatic_restart && !local.spot
    on_host_maintenance         = var.accelerated || local.model != "STANDARD" ? "TERMINATE" : "MIGRATE"
    instance_termination_action = local.termination_action

    dynamic "max_run_duration" {
      for_each = var.max_run_seconds[*]
      content {
        seconds = max_run_duration.value
      }
    }
  }

  dynamic "reservation_affinity" {
    # On demand keeps Google's default: any matching open reservation, which is paid for already.
    for_each = var.reservation != null || var.provisioning == "flex-start" ? [true] : []
    content {
      type = var.reservation == null ? "NO_RESERVATION" : "SPECIFIC_RESERVATION"

      dynamic "specific_reservation" {
        for_each = var.reservation[*]
        content {
          key    = "compute.googleapis.com/reservation-name"
          values = [specific_reservation.value]
        }
      }
    }
  }

  service_account {
    email  = var.vm.service_account
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
  }

  shielded_instance_config {
    enable_secure_boot          = var.vm.secure_boot
    enable_vtpm                 = true
    enable_integrity_monitoring = true
  }

  lifecycle {
    # A template cannot change, nor go while a group uses it.
    create_before_destroy = true
  }
}
