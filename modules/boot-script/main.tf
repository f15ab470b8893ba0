locals {
  settings = var.gpu == null ? [] : [for name, value in var.gpu : "GPU_${upper(name)}='${value}'"]
  scripts  = var.gpu == null ? ["tpu"] : concat(["cos"], var.gpu.fabric == "none" ? [] : [var.gpu.fabric])
  script = join("\n", concat(
    ["#!/bin/bash"],
    local.settings,
    [file("${path.module}/scripts/common.sh"), var.prologue],
    [for name in local.scripts : file("${path.module}/scripts/${name}.sh")],
    ["finish", ""],
  ))
}
