# What the catalog says of the machine type.

locals {
  catalog     = jsondecode(file("${path.module}/../catalog.json"))
  machine     = try(local.catalog.machines[var.machine_type], null)
  family      = try(local.catalog.families[local.machine.family], null)
  gpu_count   = try(local.machine.gpus, var.gpus.count, 0)
  fabric_name = var.gpudirect ? try(local.family.fabric, "none") : "none"
  fabric      = local.catalog.fabrics[local.fabric_name]
  disk_type = try(
    local.family.disk_type,
    contains(local.catalog.hyperdisk_only_series, split("-", var.machine_type)[0]) ? "hyperdisk-balanced" : "pd-balanced"
  )
}

module "boot_script" {
  source   = "../boot-script"
  prologue = var.boot_prologue
  gpu = {
    count        = local.gpu_count
    fabric       = local.fabric_name
    driver       = coalesce(var.boot.driver, local.catalog.boot.driver)
    rxdm_image   = var.boot.rxdm_image != null ? var.boot.rxdm_image : local.fabric.rxdm_image
    plugin_image = var.boot.plugin_image != null ? var.boot.plugin_image : local.fabric.plugin_image
  }
}
