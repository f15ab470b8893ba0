"""What happened when, gathered from a run's record and logs. Times are seconds since the launch."""

import contextlib
import json
import time
from collections import defaultdict
from dataclasses import dataclass, field

from launcher.cloud.services import in_parallel, last
from launcher.flow.context import Context
from launcher.job.logs import LogReader
from launcher.store.record import Record

_MOST_NODES = 64
_MOST_POINTS = 200


@dataclass(frozen=True)
class Span:
    kind: str
    start: float
    end: float
    note: str = ""


@dataclass
class Story:
    length: float
    zones: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    nodes: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    usage: list[tuple[float, float]] = field(default_factory=list)  # mean duty cycle over the nodes


def story_of(context: Context, record: Record) -> Story:
    began, ended = record.created_at, record.ended_at or time.time()
    story = Story(max(ended - began, 1))

    def span(kind: str, start: float, end: float | None, note: str = "") -> Span:
        return Span(kind, max(start - began, 0), min(max(end or ended, start) - began, story.length), note)

    for attempt in record.attempts:
        was_held = attempt.outcome in ("won", "preempted")
        spans = story.zones[str(attempt.candidate)]
        spans.append(
            span(
                "asking" if was_held else attempt.outcome or "asking",
                attempt.asked_at,
                attempt.ended_at,
                attempt.message,
            )
        )
        if attempt.ended_at and attempt.billing_from:
            spans.append(
                span("held" if was_held else "releasing", attempt.ended_at, attempt.released_at, attempt.message)
            )
    channel, names = context.channel(record), []
    last_word = {last(entry.name): entry.updated for entry in context.bucket.entries(channel.folder + "status/")}
    for job in record.jobs:
        won_at = max(
            (
                a.ended_at
                for a in record.attempts
                if a.outcome in ("won", "preempted") and a.ended_at and a.ended_at <= job.started_at
            ),
            default=began,
        )
        new = [name for name in job.nodes[:_MOST_NODES] if name not in names]
        boot_logs = dict(
            zip(
                new,
                in_parallel(lambda name: context.bucket.entries(f"{channel.folder}logs/{name}/boot/"), new),
                strict=True,
            )
        )
        names += new
        verdict = job.verdict or {}
        for rank, name in enumerate(job.nodes[:_MOST_NODES]):
            spans = story.nodes[f"{rank} {name}"]
            if name in boot_logs:
                booted = min(max((entry.updated for entry in boot_logs[name]), default=won_at), job.started_at)
                spans += [span("boot", won_at, booted), span("checks", booted, job.started_at)]
            kind = "failed" if verdict.get("node") == name and verdict["state"] != "succeeded" else "job"
            spans.append(
                span(kind, job.started_at, job.ended_at and min(job.ended_at, last_word.get(name, job.ended_at)))
            )
    story.usage = _usage(context, record, names, story.length)
    return story


def _usage(context: Context, record: Record, names: list[str], length: float) -> list[tuple[float, float]]:
    step, bins = max(length / _MOST_POINTS, 2), defaultdict(list)

    def gather(rank: int, stream: str, data: bytes) -> None:
        for line in data.splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):
                sample = json.loads(line)
                bins[(sample["at"] - record.created_at) // step].append(float(sample["duty_cycle"]))

    LogReader(context.channel(record), names[:8], gather).drain(["usage"])
    return [
        (min((index + 0.5) * step, length), sum(duties) / len(duties))
        for index, duties in sorted(bins.items())
        if duties
    ]
