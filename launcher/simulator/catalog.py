"""Which zones exist, and which machines each one offers."""

import json
import re
from functools import cached_property
from typing import Any

from launcher.shipped import catalog_file
from launcher.simulator.scenario import Scenario

_CPU_TYPE = re.compile(r"(e2|n[124]d?|c[234]d?|t2d)-((standard|highmem|highcpu)-\d+|micro|small|medium)")
_OTHER_ZONES = ["us-central1-f", "us-east1-b", "us-east1-c", "us-east1-d", "europe-west1-d", "europe-west4-c"]


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


class Catalog:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.data: dict[str, Any] = json.loads(catalog_file().read_text())

    @cached_property
    def _listed_zones(self) -> set[str]:
        entries = [*self.data["families"].values(), *self.data["tpus"].values()]
        return {zone for entry in entries for zone in entry["zones"]} | set(_OTHER_ZONES)

    @property
    def zones(self) -> list[str]:
        return sorted(self._listed_zones | set(self.scenario.zones))

    @property
    def regions(self) -> list[str]:
        return sorted({region_of(zone) for zone in self.zones})

    def family(self, machine_type: str) -> dict[str, Any]:
        machine = self.data["machines"].get(machine_type)
        return dict(self.data["families"][machine["family"]]) if machine else {}

    def gpus(self, machine_type: str) -> int:
        return int(self.data["machines"].get(machine_type, {}).get("gpus", 0))

    def local_ssds(self, machine_type: str) -> int:
        return int(self.data["machines"].get(machine_type, {}).get("local_ssds", 0))

    def tpu(self, type_name: str) -> dict[str, Any]:
        """The generation of a TPU machine type or accelerator type; empty for anything else."""
        for name, generation in self.data["tpus"].items():
            if type_name.rpartition("-")[0] in (name, generation.get("machine_prefix")):
                return dict(generation)
        return {}

    def offers(self, zone: str, type_name: str) -> bool:
        told = self.scenario.zones.get(zone)
        if told and told.machine_types is not None:
            return type_name in told.machine_types
        entry = self.family(type_name) or self.tpu(type_name)
        if not entry:
            return zone in self.zones and bool(_CPU_TYPE.fullmatch(type_name))
        # A scenario that gives a zone capacity, or names a zone newer than the catalog, means it to be used.
        if told and (told.capacity or told.capacity_for or zone not in self._listed_zones):
            return True
        is_pod = "pod_zones" in entry and not type_name.endswith("-8")
        return zone in entry["pod_zones" if is_pod else "zones"]
