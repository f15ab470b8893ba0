"""Stages the candidates and searches them, recording each step before it is taken."""

import dataclasses
import random
import uuid

from launcher.capacity.agenda import Strategy
from launcher.capacity.flight import Flight, ending_for
from launcher.capacity.pool import Pool
from launcher.capacity.search import Search
from launcher.clock import WALL
from launcher.cloud.refusals import Refusal
from launcher.flow import explain
from launcher.flow.context import Context
from launcher.flow.teardown import remove_resources
from launcher.flow.workspace import Workspace
from launcher.staging.stage import Staging
from launcher.store.history import History
from launcher.store.record import Attempt, Candidate, Record, Skipped


class _Market:
    def __init__(self, context: Context, record: Record, staging: Staging | None) -> None:
        self._context, self._record, self._staging = context, record, staging
        self._history = History(context.bucket, record.request.hardware.name)
        self._remembered = {attempt.number for attempt in record.attempts if attempt.outcome}

    def readiness(self, candidate: Candidate) -> bool | Refusal:
        return self._staging.readiness(candidate) if self._staging else True

    def open_attempt(self, candidate: Candidate) -> Attempt:
        record = self._record
        self._context.lease.confirm()
        attempt = Attempt(
            number=len(record.attempts), candidate=candidate, ticket=uuid.uuid4().hex[:6], asked_at=WALL.now()
        )
        record.attempts.append(attempt)
        self._context.records.save_attempt(record, attempt)
        self._context.progress.phase(f"Searching for {record.request.hardware}")
        return attempt

    def pool(self, attempt: Attempt) -> Pool:
        return self._context.pool(self._record, attempt)

    def changed(self, attempt: Attempt) -> None:
        # A win is recorded with its nodes, in one write. Until then a resume finds the attempt open, and adopts it.
        if attempt.outcome != "won":
            self._context.records.save_attempt(self._record, attempt)
        if attempt.number not in self._remembered:
            self._remembered.add(attempt.number)
            self._history.remember(attempt)

    def skipped(self, candidate: Candidate, refusal: Refusal) -> None:
        entry = Skipped.of(candidate, ending_for(refusal).outcome, refusal.message)
        if entry not in self._record.skipped:
            self._record.skipped.append(entry)
            self._context.progress.candidate(str(candidate), "skipped", f"{entry.outcome}: {entry.message}")

    def check(self) -> None:
        self._context.lease.check()


def acquire(context: Context, record: Record, workspace: Workspace) -> None:
    """Returns with `record.won` set and every loser released, or raises."""
    record.state, record.nodes, record.check = "searching", [], uuid.uuid4().hex[:8]
    context.records.save(record)
    context.channel(record).send_orders(record.check)
    if record.staging == "begun":
        # Terraform died, so its state is not to be trusted. What was asked for is whole: see that through first.
        if _search(context, record, [], None):
            return
        context.progress.phase("Removing what the interrupted launch had staged")
        remove_resources(context, record)
    staging = None
    if record.staging != "done":
        context.progress.phase(f"Staging {explain.plural(len(record.staged_candidates), 'candidate')} with Terraform")
        workspace.terraform()
        record.staging = "begun"
        context.lease.confirm()
        context.records.save(record)
        staging = workspace.stage(record)
    if not _search(context, record, _in_turn(record), staging):
        raise explain.no_capacity(record)


def release_losers(context: Context, record: Record) -> None:
    """For a launcher that resumes after another died between its win and the last loser's release."""
    losers = [attempt for attempt in record.attempts if attempt.released_at is None and attempt.number != record.won]
    for attempt in losers:
        attempt.outcome = attempt.outcome or "cancelled"
    search = Search([], _strategy(record), _Market(context, record, None), WALL, context.progress, random.Random())
    search.run(losers)
    search.drain()


def _strategy(record: Record) -> Strategy:
    infra = record.request.infra
    return Strategy(
        record.request.hardware.nodes, infra.race, infra.wait, infra.queue_seconds, follows_hints=not infra.zones
    )


def _in_turn(record: Record) -> list[Candidate]:
    """Within its way of buying, a place that has refused or preempted this run goes after those that have not."""
    last_refused = {
        attempt.candidate.key: attempt.number
        for attempt in record.attempts
        if attempt.outcome not in (None, "cancelled")
    }
    ways = record.request.infra.ways
    return sorted(record.staged_candidates, key=lambda c: (ways.index(c.provisioning), last_refused.get(c.key, -1)))


def _search(context: Context, record: Record, candidates: list[Candidate], staging: Staging | None) -> bool:
    market = _Market(context, record, staging)
    # With no candidates it only sees earlier asks through, and one queue must not keep all others waiting.
    strategy = _strategy(record) if candidates else dataclasses.replace(_strategy(record), queue=3)
    search = Search(candidates, strategy, market, WALL, context.progress, random.Random())
    winner = search.run([attempt for attempt in record.attempts if attempt.released_at is None])
    if winner:
        _record_win(context, record, winner)
    search.drain()
    if winner and staging:
        staging.wait(context.lease.check)
        record.staging = "done" if staging.is_done else "begun"
        if staging.failure:
            context.warn(
                record, f"The machines are up, but not every other candidate could be staged. {staging.failure}"
            )
        for candidate in record.candidates:
            if candidate.key in staging.refused:  # the search may not have come to it
                market.skipped(candidate, staging.refused[candidate.key])
    if winner:
        context.records.save(record)
        explain.race_cost(context, record)
    return winner is not None


def _record_win(context: Context, record: Record, winner: Flight) -> None:
    attempt, max_run = winner.attempt, record.request.infra.max_run
    record.nodes, record.won = winner.pool.nodes(winner.running), attempt.number
    record.seconds_to_capacity = record.seconds_to_capacity or round(WALL.now() - record.created_at, 1)
    # Set once: a cluster that is bought again after a preemption does not start its life anew.
    if max_run and record.expires_at is None:
        record.expires_at = (attempt.billing_from or WALL.now()) + max_run + (context.bucket.now() - WALL.now())
    context.records.save(record)
    context.progress.billing(attempt.candidate.usd_per_hour, attempt.billing_from)
    context.progress.note(
        f"Got {record.request.hardware} in {attempt.candidate}, {WALL.now() - record.created_at:.1f} s after the start"
    )
