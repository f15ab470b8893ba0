"""The policy comes as JSON in LAUNCHER_POLICY. These run in checkov's own environment, and import nothing of ours."""

import json
import os
from collections.abc import Callable
from typing import Any

from checkov.common.models.enums import CheckCategories, CheckResult
from checkov.terraform.checks.resource.base_resource_check import BaseResourceCheck

Config = dict[str, Any]
POLICY: Config = json.loads(os.environ["LAUNCHER_POLICY"])
GROUP = "google_compute_instance_group_manager"
TEMPLATE = "google_compute_region_instance_template"
TPU = "google_tpu_v2_vm"


class Rule(BaseResourceCheck):  # type: ignore[misc]
    def __init__(self, number: int, name: str, resources: list[str], holds: Callable[[Config], bool]) -> None:
        super().__init__(name, f"CKV_LAUNCHER_{number}", [CheckCategories.GENERAL_SECURITY], resources)
        self.holds = holds

    def scan_resource_conf(self, conf: Config) -> Any:
        return CheckResult.PASSED if self.holds(conf) else CheckResult.FAILED


def values(conf: Any, *path: str) -> list[Any]:
    """All that lies at a path. checkov wraps each level in a list."""
    if isinstance(conf, list):
        return [value for item in conf for value in values(item, *path)]
    if not path:
        return [] if conf is None else [conf]
    return values(conf.get(path[0]), *path[1:]) if isinstance(conf, dict) else []


def is_allowed(key: str, found: list[str]) -> bool:
    return POLICY.get(key) is None or set(found) <= set(POLICY[key])


def in_allowed_region(conf: Config) -> bool:
    regions = [region.rpartition("/")[2] for region in values(conf, "region")]
    return is_allowed("allowed_regions", regions + [zone.rpartition("-")[0] for zone in values(conf, "zone")])


def of_allowed_type(conf: Config) -> bool:
    return is_allowed("allowed_machine_types", values(conf, "machine_type") + values(conf, "accelerator_type"))


def has_no_external_address(conf: Config) -> bool:
    external = values(conf, "network_interface", "access_config") or any(
        values(conf, "network_config", "enable_external_ips")
    )
    return bool(POLICY.get("allow_external_ips")) or not external


def never_buys_by_itself(conf: Config) -> bool:
    repairs = values(conf, "instance_lifecycle_policy", "default_action_on_failure")
    return repairs == ["DO_NOTHING"] and values(conf, "update_policy", "type") == ["OPPORTUNISTIC"]


Rule(
    1,
    "allowed_regions: every resource is in an allowed region",
    [GROUP, TEMPLATE, TPU, "google_compute_subnetwork"],
    in_allowed_region,
)
Rule(2, "allowed_machine_types: every machine is of an allowed type", [TEMPLATE, TPU], of_allowed_type)
Rule(3, "allow_external_ips: no machine has an external address", [TEMPLATE, TPU], has_no_external_address)
Rule(4, "no group repairs or updates VMs by itself", [GROUP], never_buys_by_itself)
