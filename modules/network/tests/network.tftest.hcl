mock_provider "google" {}

variables {
  project_id = "p"
  name       = "n"
  regions    = { us-central1 = 0, us-east4 = 1 }
}

run "tcpx" {
  command = plan
  variables {
    data_networks = 4
    mtu           = 8244
  }
  assert {
    condition     = [for network in google_compute_network.this : network.mtu] == [8244, 8244, 8244, 8244, 8244]
    error_message = "TCPX needs five networks of MTU 8244."
  }
  assert {
    condition     = length(distinct([for subnet in google_compute_subnetwork.this : subnet.ip_cidr_range])) == 10
    error_message = "Every subnet needs a range of its own."
  }
  assert {
    condition     = google_compute_firewall.iap_ssh[0].source_ranges == toset(["35.235.240.0/20"]) && length(google_compute_router_nat.this) == 2
    error_message = "SSH comes from IAP alone, and each region has NAT."
  }
}

run "roce_beside_an_existing_network" {
  command = plan
  variables {
    primary       = false
    data_networks = 1
    rdma_zones    = ["us-central1-b", "us-east4-b"]
  }
  assert {
    condition     = length(google_compute_subnetwork.rdma) == 16 && endswith(google_compute_network.rdma["us-east4-b"].network_profile, "/us-east4-b-vpc-roce")
    error_message = "Each zone needs its own RoCE network with eight subnets."
  }
  assert {
    condition     = keys(google_compute_network.this) == ["net1"] && length(google_compute_router.this) == 0
    error_message = "The existing network gets nothing."
  }
}

run "two_regions_cannot_share_a_slot" {
  command = plan
  variables {
    regions = { us-central1 = 0, us-east4 = 0 }
  }
  expect_failures = [var.regions]
}
