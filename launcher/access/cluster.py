"""A cluster that is up, and the nodes of it that a command is meant for."""

from launcher.errors import BadInput, Blocked
from launcher.flow.context import Context
from launcher.store.record import Node, Record


def require_up(context: Context) -> Record:
    record = context.record = context.records.require()
    if not record.is_live or record.held is None or context.holds_nothing(record):
        why = "is still searching" if record.is_live and record.held is None else "has no machines any more"
        raise Blocked(f"{context.name} {why}. `launcher up` gets machines and keeps them, and so does --keep.")
    if not (record.keep or record.job):
        raise Blocked(f"{context.name} is starting or ending a job. Try again in a moment.")
    return record


def chosen_nodes(record: Record, rank: int | None) -> list[Node]:
    if rank is not None and not 0 <= rank < len(record.nodes):
        raise BadInput(f"--node is {rank}, but the nodes of {record.request.name} are 0 to {len(record.nodes) - 1}.")
    return record.nodes if rank is None else [record.nodes[rank]]
