"""Work on several clusters at once, each in a thread, so that none waits for another or shares its trouble."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from launcher.api.client import Client
from launcher.errors import Fault, LauncherError, MayBeBilling
from launcher.interrupts import INTERRUPTS
from launcher.progress import Progress, Silent

T = TypeVar("T")
_LONGEST_LINE = 65_536


def side_by_side(
    client: Client, names: Sequence[str], work: Callable[[Client, str], T], most: int | None = None
) -> dict[str, T | LauncherError]:
    """A signal is passed on to each, which then gives back what it has bought, as a launch of its own would."""
    outcomes: dict[str, T | LauncherError] = {}
    clients = [
        Client(client.bucket.url, Named(client.progress, name) if names[1:] else client.progress, client.google)
        for name in names
    ]
    for own in clients:
        own.shown_logs = client.shown_logs
    turns, ended = threading.Semaphore(most or len(names)), list[str]()

    def run(own: Client, name: str) -> None:
        try:
            with turns:
                if not own.interruption.is_set():
                    outcomes[name] = work(own, name)
        except KeyboardInterrupt:
            pass
        except Exception as error:
            outcomes[name] = error if isinstance(error, LauncherError) else Fault()
        finally:
            if isinstance(own.progress, Named):
                own.progress.flush()
            ended.append(name)

    waiting, signals = (
        [threading.Thread(target=run, args=pair, daemon=True) for pair in zip(clients, names, strict=True)],
        0,
    )
    while len(ended) < len(names):
        try:
            INTERRUPTS.allow()
            waiting.pop(0).start() if waiting else time.sleep(0.05)
        except KeyboardInterrupt:
            if (signals := signals + 1) > 2:
                left = ", ".join(name for name in names if name not in ended)
                raise MayBeBilling(
                    f"{left} MAY STILL BE BILLING. See: launcher list --bucket {client.bucket.url}"
                ) from None
            for own in clients:
                own.interruption.set()
    if signals:
        raise_leaks(outcomes)
        raise KeyboardInterrupt
    return {name: outcomes[name] for name in names}


def raise_leaks(outcomes: dict[str, T]) -> None:
    """All of them together, and before any other fault can hide them."""
    if leaks := [str(outcome) for outcome in outcomes.values() if isinstance(outcome, MayBeBilling)]:
        raise MayBeBilling("\n".join(leaks))


class Named(Silent):
    """Says whose news each line is. The meters of several clusters would overwrite each other, so none is shown."""

    def __init__(self, shown: Progress, name: str) -> None:
        self._shown, self._name, self._phase = shown, name, ""
        self._unfinished: dict[tuple[int, str, int], bytes] = {}

    def phase(self, text: str) -> None:
        if text and text != self._phase:
            self._shown.phase(f"{self._name}: {text}")
        self._phase = text

    def note(self, text: str) -> None:
        self._shown.note(f"{self._name}: {text}")

    def warn(self, text: str) -> None:
        self._shown.warn(f"{self._name}: {text}")

    def candidate(self, place: str, state: str, reason: str = "") -> None:
        self._shown.candidate(f"{self._name}: {place}", state, reason)

    def trial(self, number: int, name: str, state: str, reason: str = "") -> None:
        if state not in ("queued", "preparing"):
            self.note(f"Trial {number}, {name}: {state}" + f". {reason}" * bool(reason))

    def output(self, rank: int, stream: str, data: bytes, trial: int = 0) -> None:
        *lines, rest = (self._unfinished.pop((rank, stream, trial), b"") + data).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[rank, stream, trial] = rest
        if lines:
            named = b"".join(b"%s: %s\n" % (self._name.encode(), line) for line in lines)
            self._shown.output(rank, stream, named, trial)

    def flush(self) -> None:
        for rank, stream, trial in list(self._unfinished):
            self.output(rank, stream, b"\n", trial)
