"""Time as an argument, so that tests can run hours of waiting in a moment."""

import os
import time
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...


class WallClock:
    """Wall time, not monotonic: a deadline must also pass while a laptop sleeps."""

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, seconds))


WALL = WallClock()


def patience(seconds: float) -> float:
    """A deadline of the launcher's own, stretched or shortened by LAUNCHER_PATIENCE."""
    try:
        return seconds * min(max(float(os.environ.get("LAUNCHER_PATIENCE", 1)), 0.001), 1000)
    except ValueError:
        return seconds
