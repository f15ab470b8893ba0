"""The scenario file: what the simulated cloud has, how long it takes, and what goes wrong."""

import difflib
import re
from collections.abc import Container
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from launcher.simulator.iam.tables import tables


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        plain = {key.strip().lower().replace("-", "_"): value for key, value in data.items()}
        if len(plain) < len(data):
            raise ValueError("a key is a duplicate: it appears twice, in two spellings. Keep one")
        return plain


class Seconds(Part):
    network: NonNegativeFloat = 15
    subnet: NonNegativeFloat = 15
    firewall: NonNegativeFloat = 8
    router: NonNegativeFloat = 10
    policy: NonNegativeFloat = 3
    template: NonNegativeFloat = 3
    group: NonNegativeFloat = 7
    resize: NonNegativeFloat = 2
    refusal: NonNegativeFloat = 15
    boot: NonNegativeFloat = 60
    delete_vm: NonNegativeFloat = 90
    retry: PositiveFloat = 60


class ZoneError(Part):
    code: str | int | None = None
    message: str = ""


def _shelf(written: str) -> str:
    key, way = written.strip().lower().replace("_", "-"), "on-demand|spot|flex-start"
    if not re.fullmatch(rf"{way}|[a-z]+\d[a-z0-9]*(-[a-z0-9]+)+(/({way}))?", key):
        raise ValueError('write on-demand, spot or flex-start, a machine type, or both, as "a3-highgpu-8g/spot"')
    return key


Shelf = Annotated[str, AfterValidator(_shelf)]


class Zone(Part):
    capacity: NonNegativeInt = 0
    capacity_for: dict[Shelf, NonNegativeInt] = {}
    error: ZoneError | None = None
    opens_after: NonNegativeFloat = 0
    opens_after_for: dict[Shelf, NonNegativeFloat] = {}
    preempt_after: NonNegativeFloat | None = None
    machine_types: list[str] | None = None
    supervisor_room: bool = True  # a supervisor's small VM draws on no `capacity`

    def shelf(self, machine_type: str, provisioning: str) -> str:
        """The key of `capacity_for` that such VMs draw on; "" for `capacity`."""
        return _narrowest(self.capacity_for, machine_type, provisioning)

    def opens_for(self, machine_type: str, provisioning: str) -> float:
        return self.opens_after_for.get(_narrowest(self.opens_after_for, machine_type, provisioning), self.opens_after)


def _narrowest(shelves: Container[str], machine_type: str, provisioning: str) -> str:
    return next((key for key in (f"{machine_type}/{provisioning}", machine_type, provisioning) if key in shelves), "")


class Fault(Part):
    method: str
    where: str = ""
    after: NonNegativeInt = 0
    times: NonNegativeInt = 1
    effect: Literal["error", "operation-error", "lost-reply", "no-answer", "never-ends"] = "error"
    status: int = Field(503, ge=400, le=599)
    reason: str = "backendError"
    message: str = "Internal error. Please try again or contact Google Support."


class Reservation(Part):
    project: str
    zone: str
    name: str
    machine_type: str
    count: NonNegativeInt
    specific: bool = True
    placement_policy: str | None = None  # the name of its compact policy, in the same project
    blocks: dict[str, NonNegativeInt] = {}  # name: VMs
    dense: bool = False  # as a future reservation is: its VMs are reservation-bound


class Network(Part):
    project: str
    name: str
    subnets: dict[str, str]
    mtu: int = 1460
    nat: bool = True
    private_google_access: bool = True


class Bucket(Part):
    exists: bool = True
    location: str = "US"
    folder: str | None = None  # on this machine; the bucket starts with a copy of its files


class Unknowns(Part):
    """Where Google's behaviour is not documented, a scenario picks one."""

    empty_group_checks_zone: bool = True
    shrink_cancels_at_once: bool = True
    doomed_vms_appear: bool = False
    error_details: bool = True
    names_zones_available: bool = False
    errors_in: Literal["both", "last-attempt", "list-errors"] = "both"
    capacity_advice: bool = False
    page_size: int = Field(500, ge=1, le=500)
    misplaced_workload_policy: Literal["refuses-group", "refuses-vm", "ignored"] = "refuses-group"
    subnet_in_use_seconds: NonNegativeFloat = 0
    guest_attribute_reads_count: bool = True
    api_lag_seconds: NonNegativeFloat = 0
    tpu_checks_quota_project: bool = False
    refused_vm_appears: bool = True  # a single VM that will be refused is listed meanwhile


class Roles(Part):
    """Project-wide roles. An identity that is left out may do anything, except the nodes of a new project."""

    user: list[str] | None = None
    nodes: list[str] | None = None
    supervisor: list[str] | None = None

    @field_validator("user", "nodes", "supervisor")
    @classmethod
    def _known_roles(cls, written: list[str] | None) -> list[str] | None:
        roles = written and [f"roles/{role.strip().removeprefix('roles/')}" for role in written]
        for role in roles or []:
            if role not in tables().roles:
                (nearest,) = difflib.get_close_matches(role, tables().roles, n=1, cutoff=0)
                raise ValueError(f"the simulator's role tables lack {role!r}. The nearest that they have is {nearest}")
        return roles


class Node(Part):
    """What the stand-ins report on every VM."""

    env: dict[str, str] = {}
    driver: str = "580.126.09"
    missing_gpus: NonNegativeInt = 0
    ecc_errors: NonNegativeInt = 0
    torch: dict[str, Any] | Literal["real"] | None = None
    failing: list[str] = []
    denied: list[Literal["storage", "compute", "tpu", "secretmanager"]] = []
    has_docker: bool = True

    @field_validator("torch")
    @classmethod
    def _as_a_probe_reports(cls, torch: dict[str, Any] | str | None) -> dict[str, Any] | str | None:
        if not isinstance(torch, dict) or not torch or "error" in torch:
            return torch
        if "version" not in torch:
            raise ValueError('needs a `version`, as in {"version": "2.7.1", "cuda": "12.8"}')
        if torch.get("cuda") and not re.search(r"\d", str(torch["cuda"])):
            raise ValueError('`cuda` must be a version, such as "12.8", or null for a CPU-only build')
        built = torch.get("architectures") or []
        if not isinstance(built, list) or not all(isinstance(name, str) for name in built):
            raise ValueError('`architectures` must be a list, such as ["sm_90"]')
        return torch


class Scenario(Part):
    speed: PositiveFloat = 1
    seconds: Seconds = Seconds()
    zones: dict[str, Zone] = {}
    other_zones: Zone = Zone()
    quotas: dict[str, NonNegativeFloat] = {}
    faults: list[Fault] = []
    images: dict[str, list[str]] = {}
    missing_images: list[str] = []
    private_images: dict[str, str] = {}  # image: the USER:PASSWORD that its registry wants
    buckets: dict[str, Bucket] = {}
    reservations: list[Reservation] = []
    networks: list[Network] = []
    secrets: dict[str, str] = {}
    os_login: bool = False
    new_project: bool = False
    apis: list[str] = []
    roles: Roles = Roles()
    google: Unknowns = Unknowns()
    node: Node = Node()

    @field_validator("zones")
    @classmethod
    def _plain_zone_names(cls, zones: dict[str, Zone]) -> dict[str, Zone]:
        return {name.strip().lower(): zone for name, zone in zones.items()}

    @field_validator("buckets")
    @classmethod
    def _plain_bucket_names(cls, buckets: dict[str, Bucket]) -> dict[str, Bucket]:
        return {name.strip().lower().removeprefix("gs://").rstrip("/"): bucket for name, bucket in buckets.items()}

    @field_validator("apis")
    @classmethod
    def _full_api_names(cls, written: list[str]) -> list[str]:
        names = [name.strip().lower().removesuffix(".googleapis.com") for name in written]
        if not all(re.fullmatch(r"[a-z][-a-z0-9]*", name) for name in names):
            raise ValueError("write each API as its service's name, such as compute.googleapis.com")
        return [f"{name}.googleapis.com" for name in names]

    @model_validator(mode="after")
    def _a_new_projects_quota(self) -> Self:
        if self.new_project:
            self.quotas.setdefault("NETWORKS", 5)
        return self

    def zone(self, name: str) -> Zone:
        return self.zones.get(name, self.other_zones)
