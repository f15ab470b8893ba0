"""Networks that exist already: which subnets each region has, and whether nodes can get out of them."""

import ipaddress
import re
from dataclasses import dataclass, field

from launcher.capacity.preflight.probe import SECONDS, Objection, or_unknown
from launcher.cloud.api import Json
from launcher.cloud.services import Google, last, location, path_of
from launcher.errors import Blocked
from launcher.spec.infra import Network
from launcher.spec.request import Request
from launcher.store.foundation import Foundation
from launcher.store.record import Candidate

_ADDRESS_SPACES = ["10.0.0.0/12", "10.96.0.0/12", "100.80.0.0/12"]
_GOOGLE_REGISTRY = re.compile(r"([-a-z]+\.)?gcr\.io/|[-a-z0-9]+\.pkg\.dev/")


@dataclass
class Existing:
    network: str | None = None
    subnetworks: dict[str, list[str]] = field(default_factory=dict)
    rdma_subnetworks: dict[str, list[str]] = field(default_factory=dict)
    blocks: list[str] = field(default_factory=list)
    objections: dict[str, Objection] = field(default_factory=dict)  # by region
    is_given: bool = False

    @classmethod
    def of(cls, foundation: Foundation, request: Request) -> "Existing":
        nics = request.hardware.fabric.data_networks + 1
        subnets = {region: ids[: nics if len(ids) >= nics else 1] for region, ids in foundation.subnetworks.items()}
        return cls(foundation.network, subnets, foundation.rdma_subnetworks, [foundation.address_space], is_given=True)

    def objection(self, candidate: Candidate) -> Objection | None:
        if self.is_given and candidate.region not in self.subnetworks:
            return Objection(
                "config",
                f"The network that you named lacks a subnet in {candidate.region}. Add one to use that region.",
            )
        return self.objections.get(candidate.region)

    def free_address_space(self) -> str:
        used = [ipaddress.ip_network(block) for block in self.blocks]
        free = [space for space in _ADDRESS_SPACES if not any(ipaddress.ip_network(space).overlaps(b) for b in used)]
        return (free or _ADDRESS_SPACES)[0]


def existing_networks(google: Google, request: Request) -> Existing:
    given = request.infra.network
    if given is None:
        return Existing()
    named = [reference for reference in (given.name, *given.subnets) if reference and reference.startswith("projects/")]
    host = given.project or (named[0].split("/")[1] if named else request.project)
    subnets = or_unknown(
        lambda: list(google.compute.items("subnetworks.aggregatedList", project=host, seconds=SECONDS))
    )
    if subnets is None:
        return _unchecked(given, host)
    subnets = [
        subnet
        for subnet in subnets
        if subnet.get("purpose", "PRIVATE").startswith("PRIVATE") and "ipCidrRange" in subnet
    ]
    subnets = [subnet for subnet in subnets if subnet.get("purpose") not in ("PRIVATE_SERVICE_CONNECT", "PRIVATE_NAT")]
    primary = _by_region(_chosen(subnets, given), f"{given.name or 'with those subnets'} in the project {host}")
    data = [
        _by_region(_in_network(subnets, name), name)
        for name in given.data_networks[: request.hardware.fabric.data_networks]
    ]
    existing = Existing(path_of(next(iter(primary.values()))["network"]), is_given=True)
    routers = or_unknown(lambda: list(google.compute.items("routers.aggregatedList", project=host, seconds=SECONDS)))
    for region, subnet in primary.items():
        if all(region in network for network in data):
            existing.subnetworks[region] = [
                path_of(s["selfLink"]) for s in (subnet, *(network[region] for network in data))
            ]
            existing.blocks.append(subnet["ipCidrRange"])
            if objection := _size_objection(subnet, request) or _egress_objection(subnet, routers, request):
                existing.objections[region] = objection
    for name in given.rdma_networks if request.hardware.fabric.rdma_nics else ():
        profile = google.compute.call("networks.get", project=host, network=last(name)).get("networkProfile", "")
        ids = sorted(path_of(subnet["selfLink"]) for subnet in _in_network(subnets, name))
        if not profile.endswith("-vpc-roce") or len(ids) < request.hardware.fabric.rdma_nics:
            raise Blocked(
                f"{name} is not a RoCE network with eight subnets. Name another, or drop rdma_networks to have one"
                " made."
            )
        existing.rdma_subnetworks[last(profile).removesuffix("-vpc-roce")] = ids
    return existing


def _unchecked(given: Network, host: str) -> Existing:
    """The user of a Shared VPC may have the right to use its subnets and not to list them."""
    if not given.subnets or given.data_networks or not all("/regions/" in subnet for subnet in given.subnets):
        raise Blocked(
            f"Cannot list the subnets of the project {host}. Get compute.subnetworks.list there, or name each subnet "
            'in full: "network": {"subnets": ["projects/HOST/regions/REGION/subnetworks/NAME"]}.'
        )
    return Existing(given.name, {location(subnet)["region"]: [subnet] for subnet in given.subnets}, is_given=True)


def _in_network(subnets: list[Json], name: str) -> list[Json]:
    return [subnet for subnet in subnets if last(subnet["network"]) == last(name)]


def _chosen(subnets: list[Json], given: Network) -> list[Json]:
    subnets = _in_network(subnets, given.name) if given.name else subnets
    return [s for s in subnets if not given.subnets or {s["name"], path_of(s["selfLink"])} & set(given.subnets)]


def _by_region(subnets: list[Json], network: str) -> dict[str, Json]:
    """Of several in a region: the one named as its network, else the first by name."""
    if not subnets:
        raise Blocked(
            f'There is no network {network}, or it has no subnet. Check its name, or drop "network" to have one made.'
        )
    ordered = sorted(
        subnets, key=lambda subnet: (subnet["name"] != last(subnet["network"]), subnet["name"]), reverse=True
    )
    return {last(subnet["region"]): subnet for subnet in ordered}


def _size_objection(subnet: Json, request: Request) -> Objection | None:
    room = ipaddress.ip_network(subnet["ipCidrRange"]).num_addresses - 4
    if room >= request.hardware.nodes:
        return None
    return Objection(
        "config",
        f"The subnet {subnet['name']} has room for {room} VMs, not {request.hardware.nodes}. Widen it, or use another.",
    )


def _egress_objection(subnet: Json, routers: list[Json] | None, request: Request) -> Objection | None:
    if request.infra.external_ip or not request.infra.doctor or routers is None or _has_nat(subnet, routers):
        return None
    region, name = last(subnet["region"]), subnet["name"]
    if not subnet.get("privateIpGoogleAccess"):
        fix = f"gcloud compute networks subnets update {name} --region={region} --enable-private-ip-google-access"
        return Objection(
            "config", f'Nodes in the subnet {name} cannot reach Google\'s APIs. Set "external_ip": true, or run: {fix}'
        )
    installs_software = request.infra.packages or (request.hardware.tpu and request.hardware.machine_type)
    if installs_software or (request.image and not _GOOGLE_REGISTRY.match(request.image)):
        needs = "package servers" if installs_software else f"the registry of {request.image}"
        fix = f"add Cloud NAT to the network {last(subnet['network'])} in {region} (gcloud compute routers nats create)"
        return Objection(
            "config", f'Nodes in the subnet {name} cannot reach {needs}. Set "external_ip": true, or {fix}.'
        )
    return None


def _has_nat(subnet: Json, routers: list[Json]) -> bool:
    here = [
        router for router in routers if (router["network"], router["region"]) == (subnet["network"], subnet["region"])
    ]
    return any(
        nat.get("sourceSubnetworkIpRangesToNat") != "LIST_OF_SUBNETWORKS"
        or any(listed["name"] == subnet["selfLink"] for listed in nat.get("subnetworks", []))
        for router in here
        for nat in router.get("nats", [])
    )
