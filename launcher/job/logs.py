"""Reads the nodes' logs from the bucket, each once and in order, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Sequence

from launcher.cloud.services import in_parallel
from launcher.job.channel import Channel, Status

_CHUNKS_AT_ONCE = 16  # of at most 2 MiB each
Sink = Callable[[int, str, bytes], None]


class LogReader:
    def __init__(self, channel: Channel, nodes: Sequence[str], sink: Sink, only_rank: int | None = None) -> None:
        self._channel, self._sink, self._only_rank = channel, sink, only_rank
        self.rerank(nodes)
        self._next: Counter[tuple[str, str]] = Counter()

    def rerank(self, nodes: Sequence[str]) -> None:
        self._ranks = {name: rank for rank, name in enumerate(nodes) if self._only_rank in (None, rank)}

    def skip(self, stream: str, statuses: Sequence[Status]) -> None:
        for name, rank in self._ranks.items():
            self._next[name, stream] = statuses[rank].chunks.get(stream, 0)

    def pump(self, streams: Sequence[str], statuses: Sequence[Status]) -> bool:
        """Pass on some of what the statuses announce. True if there is more."""
        counts = {
            (name, stream): statuses[rank].chunks.get(stream, 0)
            for stream in streams
            for name, rank in self._ranks.items()
        }
        return self._read(counts, rounds=8)

    def drain(self, streams: Sequence[str]) -> None:
        """Pass on all the rest, also what a node sent just before it died."""
        places = [(name, stream) for stream in streams for name in self._ranks]

        def count(place: tuple[str, str]) -> int:
            return self._next[place] + len(self._channel.bucket.entries(self._folder(place), f"{self._next[place]:08}"))

        counts = dict(zip(places, in_parallel(count, places), strict=True))
        for stream in streams:
            while self._read({place: total for place, total in counts.items() if place[1] == stream}, rounds=8):
                pass

    def _folder(self, place: tuple[str, str]) -> str:
        return f"{self._channel.folder}logs/{place[0]}/{place[1]}/"

    def _read(self, counts: dict[tuple[str, str], int], rounds: int) -> bool:
        most = _CHUNKS_AT_ONCE * rounds
        # Every node's oldest chunk first, so that a loud node does not starve the others.
        due = sorted(
            (
                (number - self._next[place], order, place, number)
                for order, (place, total) in enumerate(counts.items())
                for number in range(self._next[place], min(total, self._next[place] + most))
            )
        )
        for start in range(0, min(len(due), most), _CHUNKS_AT_ONCE):
            batch = [entry[2:] for entry in due[start : start + _CHUNKS_AT_ONCE]]
            chunks = in_parallel(lambda item: self._channel.bucket.read(f"{self._folder(item[0])}{item[1]:08}"), batch)
            for (place, number), chunk in zip(batch, chunks, strict=True):
                self._next[place] = number + 1
                self._sink(self._ranks[place[0]], place[1].partition("-")[0], chunk.content if chunk else b"")
        return any(self._next[place] < total for place, total in counts.items())
