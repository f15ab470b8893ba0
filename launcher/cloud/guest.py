"""Guest attributes: what a host writes about itself, read the same way for a VM and for a TPU worker."""

from dataclasses import dataclass

from launcher.cloud.retry import unless_missing
from launcher.cloud.services import Google


@dataclass(frozen=True)
class Place:
    project: str
    zone: str
    instance: str
    tpu: str | None = None  # the path of a Cloud TPU API node
    worker: int = 0


def guest_attributes(google: Google, place: Place, namespace: str) -> dict[str, str]:
    if place.tpu:
        body = {"workerIds": [str(place.worker)]}
        reply = unless_missing(
            lambda: google.tpu.call(
                "projects.locations.nodes.getGuestAttributes", name=place.tpu, body=body, seconds=10
            )
        )
        found = next(iter((reply or {}).get("guestAttributes", [])), None)
    else:
        where = {"project": place.project, "zone": place.zone, "instance": place.instance}
        found = unless_missing(
            lambda: google.compute.call("instances.getGuestAttributes", queryPath=namespace, seconds=10, **where)
        )
    items = (found or {}).get("queryValue", {}).get("items", [])
    return {item["key"]: item["value"] for item in items if f"{item.get('namespace')}/".startswith(namespace)}
