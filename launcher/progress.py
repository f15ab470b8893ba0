"""What the launch's steps tell the user. The command line decides how it looks."""

from collections.abc import Sequence
from typing import Protocol


class Progress(Protocol):
    def phase(self, text: str) -> None:
        """What is being waited for now."""

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def candidate(self, place: str, state: str, reason: str = "") -> None: ...

    def nodes(self, phases: Sequence[str]) -> None:
        """Each node's phase, by rank."""

    def billing(self, usd_per_hour: float | None, since: float | None) -> None:
        """The meter starts; with `since` None, it stops."""

    def output(self, rank: int, stream: str, data: bytes) -> None:
        """A piece of a node's "job" or "boot" log."""
