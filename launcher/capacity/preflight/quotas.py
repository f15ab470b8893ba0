"""Quotas: for the GPUs that would be bought, and for the free things that staging makes."""

import math
from collections import Counter
from dataclasses import dataclass

from launcher.capacity.preflight.networks import Existing
from launcher.capacity.preflight.probe import SECONDS, Objection, or_unknown
from launcher.cloud.api import Json
from launcher.cloud.retry import CloudError
from launcher.cloud.services import Google, in_parallel
from launcher.errors import Blocked
from launcher.spec.request import Request
from launcher.store.record import Candidate

MAX_REGIONS = 16
MAX_CANDIDATES = 96
_RAISE = "Ask for more at https://console.cloud.google.com/iam-admin/quotas."


@dataclass(frozen=True)
class Quota:
    limit: float
    usage: float = 0


class Quotas:
    """By metric and region; "" is the whole project. A metric that is missing is unknown, not zero."""

    def __init__(
        self, google: Google, request: Request, project: Json | None, regions: set[str], gpus: int, counts_usage: bool
    ) -> None:
        self._counts_usage = counts_usage
        self._google, self._request, self._gpus = google, request, gpus * request.hardware.nodes
        self._known: dict[tuple[str, str], Quota] = {}
        self._closed: dict[str, str] = {}
        self._staged: set[tuple[str, str, str]] = set()
        self._add("", project or {})
        family = request.hardware.family
        metrics = [*family.standard_quotas, family.preemptible_quota] if family else []
        in_parallel(self._read_region, regions)
        missing = [metric for metric in metrics if not any(known == metric for known, _ in self._known)]
        in_parallel(lambda metric: self._read_limits(metric, regions), missing)

    def require_global_gpus(self) -> None:
        objection = self._shortfall("GPUS_ALL_REGIONS", "", self._gpus, waits="flex-start" in self._request.infra.ways)
        if objection and not self._request.infra.reservation:
            raise Blocked(objection.message)

    def objection(self, candidate: Candidate) -> Objection | None:
        family, region = self._request.hardware.family, candidate.region
        if region in self._closed:
            return Objection("unsupported", self._closed[region])
        if family is None or candidate.reservation:
            return None
        metrics = family.standard_quotas
        if candidate.provisioning != "on-demand":
            # Until a project is granted a preemptible quota, Spot and flex-start draw on the standard one.
            preemptible = self._known.get((family.preemptible_quota, region), Quota(math.inf))
            metrics = [family.preemptible_quota] if preemptible.limit or not metrics else metrics
        objections = [
            self._shortfall(m, region, self._gpus, candidate.queued) for m in metrics if (m, region) in self._known
        ]
        return objections[0] if objections and all(objections) else None

    def stage(self, candidate: Candidate, existing: Existing) -> Objection | None:
        """Count what staging this candidate adds, if it fits."""
        wanted = self._staged | self._needs(candidate, existing)
        counts = Counter((metric, region) for metric, region, _ in wanted)
        for (metric, region), needed in sorted(counts.items(), key=lambda item: item[0][0] != "NETWORKS"):
            most = {"regions": MAX_REGIONS, "candidates": MAX_CANDIDATES}.get(metric, math.inf)
            if needed > most:
                return Objection(
                    "config", f"Past the limit of {most} {metric} that one launch stages. Narrow it with zones."
                )
            if objection := self._shortfall(metric, region, needed, waits=False, is_free_thing=True):
                return Objection("quota", objection.message + self._way_out(metric, existing))
        self._staged = wanted
        return None

    def _needs(self, candidate: Candidate, existing: Existing) -> set[tuple[str, str, str]]:
        """As metric, region and a name that tells one resource from another."""
        hardware, region, zone = self._request.hardware, candidate.region, candidate.zone
        nics = range(len(existing.subnetworks.get(region, [])), hardware.fabric.data_networks + 1)
        needs = {("regions", "", region), ("candidates", "", candidate.key)}
        for nic in nics:
            needs |= {("NETWORKS", "", str(nic)), ("FIREWALLS", "", str(nic)), ("SUBNETWORKS", "", f"{region}/{nic}")}
        if 0 in nics:
            needs |= {("FIREWALLS", "", "ssh"), ("ROUTERS", "", region)}
        if hardware.fabric.rdma_nics and zone not in existing.rdma_subnetworks:
            needs |= {("NETWORKS", "", zone)} | {
                ("SUBNETWORKS", "", f"{zone}/{nic}") for nic in range(hardware.fabric.rdma_nics)
            }
        if hardware.machine_type:
            template = f"{zone if hardware.fabric.rdma_nics else region}/{candidate.offer}"
            needs |= {("INSTANCE_TEMPLATES", "", template), ("INSTANCE_GROUP_MANAGERS", region, candidate.key)}
        return needs

    def _way_out(self, metric: str, existing: Existing) -> str:
        data_networks = self._request.hardware.fabric.data_networks
        if metric != "NETWORKS":
            return ""
        ways = (
            []
            if existing.is_given
            else [f'"network": "default", which leaves only {data_networks} data networks to make']
        )
        ways += ['"gpudirect": "off", which needs none'] * bool(data_networks)
        return f" Or set {'; or '.join(ways)}." if ways else ""

    def _shortfall(
        self, metric: str, region: str, needed: int, waits: bool, is_free_thing: bool = False
    ) -> Objection | None:
        quota = self._known.get((metric, region))
        if quota is None or not needed:
            return None
        # GPUs in use may come free while we wait or queue.
        may_come_free = not is_free_thing and (waits or self._request.infra.wait > 0)
        if needed <= quota.limit - (0 if may_come_free else quota.usage):
            return None
        name = metric.replace("GPU_FAMILY:", "GPUS_PER_GPU_FAMILY for ") + (f" in {region}" if region else "")
        free = max(quota.limit - quota.usage, 0)
        return Objection(
            "quota", f"Quota {name}: {needed} needed, {free:.0f} free of a limit of {quota.limit:.0f}. {_RAISE}"
        )

    def _add(self, region: str, holder: Json) -> None:
        for quota in holder.get("quotas", []):
            if "metric" in quota and quota.get("limit", 0) >= 0:
                self._known[quota["metric"], region] = Quota(
                    quota.get("limit", 0), quota.get("usage", 0) * self._counts_usage
                )

    def _read_region(self, region: str) -> None:
        try:
            self._add(
                region,
                self._google.compute.call("regions.get", project=self._request.project, region=region, seconds=SECONDS),
            )
        except CloudError as error:
            if error.refusal.kind == "unsupported":
                self._closed[region] = error.refusal.message

    def _read_limits(self, metric: str, regions: set[str]) -> None:
        """Compute Engine's own list lacks the newer GPUs. Service Usage has their limits, though not their use."""
        gpu_family = metric.partition(":")[2]
        name = "gpus_per_gpu_family" if gpu_family else metric.lower()
        service = "compute.googleapis.com"
        path = f"projects/{self._request.project}/services/{service}/consumerQuotaMetrics/{service}%2F{name}"
        reply = or_unknown(
            lambda: self._google.quotas.call("services.consumerQuotaMetrics.get", name=path, view="FULL", seconds=0)
        )
        limits = [
            limit for limit in (reply or {}).get("consumerQuotaLimits", []) if "{region}" in limit.get("unit", "")
        ]
        for bucket in [bucket for limit in limits for bucket in limit.get("quotaBuckets", [])]:
            place, limit = bucket.get("dimensions", {}), int(bucket.get("effectiveLimit", 0))
            # Only a figure for this very region and family counts: a default may be overridden where we cannot see.
            if place.get("region") in regions and place.get("gpu_family", "") == gpu_family and limit >= 0:
                self._known[metric, place["region"]] = Quota(limit)
