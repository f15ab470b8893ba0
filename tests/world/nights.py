"""A supervised run through a bad night, for the stories of the supervisor."""

from launcher.store.hooks import hook_for
from tests.world.commands import A, B
from tests.world.compute import Zone
from tests.world.courier import HOOK_URL
from tests.world.stories import launch, starts

WAITING = {"wait": 3000}
HOOK = hook_for(HOOK_URL)


def fill(world, until, offer="sp"):
    world.compute.zones = {f"{zone}/{offer}": Zone(lambda at: 9 * (at > until)) for zone in (A, B)}


def night(world, **options):
    """Every zone is full at first, and the job is preempted once."""
    fill(world, until=40)
    command = launch(world, "30 succeeded", WAITING, wait=False, supervise=True, detach=True, hook=HOOK, **options)

    def preempt_once_it_runs():
        if starts(world):
            world.compute.preempt(everything=True)
        elif world.time < 300:
            world.at(world.time + 10, preempt_once_it_runs)

    preempt_once_it_runs()
    return command


def heard(world):
    return [notice.id.split()[0] for *_, notice in world.posted]
