"""A run's logs in order, over all its starts and all the machines that they ran on."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from launcher.cloud.retry import CloudError
from launcher.control.channel import Channel
from launcher.control.channel.logs import Log, LogReader, Piece, streams_of
from launcher.control.target import Target
from launcher.run.facts import NodeStatus
from launcher.run.lanes import parts
from launcher.run.model import Run, Start
from launcher.run.view import View

_ON_SOCKETS = b"Using network Socket"
_STALE_SECONDS = 1.5  # then the loop is held up by some other call, and the statuses are read here
Bookmarks = dict[tuple[str, frozenset[str]], Counter[Log]]  # the chunks read, by a run's folder and a set of its nodes


class RunLogs:
    def __init__(self, channel: Channel, only_rank: int | None = None, bookmarks: Bookmarks | None = None) -> None:
        self._channel, self._only_rank = channel, only_rank
        self._bookmarks = {} if bookmarks is None else bookmarks
        self._readers: dict[frozenset[str], LogReader] = {}
        self._finished: set[str] = set()

    def reader(self, nodes: Iterable[str]) -> LogReader:
        names = list(nodes)
        read = self._bookmarks.setdefault((self._channel.folder, frozenset(names)), Counter())
        reader = self._readers.setdefault(frozenset(names), LogReader(self._channel, names, self._only_rank, read))
        reader.rerank(names)
        return reader

    def pass_over(self, starts: Iterable[Start]) -> None:
        self._finished |= {start.id for start in starts}

    def read(self, starts: list[Start], booted: list[str], statuses: dict[str, NodeStatus] | None) -> Iterator[Piece]:
        """What the statuses announce; with None, all that there is. `booted`: the nodes, which may have no job yet."""
        parts = [(start.id, start.nodes, start.ended_at is not None) for start in starts]
        if booted and not any(set(nodes) == set(booted) for _, nodes, _ in parts):
            parts.append(("", tuple(booted), False))
        for start_id, nodes, has_ended in parts:
            streams = ["boot", *streams_of(start_id)]
            if start_id in self._finished:
                continue
            if has_ended or statuses is None:
                yield from self.reader(nodes).rest(streams)
                self._finished.add(start_id)
            else:
                yield from self.reader(nodes).announced(streams, statuses)


def _statuses(view: View) -> dict[str, NodeStatus]:
    known = [facts.statuses for _, facts in parts(view.run, view.facts)]
    return {name: status for statuses in known if statuses for name, status in statuses.by_name.items()}


class LiveLogs:
    """Shows the command's own job, from a thread: neither a slow terminal nor a long log delays a decision."""

    def __init__(self, target: Target, shown: Bookmarks) -> None:
        self._target, self._shown, self._ended = target, shown, threading.Event()
        self._view: View | None = None
        self._seen_at, self._line_ends = 0.0, dict[int, bytes]()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __call__(self, view: View) -> None:
        is_first, self._seen_at = self._view is None, time.monotonic()
        if view.job_id:
            self._view = view
            if is_first:
                self._thread.start()

    def finish(self, view: View | None) -> None:
        """Wait for the rest. The lease has been let go: printing a long log is no reason to keep paying."""
        self._view = view if view and view.job_id else self._view
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()

    def _show(self) -> None:
        view = self._view
        assert view and view.job
        run, job, channel = view.run, view.job, Channel(self._target.bucket_once, view.run)
        logs = RunLogs(channel, bookmarks=self._shown)
        first = max(len(job.starts) - bool(run.start or job.end), 0)
        if job.is_waiting and (run.is_kept or len(run.jobs) > 1) and view.facts.statuses:
            logs.reader(node.name for node in run.nodes).skip("boot", view.facts.statuses.by_name)
        logs.pass_over(start for trial in run.trials for start in trial.job.starts if start.ended_at)
        pause = 0.0
        while not self._ended.wait(pause):
            assert self._view
            known, is_stale = _statuses(self._view), time.monotonic() - self._seen_at > _STALE_SECONDS
            pause = 0.5
            with contextlib.suppress(CloudError):
                self._pass_on(logs, first, channel.statuses() if is_stale else known)
                pause = 0.5 if is_stale else 0.05
        if self._has_outcome():
            channel.bucket = self._target.bucket
            with contextlib.suppress(CloudError):
                self._pass_on(logs, first, None)

    def _has_outcome(self) -> bool:
        return bool(self._view and self._view.job and self._view.job.end)

    def _pass_on(self, logs: RunLogs, first: int, statuses: dict[str, NodeStatus] | None) -> None:
        assert self._view and self._view.job
        run, job = self._view.run, self._view.job
        booted = [node.name for node in run.nodes] if job is run.job else []
        own = {lane.trial: [node.name for node in lane.nodes] for lane in run.lanes}
        trials = [(trial.number, trial.job.starts, own.get(trial.number, [])) for trial in run.trials]
        for number, starts, nodes in trials or [(0, job.starts[first:], booted)]:
            for piece in logs.read(list(starts), nodes, statuses):
                self._target.progress.output(*piece, number)
                self._watch_for_sockets(run, piece)
                if self._ended.is_set() and not self._has_outcome():
                    return

    def _watch_for_sockets(self, run: Run, piece: Piece) -> None:
        """NCCL says so when it has fallen back to plain TCP."""
        hardware, earlier = run.hardware, self._line_ends.get(piece.rank, b"")
        self._line_ends[piece.rank] = piece.data[-len(_ON_SOCKETS) :]
        if hardware.fabric_name != "none" and hardware.nodes > 1 and _ON_SOCKETS in earlier + piece.data:
            self._target.warn(
                f"NCCL IS USING PLAIN SOCKETS, not {hardware.fabric_name.upper()}: traffic between nodes runs at a"
                " third of the speed or less. The image's own NCCL may shadow Google's plugin. Test with:"
                f" {run.request.cluster.command('doctor')} --nccl"
            )
