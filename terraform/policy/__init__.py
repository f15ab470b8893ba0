"""Custom checkov checks: an environment's policy, held against its Terraform plans."""
