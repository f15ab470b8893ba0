"""A log on its way to the bucket: in memory up to a bound, then on disk, and never dropped."""

from __future__ import annotations

import contextlib
import re
import threading
import uuid
from collections import deque
from pathlib import Path
from typing import Sequence

CHUNK_BYTES = 2 * 1024 * 1024
_CHUNKS_IN_MEMORY = 16
_TAIL_BYTES = 2000
_SHORTEST_HIDDEN = 4  # masking a shorter secret would shred the log


class Spool:
    def __init__(self, overflow: Path) -> None:
        self._overflow = overflow
        self._open = bytearray()
        self._sealed: deque[bytes | Path] = deque()
        self._in_memory = 0
        self._changed = threading.Condition()
        self.tail = b""
        self.shipped: int | None = None  # chunks in the bucket

    def write(self, data: bytes) -> None:
        with self._changed:
            self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            self._open += data
            while len(self._open) >= CHUNK_BYTES:
                if not self._seal():
                    self._changed.wait(1)  # memory and disk are full: the writer waits for the bucket

    def line(self, text: str) -> None:
        self.write(text.encode(errors="replace") + b"\n")

    @property
    def is_empty(self) -> bool:
        with self._changed:
            return not self._open and not self._sealed

    @property
    def has_full_chunks(self) -> bool:
        return bool(self._sealed)

    def oldest(self) -> bytes | None:
        """The same chunk until `drop_oldest`, so that sending it again is harmless."""
        with self._changed:
            if self._open and not self._sealed:
                self._seal()
            chunk = self._sealed[0] if self._sealed else None
        return chunk.read_bytes() if isinstance(chunk, Path) else chunk

    def drop_oldest(self) -> None:
        with self._changed:
            chunk = self._sealed.popleft()
            if isinstance(chunk, Path):
                chunk.unlink()
            else:
                self._in_memory -= 1
            self._changed.notify_all()

    def _seal(self) -> bool:
        data = bytes(self._open[:CHUNK_BYTES])
        if self._in_memory < _CHUNKS_IN_MEMORY:
            self._sealed.append(data)
            self._in_memory += 1
        else:
            path = self._overflow / uuid.uuid4().hex
            try:
                self._overflow.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            except OSError:
                with contextlib.suppress(OSError):
                    path.unlink()
                return False
            self._sealed.append(path)
        del self._open[: len(data)]
        return True


class Redactor:
    """Masks secrets in a stream, also when a read cuts one in two."""

    def __init__(self, secrets: Sequence[bytes]) -> None:
        self._secrets = sorted(
            {s.strip() for s in secrets if len(s.strip()) >= _SHORTEST_HIDDEN}, key=len, reverse=True
        )
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """With no data, gives up what it held back."""
        if not self._secrets:
            return data
        text = self._held + data
        cut = min(_possible_start(text, secret) for secret in self._secrets) if data else len(text)
        for found in self._pattern.finditer(text):
            if found.start() < cut < found.end():
                cut = found.start()
        self._held = text[cut:]
        return self._pattern.sub(b"[secret]", text[:cut])


def _possible_start(text: bytes, secret: bytes) -> int:
    """Where the end of `text` could be the start of `secret`."""
    at = text.find(secret[:1], max(len(text) - len(secret) + 1, 0))
    while at >= 0 and not secret.startswith(text[at:]):
        at = text.find(secret[:1], at + 1)
    return len(text) if at < 0 else at
