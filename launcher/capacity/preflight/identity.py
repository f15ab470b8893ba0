"""Whether the nodes' service account can use the bucket and release its own machines."""

import re

from launcher.capacity.preflight.probe import or_unknown
from launcher.cloud.api import Json
from launcher.cloud.retry import CloudError
from launcher.cloud.services import Google
from launcher.errors import Blocked
from launcher.spec.request import Request

_BROAD = r"roles/(owner|editor)|(projects|organizations)/.*"  # a custom role may hold anything
_STORAGE = _BROAD + r"|roles/storage\.(admin|objectAdmin|objectUser|legacyBucket(Owner|Writer))"
_RELEASE = _BROAD + r"|roles/(compute\.(admin|instanceAdmin.*)|tpu\.admin)"


def identity_warnings(google: Google, request: Request, account: str | None) -> list[str]:
    """Warnings only: a role can also come from a group or a folder, which these policies do not show."""
    if account is None:
        return []
    try:
        # Under the wildcard project, "-", Google answers 403 for an account that does not exist.
        owned = re.search(r"@(.+)\.iam\.gserviceaccount\.com", account)
        name = f"projects/{owned[1] if owned else request.project}/serviceAccounts/{account}"
        google.iam.call("projects.serviceAccounts.get", name=name, seconds=0)
    except CloudError as error:
        if error.status == 404:
            raise Blocked(
                f"The nodes' service account {account} does not exist. Create it, or name another in service_account."
            ) from None
    bucket = request.bucket.split("/")[2]
    version_3 = {"options": {"requestedPolicyVersion": 3}}
    in_project = or_unknown(
        lambda: google.projects.call("projects.getIamPolicy", resource=request.project, body=version_3, seconds=0)
    )
    in_bucket = or_unknown(
        lambda: google.storage.call("buckets.getIamPolicy", bucket=bucket, optionsRequestedPolicyVersion=3, seconds=0)
    )
    member, warnings = f"serviceAccount:{account}", []
    if in_project is not None and in_bucket is not None and not _holds(member, _STORAGE, in_project, in_bucket):
        fix = (
            f"gcloud storage buckets add-iam-policy-binding gs://{bucket} --member={member}"
            " --role=roles/storage.objectUser"
        )
        warnings.append(
            f"The nodes' identity seems to have no role on the bucket, and would never get its job. Run: {fix}"
        )
    if in_project is not None and not _holds(member, _RELEASE, in_project):
        role = "roles/compute.instanceAdmin.v1" if request.hardware.machine_type else "roles/tpu.admin"
        fix = f"gcloud projects add-iam-policy-binding {request.project} --member={member} --role={role}"
        result = "a TPU would go on billing" if request.hardware.tpu else "they would only power off"
        warnings.append(
            f"The nodes' identity seems unable to release its machines. If the launcher dies, {result}. Run: {fix}"
        )
    return warnings


def _holds(member: str, roles: str, *policies: Json) -> bool:
    bindings = [binding for policy in policies for binding in policy.get("bindings", [])]
    return any(member in binding.get("members", []) and re.fullmatch(roles, binding["role"]) for binding in bindings)
