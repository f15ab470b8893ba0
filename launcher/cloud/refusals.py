"""Reads Google's errors, from any surface, into a kind and a reach."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

Kind = Literal["stockout", "quota", "unsupported", "permission", "config", "preempted", "transient", "unknown"]


class Reach(IntEnum):
    ZONE = 1
    REGION = 2
    PROJECT = 3


@dataclass(frozen=True)
class Refusal:
    kind: Kind
    reach: Reach
    message: str  # Google's own words
    fix: str = ""
    zones_available: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.message}\n{self.fix}".strip()


_ZONE, _REGION, _PROJECT = Reach
_RAISE_QUOTA = "Ask for more at https://console.cloud.google.com/iam-admin/quotas, or free some up."
_GRANT = "Grant that permission to the identity named, or else to yours. docs/first-launch.md lists the roles."

# The first match wins. Each pattern is searched in "CODES | message | details", ignoring case.
_RULES: list[tuple[str, Kind, Reach | None, str]] = [
    (r"requests per (minute|second|day|100 seconds)|quota (metric|group) '[^']*(request|quer)|rate ?_?limit ?_?exceeded|queries per", "transient", None, ""),
    (r"operation.rate.exceeded|too frequent operations", "transient", _ZONE, ""),
    (r"reached a final state|ACCELERATOR_INTERCONNECT_CONFIG_FAILED", "transient", _ZONE, ""),
    (r"quota_?exceeded|quota\b.{0,200}\b(exceeded|exhausted)|exceeded.{0,20}quota|QuotaFailure|insufficient.{0,30}quota", "quota", None, _RAISE_QUOTA),
    (r"configuration_availability|configuration.{0,80}not (supported|available) in", "unsupported", _ZONE, ""),
    (r"REGION_RESOURCE_POOL_EXHAUSTED|the region '[^']*' does not have enough resources", "stockout", _REGION, ""),
    (r"IP_SPACE_EXHAUSTED|IP space of .{0,300} is exhausted", "config", _REGION, "The subnet is too small: widen it, or use another."),
    (r"no available resources in specified reservation", "config", _PROJECT, "That means a mismatch: the reservation's machine type, GPUs, SSDs or placement differ from the request."),
    (r"reservation.{0,300}does not have (available|enough) resources|reservation to be in READY|insufficient reserved capacity", "stockout", _ZONE, ""),
    (r"specified reservations?.{0,400}(not exist|can ?not be targeted)", "config", _PROJECT, "Check the reservation's name and project, and that it takes specific targeting."),
    (r"RESOURCE_POOL_EXHAUSTED|POOL_CAPACITY_INSUFFICIENT|insufficient ?capacity|does not have enough resources|no more capacity|is currently unavailable in|\bstockout\b|resource_availability", "stockout", _ZONE, ""),
    (r"due to preemption|state PREEMPTED|was preempted", "preempted", _ZONE, ""),
    (r"location \S+ is not found or access is unauthorized|permission denied on 'locations/[a-z]+-[a-z]+\d+-\w+'", "unsupported", _ZONE, ""),
    (r"location \W?(zone:)?[a-z]+-[a-z]+\d+-\w+\W? violates constraint", "unsupported", _ZONE, ""),
    (r"permission denied on 'locations/|LOCATION_POLICY_VIOLATED|gcp\.resourceLocations|unknown region", "unsupported", _REGION, ""),
    (r"(does not exist|not found|not supported|not available) in (the )?zone|/(acceleratorTypes|machineTypes|networkProfiles)/[^ ]*' was not found|accelerator configuration.{0,200}could not be found|unknown zone", "unsupported", _ZONE, ""),
    (r"constraints/", "permission", _PROJECT, "An organisation policy forbids this. Change the setting that it names, or ask its administrator for an exception."),
    (r"accessNotConfigured|SERVICE_DISABLED|has not been used in project", "permission", _PROJECT, "Enable the API: gcloud services enable compute.googleapis.com (tpu.googleapis.com for TPUs)."),
    (r"billing.{0,200}(not found|must be enabled|disabled|to be enabled|not enabled)|BILLING_|enable billing", "permission", _PROJECT, "Link an open billing account: gcloud billing projects link PROJECT --billing-account=ID."),
    (r"^[^|]*\b(401|authError|UNAUTHENTICATED)\b|Error 401|invalid authentication|invalid_grant|reauth", "permission", _PROJECT, "The credentials have expired or are wrong. Run: gcloud auth application-default login (or renew GOOGLE_OAUTH_ACCESS_TOKEN)."),
    (r"required '[^']*' permission|\bforbidden\b|PERMISSIONS?_(ERROR|DENIED)|ACCESS_DENIED|does not have (access|permission|\S+ access)|permission .{0,100}denied|insufficient.{0,20}(permission|scopes)", "permission", _PROJECT, _GRANT),
    (r"resource_?not_?ready|' is not ready", "transient", None, ""),
    (r"backendError|internal[_ ]?error|service.{0,20}unavailable|^[^|]*\b(50[0234]|408|429|13|14|UNAVAILABLE|INTERNAL|noAnswer)\b|Error 50[0234]|connection (reset|refused)|\bEOF\b|i/o timeout|dial tcp|deadline exceeded|handshake timeout", "transient", None, ""),
    (r"already_? ?exists", "config", _PROJECT, "The name is in use by something that is not this cluster's. Choose another name_prefix."),
    (r"resource_?in_?use|already being used by", "config", _PROJECT, "Delete the resource that uses it first."),
    (r"^[^|]*\b(404|notFound|NOT_FOUND|RESOURCE_NOT_FOUND)\b|' was not found|Error 404", "config", _PROJECT, "Check that name in your arguments."),
    (r"^[^|]*\b(invalid|badRequest|INVALID_ARGUMENT|INVALID_FIELD_VALUE|INVALID_USAGE|3)\b|invalid value for field|bad request|Error 400|do not support live migration|cannot be used with", "config", _PROJECT, "Change the INFRA setting that this names."),
]  # fmt: skip
_COMPILED = [(re.compile(pattern, re.IGNORECASE), kind, reach, fix) for pattern, kind, reach, fix in _RULES]
_CERTAINTY = {"transient": 0, "unknown": 1}


def classify(errors: Iterable[Any], http_status: int | None = None) -> Refusal:
    """`errors` are Google's error objects. The cause need not come first, so the widest known one wins."""
    refusals = [_classify_one(error, http_status) for error in errors] or [_classify_one({}, http_status)]
    return max(
        refusals, key=lambda refusal: (_CERTAINTY.get(refusal.kind, 2), refusal.reach, refusal.kind != "stockout")
    )


def _classify_one(error: Any, http_status: int | None) -> Refusal:
    error = error if isinstance(error, dict) else {"message": error}
    codes = " ".join(
        str(code) for code in (error.get("code"), error.get("reason"), error.get("status"), http_status) if code
    )
    details = list(_leaves(error.get("errorDetails") or error.get("details")))
    # Some replies put the readable text in a detail only.
    message = str(
        error.get("message")
        or next((text for key, text in details if key == "message"), "")
        or codes
        or "no reason given"
    )
    facts = " ".join(text for key, text in details if key in ("reason", "@type", "message"))
    subject = f"{codes} | {' '.join(message[:4000].split())} | {facts[:4000]}"
    hinted = " ".join(text for key, text in details if key == "zonesAvailable")
    hinted += " ".join(re.findall(r"request in the ([-a-z0-9, ]{1,500}) zone", subject))
    zones = tuple(dict.fromkeys(re.findall(r"\b[a-z]+-[a-z]+\d+-\w+", hinted[:4000])))
    for pattern, kind, reach, fix in _COMPILED:
        if pattern.search(subject):
            return Refusal(kind, reach or _reach_in(subject, kind), message, fix, zones)
    return Refusal("unknown", _ZONE, message if message == codes else f"{codes}: {message}".removeprefix(": "))


def _reach_in(subject: str, kind: Kind) -> Reach:
    if re.search(r"in zone|PerZone|/zones/", subject):
        return _ZONE
    if re.search(r"in region|per ?region|/regions/", subject, re.IGNORECASE):
        return _REGION
    if kind == "quota":
        return _PROJECT if re.search(r"globally|ALL_REGIONS", subject) else _REGION
    return _ZONE if re.match(r"1[34] ", subject) else _PROJECT


def _leaves(value: Any) -> Iterable[tuple[str, str]]:
    pending = [("", value)]
    while pending:
        key, item = pending.pop()
        if isinstance(item, dict):
            pending += item.items()
        elif isinstance(item, list):
            pending += [(key, part) for part in item]
        elif isinstance(item, str):
            yield key, item
