"""Reads and writes one cluster's record. A write fails if anyone else has written since our read."""

import threading

from launcher.cloud.bucket import ABSENT, Bucket, Entry
from launcher.cloud.services import in_parallel
from launcher.errors import BadInput
from launcher.store import formats
from launcher.store.paths import RECORDS, Paths
from launcher.store.record import Attempt, Record


class Records:
    def __init__(self, bucket: Bucket, name: str) -> None:
        self.bucket, self.paths = bucket, Paths(name)
        self._generation = ABSENT
        self._lock = threading.Lock()

    def load(self) -> Record | None:
        stored = self.bucket.read(self.paths.record)
        self._generation = stored.generation if stored else ABSENT
        if stored is None:
            return None
        record = formats.load(Record, stored.content, f"The record {self.bucket.url}/{self.paths.record}")
        if record.is_live:
            self._add_newer_attempts(record)
        return record

    def require(self) -> Record:
        record = self.load()
        if record is None:
            raise BadInput(
                f"{self.bucket.url} has no cluster named {self.paths.name}. `launcher list` shows those it has."
            )
        return record

    def save(self, record: Record) -> None:
        with self._lock:
            # Beside the content, the project outlives damage to it.
            metadata = {"project": record.request.project}
            self._generation = self.bucket.write(
                self.paths.record, record.model_dump_json(), self._generation, metadata
            )

    def save_attempt(self, record: Record, attempt: Attempt) -> None:
        """An object takes about one write a second, and a search can go faster: each attempt has its own."""
        self.bucket.write(f"{self.paths.attempts(record.run_id)}{attempt.number:06}.json", attempt.model_dump_json())

    def _add_newer_attempts(self, record: Record) -> None:
        unsettled = [attempt.number for attempt in record.attempts if attempt.released_at is None]
        first = min(unsettled, default=len(record.attempts))
        entries = self.bucket.entries(self.paths.attempts(record.run_id), f"{first:06}")
        for stored in filter(None, in_parallel(lambda entry: self.bucket.read(entry.name), entries)):
            attempt = formats.load(Attempt, stored.content, f"An attempt of {self.paths.name}")
            if attempt.number >= len(record.attempts):
                record.attempts.append(attempt)
            elif attempt.number in unsettled and attempt.outcome:
                record.attempts[attempt.number] = attempt


def all_records(bucket: Bucket) -> dict[str, Entry]:
    return {entry.name.removeprefix(RECORDS).removesuffix(".json"): entry for entry in bucket.entries(RECORDS)}
