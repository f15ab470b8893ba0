terraform {
  required_version = ">= 1.9"
  required_providers {
    google = {
      source = "hashicorp/google"
      # Exact, in place of a lock file: conda-forge's build and HashiCorp's have different hashes.
      version = "7.33.0"
    }
  }
  backend "gcs" {}
}

provider "google" {
  project       = var.project_id
  poll_interval = "1s"
}
