"""Ends a cluster: stop the bill first, then remove the rest, then confirm it with Google."""

import contextlib
import time
from collections.abc import Callable

from launcher.clock import patience
from launcher.cloud.retry import CloudError
from launcher.cloud.services import in_parallel
from launcher.errors import Blocked, MayBeBilling
from launcher.flow.context import Context
from launcher.flow.signals import SIGNALS, Interrupted
from launcher.spec.catalog import catalog
from launcher.spec.names import Cluster
from launcher.staging.sweep import Leftovers, Sweep
from launcher.store.record import Attempt, Record

_SHRINK_SECONDS = 7  # `docker stop` allows ten


def every_tpu_zone() -> list[str]:
    return sorted(
        {zone for tpu in catalog().tpus.values() if tpu.api == "tpu" for zone in tpu.zones + (tpu.pod_zones or [])}
    )


def tpu_zones(record: Record) -> list[str]:
    return (
        [] if record.request.hardware.machine_type else sorted({attempt.candidate.zone for attempt in record.attempts})
    )


def tear_down(context: Context, record: Record, after_shrink: Callable[[], None]) -> None:
    """Nothing comes before the shrink. The command's first signal does not stop this; a later one does."""
    while True:
        try:
            _shrink(context, record)
            after_shrink()
            _finish(context, record)
            return
        except Interrupted:
            if SIGNALS.count > 1:
                raise may_be_billing(
                    record.request.cluster, Leftovers([], "The clean-up was interrupted.", False), record
                ) from None
            context.progress.note("Finishing the clean-up first. Interrupt again to leave it undone.")


def _shrink(context: Context, record: Record) -> None:
    """Tell every pool that may hold machines to let go, all at once. It does not wait for them to be gone."""
    deadline = time.time() + _SHRINK_SECONDS

    def let_go(attempt: Attempt) -> None:
        pool = context.pool(record, attempt)
        with contextlib.suppress(CloudError):  # the sweep tries again, and reports
            while pool.release().can_grow and record.request.hardware.machine_type and time.time() < deadline:
                time.sleep(0.2)

    context.lease.check()
    SIGNALS.shield()
    in_parallel(let_go, [attempt for attempt in record.attempts if attempt.released_at is None], 32)


def remove_resources(context: Context, record: Record) -> None:
    if record.staging in ("begun", "done"):
        left = Sweep(context.google, record.request.cluster, tpu_zones(record)).run(context.lease.check)
        if left:
            raise may_be_billing(record.request.cluster, left, record)
    record.staging = "removed"
    for attempt in record.attempts:
        attempt.released_at = attempt.released_at or time.time()
        attempt.outcome = attempt.outcome or "cancelled"
    context.progress.billing(None, None)


def _finish(context: Context, record: Record) -> None:
    """The record is closed only once Google lists nothing."""
    SIGNALS.unshield()
    context.progress.phase("Removing the cluster")
    remove_resources(context, record)
    record.ended_at, record.keep, record.job_pending = time.time(), False, False
    try:
        forget_state(context)
        context.records.save(record)
        context.channel(record).clear()
    except CloudError as error:
        context.warn(record, f"Nothing is billing, but the run's record could not be closed: {error}")


def forget_state(context: Context) -> None:
    try:
        context.state.refuse_foreign_lock()
    except CloudError:
        raise
    except Blocked as locked:
        context.progress.warn(f"The Terraform state is left in place. {locked}")
    else:
        context.state.delete()


def await_other_terraform(context: Context) -> None:
    """A launcher that was just fenced out may take a few seconds to stop its Terraform."""
    deadline = time.time() + max(patience(15), 4)
    with contextlib.suppress(Blocked):
        while context.state.refuse_foreign_lock() and time.time() < deadline:
            time.sleep(0.3)


def may_be_billing(cluster: Cluster, left: Leftovers, record: Record | None) -> MayBeBilling:
    held = [attempt for attempt in (record.attempts if record else []) if attempt.released_at is None]
    lines = [f"  {item}" + f" ({item.machines} machines)" * bool(item.machines) for item in left.items]
    if not left.is_confirmed and not lines:
        lines = [f"  {record.request.hardware} in {attempt.candidate}" for attempt in held if record]
        lines.append(f"  whatever is named {cluster.stem}-* in the project {cluster.project}")
    if left.is_confirmed and not any(item.machines for item in left.items):
        price = "No machine is among them, so that is about $0 an hour."
    else:
        prices = [attempt.candidate.usd_per_hour for attempt in held]
        price = (
            f"That is up to about ${sum(filter(None, prices)):,.2f} an hour."
            if any(prices)
            else "Its price per hour is not known."
        )
    return MayBeBilling(
        "\n".join(
            ["THESE MAY STILL BE BILLING:", *lines, price, left.reason, f"Remove them with: {cluster.command('down')}"]
        ).replace("\n\n", "\n")
    )
