locals {
  nics = range(var.primary ? 0 : 1, var.data_networks + 1)
  # Each NIC has a /16 and each region a /20 of it. The last /16 is for RoCE.
  networks = { for nic in local.nics : "net${nic}" => cidrsubnet(var.address_space, 4, nic) }
  subnets = {
    for pair in setproduct(keys(var.regions), keys(local.networks)) :
    join("/", pair) => { region = pair[0], network = pair[1] }
  }
}

resource "google_compute_network" "this" {
  #checkov:skip=CKV2_GCP_18:Every network gets the "internal" rule in access.tf; checkov does not follow for_each to it.
  for_each                = local.networks
  project                 = var.project_id
  name                    = "${var.name}-${each.key}"
  description             = var.description
  auto_create_subnetworks = false
  mtu                     = var.mtu
}

resource "google_compute_subnetwork" "this" {
  #checkov:skip=CKV_GCP_26:Flow logs of training traffic cost much and say little.
  #checkov:skip=CKV_GCP_76:The subnets are IPv4 only.
  for_each                 = local.subnets
  project                  = var.project_id
  name                     = "${var.name}-${each.value.network}"
  description              = var.description
  region                   = each.value.region
  network                  = google_compute_network.this[each.value.network].id
  ip_cidr_range            = cidrsubnet(local.networks[each.value.network], 4, var.regions[each.value.region])
  private_ip_google_access = true
}
