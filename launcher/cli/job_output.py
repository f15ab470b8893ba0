"""Many nodes' bytes into whole lines, each behind its rank."""

import re
import time
from collections.abc import Callable

_LONGEST_HELD = 64 * 1024
_HOLD_SECONDS = 0.6
_CONTROLS = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)?)|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """For a terminal: nothing in it moves the cursor or changes a setting."""
    return _CONTROLS.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


class Lines:
    """A line that never ends is passed on in pieces; it is broken only where another node's has to go between."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._held: dict[bytes, tuple[bytes, float]] = {}
        self._open: bytes | None = None  # whose line the cursor is in

    def add(self, prefix: bytes, data: bytes) -> None:
        held, since = self._held.pop(prefix, (b"", time.time()))
        whole, newline, rest = (held + data).rpartition(b"\n")
        if newline:
            self._emit(prefix, whole.replace(b"\n", b"\n" + prefix) + b"\n")
        if len(rest) > _LONGEST_HELD:
            self._emit(prefix, rest)
        elif rest:
            self._held[prefix] = (rest, time.time() if newline else since)

    def flush(self, everything: bool = False) -> None:
        for prefix, (held, since) in list(self._held.items()):
            if everything or time.time() - since > _HOLD_SECONDS:
                del self._held[prefix]
                self._emit(prefix, held)
        if everything and self._open:
            self._write(b"\n")
            self._open = None

    def _emit(self, prefix: bytes, text: bytes) -> None:
        if self._open != prefix:
            self._write((b"\n" if self._open else b"") + prefix + text)
        else:
            self._write(text)
        self._open = None if text.endswith(b"\n") else prefix
