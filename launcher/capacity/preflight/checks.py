"""Runs the checks, and freezes the candidates that pass them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from launcher.capacity.candidates import candidate_for, in_order, wanted_zones
from launcher.capacity.preflight import machines
from launcher.capacity.preflight.identity import identity_warnings
from launcher.capacity.preflight.networks import Existing, existing_networks
from launcher.capacity.preflight.probe import SECONDS, Objection, or_unknown
from launcher.capacity.preflight.quotas import Quotas
from launcher.capacity.preflight.reservations import reserved_candidates
from launcher.cloud.bucket import Bucket
from launcher.cloud.services import Google
from launcher.spec.request import Request
from launcher.spec.values import nearest, region_of
from launcher.store.foundation import Foundation, load_foundation
from launcher.store.history import History
from launcher.store.record import Candidate, Site, Skipped


@dataclass
class Preflight:
    candidates: list[Candidate]
    skipped: list[Skipped]
    site: Site
    warnings: list[str]


def preflight(
    google: Google, bucket: Bucket, request: Request, foundation: Foundation | None = None, counts_usage: bool = True
) -> Preflight:
    """`counts_usage` is off for a cluster that stands: the quota that is in use may be its own."""
    pool = ThreadPoolExecutor(8)
    try:
        return _check(pool, google, bucket, request, foundation, counts_usage)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _check(
    pool: ThreadPoolExecutor,
    google: Google,
    bucket: Bucket,
    request: Request,
    foundation: Foundation | None,
    counts_usage: bool,
) -> Preflight:
    infra = request.infra
    offered_later = pool.submit(machines.offered, google, request)
    project_later = pool.submit(
        or_unknown, lambda: google.compute.call("projects.get", project=request.project, seconds=SECONDS)
    )
    image = pool.submit(machines.boot_image, google, request)
    networks = pool.submit(existing_networks, google, request)
    reserved = pool.submit(reserved_candidates, google, request)
    history = pool.submit(History(bucket, request.hardware.name).load)
    if infra.foundation and foundation is None:
        foundation = load_foundation(bucket, infra.foundation)

    offered, project = offered_later.result(), project_later.result()
    zones = wanted_zones(infra, [*offered.zones, *offered.refused], request.hardware.listed_zones)
    wanted = [
        candidate
        for way in infra.ways
        for candidate in (
            reserved.result() if way == "reservation" else [candidate_for(infra, zone, way) for zone in zones]
        )
    ]
    account = infra.service_account or (foundation.service_account if foundation else None)
    # A foundation's own identity has what it needs, and may not exist yet when it is planned.
    checked_account = infra.service_account or (None if foundation else (project or {}).get("defaultServiceAccount"))
    identity = pool.submit(identity_warnings, google, request, checked_account)
    advice = pool.submit(machines.advice, google, request, wanted)
    quotas = Quotas(
        google, request, project, {c.region for c in wanted if c.zone in offered.zones}, offered.gpus, counts_usage
    )
    quotas.require_global_gpus()
    existing = Existing.of(foundation, request) if foundation else networks.result()

    candidates, skipped = [], []
    for candidate in in_order(wanted, infra, history.result(), advice.result(), bucket.now()):
        objection = (
            _offer_objection(candidate, request, offered)
            or existing.objection(candidate)
            or quotas.objection(candidate)
            or quotas.stage(candidate, existing)
        )
        if objection:
            skipped.append(Skipped.of(candidate, objection.outcome, objection.message))
        else:
            candidates.append(candidate)
    regions = sorted({candidate.region for candidate in candidates})
    site = Site(
        region_slots={region: slot for slot, region in enumerate(regions)},
        subnetworks={region: existing.subnetworks[region] for region in regions if existing.is_given},
        rdma_subnetworks=existing.rdma_subnetworks if request.hardware.fabric.rdma_nics else {},
        network=existing.network,
        address_space=existing.free_address_space(),
        os_image=image.result(),
        service_account=account,
        gpus=offered.gpus,
    )
    warnings = [*identity.result(), offered.warning]
    if infra.max_hourly_usd is not None and any(candidate.usd_per_hour is None for candidate in candidates):
        warnings.append(
            f"The price of {request.hardware.name} is not in the catalog, so max_hourly_usd cannot be held to."
        )
    return Preflight(candidates, skipped, site, [warning for warning in warnings if warning])


def _offer_objection(candidate: Candidate, request: Request, offered: machines.Offered) -> Objection | None:
    hardware, cap = request.hardware, request.infra.max_hourly_usd
    if candidate.zone not in offered.zones:
        nearby = wanted_zones(
            request.infra.model_copy(update={"zones": (), "zone": candidate.zone, "fallback": "anywhere"}),
            offered.zones or hardware.listed_zones,
        )
        hint = f" Among others, it is in {', '.join(nearby[1:4])}." if nearby[1:] else ""
        if region_of(candidate.zone) not in {region_of(zone) for zone in nearby[1:]}:
            hint = nearest(candidate.zone, nearby[1:], 0.93) or hint
        return Objection(
            "unsupported",
            offered.refused.get(candidate.zone, f"{hardware.name} is not offered in {candidate.zone}.") + hint,
        )
    if cap is not None and (candidate.usd_per_hour or 0) > cap:
        return Objection(
            "config", f"It costs about ${candidate.usd_per_hour:,.2f} an hour, over max_hourly_usd (${cap:,.2f})."
        )
    return None
