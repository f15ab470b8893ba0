# RoCE networks: one a zone, with a subnet for each of a VM's eight RDMA NICs.

locals {
  rdma_subnets = {
    for pair in setproduct(var.rdma_zones, range(8)) :
    join("/", pair) => { zone = pair[0], nic = pair[1] }
  }
  # A zone's own name can be too long for a resource name.
  rdma_names = { for zone in var.rdma_zones : zone => "${var.name}-rdma-${substr(sha1(zone), 0, 6)}" }
}

resource "google_compute_network" "rdma" {
  #checkov:skip=CKV2_GCP_18:A RoCE network takes no VPC firewall rules.
  for_each                = var.rdma_zones
  project                 = var.project_id
  name                    = local.rdma_names[each.key]
  description             = var.description
  auto_create_subnetworks = false
  mtu                     = 8896
  network_profile         = "https://www.googleapis.com/compute/v1/projects/${var.project_id}/global/networkProfiles/${each.key}-vpc-roce"
}

resource "google_compute_subnetwork" "rdma" {
  #checkov:skip=CKV_GCP_26:A RoCE network has no flow logs.
  #checkov:skip=CKV_GCP_74:A RoCE network has no Private Google Access.
  #checkov:skip=CKV_GCP_76:The subnets are IPv4 only.
  for_each      = local.rdma_subnets
  project       = var.project_id
  name          = "${local.rdma_names[each.value.zone]}-${each.value.nic}"
  description   = var.description
  region        = regex("^(.*)-[^-]+$", each.value.zone)[0]
  network       = google_compute_network.rdma[each.value.zone].id
  ip_cidr_range = cidrsubnet(cidrsubnet(var.address_space, 4, 15), 3, each.value.nic)
}
