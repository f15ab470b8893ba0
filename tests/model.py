"""A small Compute Engine on a virtual clock, under the real pools, search and lease."""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace

from launcher.capacity.agenda import Strategy
from launcher.capacity.pools import pool_for
from launcher.capacity.search import Search
from launcher.cloud.bucket import ABSENT, Conflict, Entry
from launcher.cloud.refusals import classify
from launcher.cloud.retry import CloudError
from launcher.cloud.services import Google
from launcher.spec.infra import Infra
from launcher.spec.request import Request
from launcher.store.lease import Lease
from launcher.store.record import Attempt, Candidate

STOCKOUT = {"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "The zone does not have enough resources."}
OFFERS = {"on-demand": "od", "spot": "sp", "flex-start": "fx"}


class Died(BaseException):
    pass


class VirtualClock:
    def __init__(self):
        self.time = 1000.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds
        assert self.time < 100_000, "the search does not end"


class Quiet:
    def __getattr__(self, name):
        return lambda *arguments: None


@dataclass
class Group:
    room: object  # a function of time
    error: dict
    size: int = 0
    next_try: float = 0
    refused_at: float | None = None
    vms: list = field(default_factory=list)  # [running from, gone at or None]
    requests: dict = field(default_factory=dict)
    old_errors: list = field(default_factory=list)


class Compute:
    """Each call lands or not, and is answered or not, as `trouble` says."""

    def __init__(self, clock, groups, trouble=lambda method: None):
        self.clock, self.groups, self.trouble = clock, groups, trouble
        self.peak, self.asks, self.operations = 0, [], {}

    def settle(self):
        now = self.clock.now()
        for group in self.groups.values():
            group.vms = [vm for vm in group.vms if vm[1] is None or vm[1] > now]
            for request in group.requests.values():
                if request["state"] == "ACCEPTED" and group.room(now) - len(group.vms) >= request["size"]:
                    request["state"], group.size = "SUCCEEDED", request["size"]
                    group.vms += [[now + 4, None] for _ in range(group.size)]
                elif request["state"] == "ACCEPTED" and now >= request.get("cancel_at", 1e18):
                    request["state"] = "CANCELLED"
            alive = sum(vm[1] is None for vm in group.vms)
            if alive < group.size and now >= group.next_try:
                fits = max(min(group.room(now) - len(group.vms), group.size - alive), 0)
                group.vms += [[now + 4, None] for _ in range(fits)]
                group.next_try = now + 6
                if alive + fits < group.size and group.refused_at is None:
                    group.refused_at = now + 1.5
        self.peak = max(self.peak, sum(len(group.vms) for group in self.groups.values()))

    def held(self):
        """Groups that hold a VM, or may yet."""
        self.settle()
        return {
            key
            for key, g in self.groups.items()
            if g.vms or g.size or any(r["state"] == "ACCEPTED" for r in g.requests.values())
        }

    def call(self, method, seconds=0, **parameters):
        self.settle()
        trouble = self.trouble(method)
        if isinstance(trouble, BaseException):
            raise trouble
        if trouble == "error":
            raise self._transient()
        reply = self._answer(method, parameters)
        if trouble == "lost":
            raise self._transient()
        if trouble == "die-after":
            raise Died
        return reply

    def items(self, method, key="items", **parameters):
        return self.call(method, **parameters).get(key, [])

    def _transient(self):
        error = CloudError(classify([{"reason": "backendError"}], 503), 503)
        error.may_have_landed = True
        return error

    def _answer(self, method, parameters):
        now, verb = self.clock.now(), method.partition(".")[2]
        stamp = datetime.fromtimestamp(now, UTC).isoformat()
        operation = {
            "name": "o",
            "selfLink": "projects/p/zones/z/operations/o",
            "insertTime": stamp,
            "status": "RUNNING",
        }
        if method == "zoneOperations.get":
            return operation | {"status": "DONE"}
        if method == "instances.list":
            return {}
        key = f"{parameters['zone']}/{parameters['instanceGroupManager'].rpartition('-')[2]}"
        group = self.groups[key]
        if verb == "resize":
            if any(request["state"] == "ACCEPTED" for request in group.requests.values()):
                raise CloudError(classify([{"reason": "invalid"}], 400), 400)
            self.asks += [key] * bool(parameters["size"])
            if group.refused_at:
                group.old_errors.append(
                    {"error": group.error, "timestamp": datetime.fromtimestamp(now - 0.001, UTC).isoformat()}
                )
            group.size, group.next_try, group.refused_at = parameters["size"], now + 0.3, None
            for vm in group.vms[group.size :]:
                vm[1] = vm[1] or now + 5
            return operation
        if verb == "listErrors":
            return {"items": group.old_errors}
        if verb == "listManagedInstances":
            rows = [
                {
                    "instance": f"{key}-{n}",
                    "instanceStatus": "STOPPING" if gone else "RUNNING" if now >= ready else "STAGING",
                }
                | {"currentAction": "DELETING" if gone else "NONE" if now >= ready else "CREATING"}
                for n, (ready, gone) in enumerate(group.vms)
            ]
            refused = (
                {"lastAttempt": {"errors": {"errors": [group.error]}}} if now >= (group.refused_at or 1e18) else {}
            )
            wishes = group.size - sum(vm[1] is None for vm in group.vms)
            return {"managedInstances": rows + [{"instance": "wish", "currentAction": "CREATING"} | refused] * wishes}
        if verb == "insert":
            self.asks.append(key)
            group.requests.setdefault(
                parameters["body"]["name"], {"state": "ACCEPTED", "size": parameters["body"]["resizeBy"]}
            )
            return operation
        request = group.requests.get(parameters["resizeRequest"])
        if request is None:
            raise CloudError(classify([], 404), 404)
        if verb == "cancel":
            request.setdefault("cancel_at", now + 0.5)  # a grant in between makes it too late
            return operation
        return {"state": request["state"], "status": {"lastAttempt": {"error": {"errors": [group.error]}}}}


class MemoryBucket:
    def __init__(self, clock, trouble=lambda: None):
        self.now, self.trouble, self.objects, self.generation = clock.now, trouble, {}, 0

    def entry(self, name):
        return self.objects.get(name)

    def write(self, name, content, if_generation=None, metadata=None, seconds=100):
        trouble = self.trouble() if seconds < 5 else None  # a patient write outlasts it
        if trouble != "error":
            if if_generation not in (None, self.objects[name].generation if name in self.objects else ABSENT):
                raise Conflict(name)
            self.generation += 1
            self.objects[name] = Entry(name, self.generation, self.now(), 0, metadata or {})
        if trouble:
            raise CloudError(classify([], 503), 503)
        return self.generation

    def delete(self, name, if_generation=None, seconds=0):
        if name in self.objects and if_generation in (None, self.objects[name].generation):
            del self.objects[name]


class ThreadlessLease(Lease):
    """Renewed only by `check` and `confirm`."""

    def _start_renewing(self):
        self.is_lost = False


class Launcher:
    """The search's market. `journal` is what the bucket remembers of its attempts."""

    def __init__(self, compute, candidates, strategy, journal, lease=None, seed=0):
        self.compute, self.journal, self.lease, self.skips = compute, journal, lease, []
        self.google = Google.__new__(Google)
        self.google.compute = compute
        self.record = SimpleNamespace(request=request_for(strategy.nodes))
        self.search = Search(candidates, strategy, self, compute.clock, Quiet(), random.Random(seed))

    def run(self):
        winner = self.search.run([attempt.model_copy() for attempt in self.journal if attempt.released_at is None])
        self.search.drain()
        return winner

    def readiness(self, candidate):
        return True

    def open_attempt(self, candidate):
        if self.lease:
            self.lease.confirm()
        attempt = Attempt(
            number=len(self.journal),
            candidate=candidate,
            ticket=str(len(self.journal)),
            asked_at=self.compute.clock.now(),
        )
        self.journal.append(attempt.model_copy())
        return attempt

    def pool(self, attempt):
        return pool_for(self.google, self.record, attempt, None)

    def changed(self, attempt):
        if attempt.outcome != "won":
            self.journal[attempt.number] = attempt.model_copy()

    def skipped(self, candidate, refusal):
        self.skips.append(candidate.key)

    def check(self):
        if self.lease:
            self.lease.check()


def request_for(nodes):
    infra = Infra(name_prefix="m", zone="us-central1-a", machine_type="g2-standard-4", node_count=nodes)
    return Request(project="p", bucket="gs://b", name="m", infra=infra)


def candidates_in(zones, ways=("on-demand",)):
    return [
        Candidate(zone=zone, provisioning=way, offer=OFFERS[way], queued=way == "flex-start")
        for way in ways
        for zone in zones
    ]


def random_schedule(rng):
    """Candidates, a strategy, their groups, and the keys of those that have room throughout."""
    zones = rng.sample(["us-central1-a", "us-central1-b", "us-east4-a", "us-east4-b", "us-west1-a"], rng.randint(1, 4))
    candidates = candidates_in(zones, rng.sample(list(OFFERS), rng.choice([1, 1, 2, 3])))
    strategy = Strategy(rng.randint(1, 4), rng.choice([None, 1, 2, 3]), rng.choice([0, 0, 25]), rng.choice([12, 30]))
    groups, roomy = {}, set()
    for candidate in candidates:
        kind, period = rng.choice(["dry", "dry", "dry", "partial", "flickers", "flickers", "roomy"]), rng.uniform(2, 20)
        levels = {"dry": [0], "partial": [strategy.nodes - 1], "flickers": [0, 9, strategy.nodes - 1], "roomy": [99]}[
            kind
        ]
        error = rng.choice(
            [STOCKOUT] * 4 + [{"code": "NEW_CODE"}, {"message": "Quota 'X' exceeded. Limit: 8.0 in zone z."}]
        )
        groups[candidate.key] = Group(
            lambda now, levels=levels, period=period: levels[int(now / period) % len(levels)], error
        )
        roomy |= {candidate.key} if kind == "roomy" else set()
    return candidates, strategy, groups, roomy


def most_at_once(candidates, strategy):
    """The race; but one queue and one retry of an earlier way are the least that can run side by side."""
    queues_beside = any(candidate.queued for candidate in candidates) and not candidates[0].queued
    return max(*(strategy.race_for(candidate) for candidate in candidates), 1 + queues_beside)
