"""Which pool serves an attempt."""

from launcher.capacity.group_pool import GroupPool, ResizeRequestPool
from launcher.capacity.pool import Pool
from launcher.capacity.tpu_pool import Definition, QueuedTpuPool, TpuNodePool
from launcher.cloud.services import Google
from launcher.store.record import Attempt, Record


def pool_for(google: Google, record: Record, attempt: Attempt, tpu_definition: Definition) -> Pool:
    hardware, candidate = record.request.hardware, attempt.candidate
    if hardware.machine_type is None:
        # Only a queued resource can name a reservation.
        kind = QueuedTpuPool if candidate.queued or candidate.reservation else TpuNodePool
        return kind(google, record, attempt, tpu_definition)
    # A group of TPUs takes no resize request: it waits by itself.
    takes_request = candidate.provisioning == "flex-start" and not hardware.tpu
    return (ResizeRequestPool if takes_request else GroupPool)(google, record.request, attempt)
