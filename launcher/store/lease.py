"""One launcher at a time owns a cluster. Its lease lapses soon after it dies, and fences it out if it wakes."""

import contextlib
import os
import socket
import threading
import uuid
from dataclasses import dataclass

from launcher.clock import WALL, Clock, patience
from launcher.cloud.bucket import ABSENT, Bucket, Conflict
from launcher.cloud.retry import RETRY_SECONDS, CloudError
from launcher.errors import Blocked
from launcher.store import formats
from launcher.store.paths import Paths

LEASE_SECONDS = 30


class LeaseLost(Blocked):
    pass


class Claim(formats.Versioned):
    holder: str
    who: str
    seconds: float
    renewal: int = 0


@dataclass(frozen=True)
class Holder:
    who: str
    generation: int
    is_alive: bool


class Lease:
    def __init__(self, bucket: Bucket, name: str, clock: Clock = WALL) -> None:
        self._clock = clock
        self.bucket, self.name, self._object = bucket, name, Paths(name).lease
        self._claim = Claim(holder=uuid.uuid4().hex, who=who_am_i(), seconds=max(patience(LEASE_SECONDS), 3))
        self._generation = ABSENT
        self._lock, self._released, self.is_lost = threading.RLock(), threading.Event(), False
        self._knows_time = self.was_seized = False
        self._renewed_at = 0.0

    def holder(self) -> Holder | None:
        entry = self.bucket.entry(self._object)
        if entry is None:
            return None
        try:
            claim = formats.load(Claim, entry.metadata.get("claim", ""), f"The lease of {self.name}")
        except formats.Damaged:
            claim = Claim(holder="", who="an unknown launcher", seconds=LEASE_SECONDS)
        return Holder(claim.who, entry.generation, self.bucket.now() < entry.updated + claim.seconds)

    def acquire(self) -> bool:
        """False while another live launcher holds it."""
        if self._generation != ABSENT and not self.is_lost:
            return True
        holder = self.holder()
        if holder and not self._knows_time:
            probe = f"{self._object}.{self._claim.holder}"
            self.bucket.delete(probe, self.bucket.write(probe, b""))
            self._knows_time = True
            holder = self.holder()
        if holder and holder.is_alive:
            return False
        try:
            self._take(holder.generation if holder else ABSENT)
        except Conflict:
            return False
        return True

    def seize(self) -> None:
        """Take it from whoever holds it. They find out before their next purchase."""
        self._take(None)
        self.was_seized = True

    def check(self) -> None:
        """Cheap while renewals succeed. After a freeze it asks the bucket; if that is down, nobody took over."""
        if self._generation != ABSENT and self._clock.now() - self._renewed_at > self._claim.seconds:
            with self._lock, contextlib.suppress(CloudError):
                if self._clock.now() - self._renewed_at > self._claim.seconds and not self.is_lost:
                    self._renew(seconds=0)
        if self.is_lost:
            raise LeaseLost(
                f"Another launcher has taken over {self.name} (`down`, --replace or a resume). This one stops."
            )

    def confirm(self) -> None:
        """Ask the bucket itself. Called before anything is bought, started or deleted."""
        with self._lock:
            holder = self.holder()
            if not (holder and holder.generation == self._generation and holder.is_alive):
                self._renew(RETRY_SECONDS)
        self.check()

    def release(self) -> None:
        self._released.set()
        if self._generation != ABSENT and not self.is_lost and self._lock.acquire(timeout=2):
            # Left behind, it lapses by itself.
            with contextlib.suppress(CloudError):
                self.bucket.delete(self._object, self._generation, seconds=2)
            self._lock.release()
        self._generation = ABSENT

    def _take(self, generation: int | None) -> None:
        self._write(generation, RETRY_SECONDS)
        self._start_renewing()

    def _start_renewing(self) -> None:
        self._released.set()
        self._released, self.is_lost = threading.Event(), False
        threading.Thread(target=self._keep, args=(self._released,), daemon=True).start()

    def _write(self, generation: int | None, seconds: float) -> None:
        self._claim.renewal += 1
        claim, started = self._claim.model_dump_json(), self._clock.now()
        self._generation = self.bucket.write(self._object, claim, generation, {"claim": claim}, seconds)
        self._renewed_at = started

    def _renew(self, seconds: float) -> None:
        try:
            self._write(self._generation, seconds)
        except Conflict:
            # An earlier renewal may have landed without our hearing of it.
            entry = self.bucket.entry(self._object)
            if entry and self._claim.holder in entry.metadata.get("claim", ""):
                self._generation = entry.generation
            else:
                self.is_lost = True

    def _keep(self, released: threading.Event) -> None:
        while not released.wait(max(self._claim.seconds / 6, 1.1)) and not self.is_lost:
            with self._lock, contextlib.suppress(CloudError):
                if not released.is_set():
                    self._renew(seconds=2)


def who_am_i() -> str:
    return f"{os.environ.get('USER', 'launcher')}@{socket.gethostname()} (pid {os.getpid()})"
