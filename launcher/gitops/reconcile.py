"""What each cluster needs, from its file and its record alone."""

from launcher.cloud.bucket import Bucket
from launcher.cloud.services import in_parallel
from launcher.errors import Blocked
from launcher.gitops.environment import Environment, Spec
from launcher.gitops.review import Action
from launcher.store.formats import Damaged, TooNew
from launcher.store.record import Record
from launcher.store.records import Records, all_records


def records_of(bucket: Bucket, environment: Environment) -> dict[str, Record]:
    """Those that the environment launched, and those that have a name it wants."""

    def load(name: str) -> Record | None:
        try:
            return Records(bucket, name).load()
        except (Damaged, TooNew):
            if name in environment.specs:
                raise
            return None

    found = filter(None, in_parallel(load, all_records(bucket)))
    return {
        r.request.name: r for r in found if r.environment == environment.name or r.request.name in environment.specs
    }


def decide(environment: str, spec: Spec | None, record: Record | None) -> tuple[Action, str]:
    if spec is None:
        return "remove", "its file is gone"
    request = spec.parsed.request
    if record is None or record.environment != environment:
        if record and record.is_live:
            raise Blocked(
                f"{spec.file}: the name {request.name} is in use by a cluster from outside {environment}. Choose"
                " another."
            )
        return "launch", "its file is new"
    same_job, same_machines = record.request.same_job(request), record.request.same_machines(request)
    if record.is_live and record.held and record.staging == "done" and (record.keep or record.job_pending):
        if not same_machines:
            return "update", "its infra has changed" + ("" if same_job else ", and so has its job")
        if not same_job:
            return "run-again", "its job has changed"
        return ("resume", "its job is under way") if record.job_pending else ("none", "it is as its file says")
    if record.is_live:
        return (
            ("resume", "its launch was interrupted")
            if same_job and same_machines
            else ("launch", "its file has changed")
        )
    if not same_job:
        return "launch", "its job has changed"
    if record.state == "succeeded" or (same_machines and (record.jobs if request.job else record.held)):
        return "none", f"it has run, and ended as {record.state}"
    return "launch", f"its last launch ended as {record.state}" if same_machines else "its infra has changed"


def decide_all(environment: Environment, records: dict[str, Record]) -> dict[str, tuple[Action, str]]:
    names = sorted(environment.specs.keys() | records.keys())
    return {name: decide(environment.name, environment.specs.get(name), records.get(name)) for name in names}
