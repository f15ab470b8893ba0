"""Watches a run that another launcher drives, and reads the logs of any run."""

import time
from collections.abc import Callable

from launcher.errors import Blocked
from launcher.flow.context import Context
from launcher.job.logs import LogReader, Sink
from launcher.store.record import Record


class LogFollower:
    """A run's logs in order, over all its jobs and all the machines that they ran on."""

    def __init__(
        self, context: Context, only_rank: int | None = None, first_job: int = 0, sink: Sink | None = None
    ) -> None:
        self._sink = sink or context.progress.output
        self._context, self._only_rank, self._first_job = context, only_rank, first_job
        self._readers: dict[frozenset[str], LogReader] = {}
        self._drained: set[str] = set()

    def reader_of(self, record: Record) -> LogReader | None:
        return self._readers.get(frozenset(node.name for node in record.nodes))

    def read(self, record: Record, to_the_end: bool = False) -> None:
        channel = self._context.channel(record)
        parts = [(job.id, job.nodes, job.ended_at is not None) for job in record.jobs[self._first_job :]]
        names = [node.name for node in record.nodes]
        if names and not any(set(nodes) == set(names) for _, nodes, _ in parts):
            parts.append(("", names, False))  # booted, and no job yet
        for job_id, nodes, has_ended in parts:
            if job_id in self._drained:
                continue
            reader = self._readers.setdefault(frozenset(nodes), LogReader(channel, nodes, self._sink, self._only_rank))
            reader.rerank(nodes)
            streams = ["boot", f"job-{job_id}"]
            if has_ended or to_the_end:
                reader.drain(streams)
                self._drained.add(job_id)
            else:
                statuses = channel.statuses(nodes)
                self._context.progress.nodes([status.phase for status in statuses])
                while reader.pump(streams, statuses):
                    pass


def watch(context: Context, record: Record, logs: LogFollower, should_stop: Callable[[Record], bool]) -> Record:
    told = sum(attempt.outcome is not None for attempt in record.attempts)
    while True:
        context.record = record
        ended = [attempt for attempt in record.attempts if attempt.outcome]
        for attempt in ended[told:]:
            context.progress.candidate(str(attempt.candidate), str(attempt.outcome), attempt.message)
        told = len(ended)
        if should_stop(record):
            return record
        logs.read(record)
        time.sleep(0.7)
        latest = context.records.require()
        if latest.run_id != record.run_id:
            raise Blocked(f"That run of {context.name} has ended, and another has taken its name.")
        record = latest


def has_settled(record: Record) -> bool:
    """Nothing more will happen without a new command."""
    return not record.is_live or (record.keep and not record.job_pending and record.state != "searching")
