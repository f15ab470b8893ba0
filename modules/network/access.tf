# Who may talk to the VMs, and how they get out without an external address.

resource "google_compute_firewall" "internal" {
  for_each      = local.networks
  project       = var.project_id
  name          = "${var.name}-${each.key}-internal"
  description   = var.description
  network       = google_compute_network.this[each.key].id
  source_ranges = [each.value]

  dynamic "allow" {
    for_each = ["tcp", "udp", "icmp"]
    content {
      protocol = allow.value
    }
  }
}

resource "google_compute_firewall" "iap_ssh" {
  count         = var.primary ? 1 : 0
  project       = var.project_id
  name          = "${var.name}-iap-ssh"
  description   = var.description
  network       = google_compute_network.this["net0"].id
  source_ranges = ["35.235.240.0/20"] # Identity-Aware Proxy

  allow {
    protocol = "tcp"
    ports    = ["22"]
  }
}

resource "google_compute_router" "this" {
  for_each    = var.primary ? var.regions : {}
  project     = var.project_id
  name        = "${var.name}-router"
  description = var.description
  region      = each.key
  network     = google_compute_network.this["net0"].id
}

resource "google_compute_router_nat" "this" {
  for_each                           = var.primary ? var.regions : {}
  project                            = var.project_id
  name                               = "${var.name}-nat"
  region                             = each.key
  router                             = google_compute_router.this[each.key].name
  nat_ip_allocate_option             = "AUTO_ONLY"
  source_subnetwork_ip_ranges_to_nat = "ALL_SUBNETWORKS_ALL_IP_RANGES"
  # The default of 64 ports a VM starves parallel downloads of a data set.
  enable_dynamic_port_allocation      = true
  enable_endpoint_independent_mapping = false
}
