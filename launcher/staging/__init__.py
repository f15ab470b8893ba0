"""Everything that is free: the toolchain, tfvars, Terraform, and removing what it made."""
