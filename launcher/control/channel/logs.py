"""Reads the nodes' logs from the bucket, each once and in order, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from launcher.cloud.services import in_parallel
from launcher.control.channel import Channel
from launcher.run.facts import NodeStatus

_CHUNKS_AT_ONCE = 16  # of at most 2 MiB each
Sink = Callable[[int, str, bytes], None]
Log = tuple[str, str]  # a node's name, and a stream of it
Kind = Literal["boot", "setup", "job"]


class Piece(NamedTuple):
    rank: int
    stream: Kind
    data: bytes


def streams_of(start_id: str) -> list[str]:
    return [f"setup-{start_id}", f"job-{start_id}"]


def _kind(stream: str) -> Kind:
    return "boot" if stream == "boot" else "setup" if stream.startswith("setup-") else "job"


class LogReader:
    def __init__(
        self, channel: Channel, nodes: Sequence[str], only_rank: int | None = None, read: Counter[Log] | None = None
    ) -> None:
        """`read`: how many chunks of each log an earlier reader has read. This one counts on in it."""
        self._channel, self._only_rank = channel, only_rank
        self.rerank(nodes)
        self._next = Counter[Log]() if read is None else read
        self._offsets: dict[Log, int] = {}  # into the next chunk

    def rerank(self, nodes: Sequence[str]) -> None:
        self._ranks = {name: rank for rank, name in enumerate(nodes) if self._only_rank in (None, rank)}

    def skip(self, stream: str, statuses: Mapping[str, NodeStatus]) -> None:
        for name in self._ranks.keys() & statuses.keys():
            self._next[name, stream] = statuses[name].chunks.get(stream, 0)

    def keep_last(self, stream: str, lines: int) -> None:
        """Pass over all but that many lines of each node. A job's lines begin with those of its setup."""
        streams = streams_of(stream.removeprefix("job-")) if stream.startswith("job-") else [stream]

        def seek(name: str) -> None:
            wanted = lines
            for one in reversed(streams):
                wanted = self._seek((name, one), wanted)

        in_parallel(seek, list(self._ranks))

    def _seek(self, log: Log, wanted: int) -> int:
        """Returns how many lines it is short of. Only the chunks that hold them are read."""
        total = self._next[log] = self._count(log)
        while wanted and self._next[log]:
            self._next[log] -= 1
            chunk = self._chunk(log, self._next[log])
            parts = (chunk.removesuffix(b"\n") if self._next[log] == total - 1 else chunk).rsplit(b"\n", wanted)
            wanted -= len(parts) - 1
            self._offsets[log] = 0 if wanted else len(parts[0]) + 1
        return max(wanted - bool(total), 0)  # no newline stands before its first line

    def announced(self, streams: Sequence[str], statuses: Mapping[str, NodeStatus]) -> Iterator[Piece]:
        names = [name for name in self._ranks if name in statuses]
        for stream in streams:
            yield from self._read({(name, stream): statuses[name].chunks.get(stream, 0) for name in names})

    def rest(self, streams: Sequence[str]) -> Iterator[Piece]:
        """Also what a node sent just before it died."""
        logs = [(name, stream) for stream in streams for name in self._ranks]
        counts = dict(zip(logs, in_parallel(self._count, logs), strict=True))
        for stream in streams:
            yield from self._read({log: total for log, total in counts.items() if log[1] == stream})

    def _count(self, log: Log) -> int:
        return self._next[log] + len(self._channel.bucket.entries(self._folder(log), f"{self._next[log]:08}"))

    def _folder(self, log: Log) -> str:
        return f"{self._channel.folder}logs/{log[0]}/{log[1]}/"

    def _chunk(self, log: Log, number: int) -> bytes:
        stored = self._channel.bucket.read(f"{self._folder(log)}{number:08}")
        return stored.content if stored else b""

    def _read(self, counts: dict[Log, int]) -> Iterator[Piece]:
        # Every node's oldest chunk first, so that a loud node does not starve the others.
        while due := sorted(
            (number - self._next[log], order, log, number)
            for order, (log, total) in enumerate(counts.items())
            for number in range(self._next[log], min(total, self._next[log] + _CHUNKS_AT_ONCE))
        ):
            for start in range(0, len(due), _CHUNKS_AT_ONCE):
                batch = [entry[2:] for entry in due[start : start + _CHUNKS_AT_ONCE]]
                for (log, number), chunk in zip(
                    batch, in_parallel(lambda item: self._chunk(*item), batch), strict=True
                ):
                    self._next[log], data = number + 1, chunk[self._offsets.pop(log, 0) :]
                    yield Piece(self._ranks[log[0]], _kind(log[1]), data)
