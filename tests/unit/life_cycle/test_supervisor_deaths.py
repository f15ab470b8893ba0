"""A supervisor that is killed at any write, or whose VM is deleted at any time."""

import pytest

from tests.world import World
from tests.world.commands import Command
from tests.world.nights import heard, night
from tests.world.stories import ended


def survives(blow):
    world = World(slowness=15)
    blow(world, command := night(world))
    world.run_until(lambda: command.has_ended)
    world.wait(400)
    world.rules.at_the_end()
    assert not (world.compute.vms_on or world.supervisors.vms)
    assert ended(world.start("attach")) == (0, "succeeded")
    world.rules.after_the_last_down()
    assert {"won", "end"} <= set(heard(world)) and not (world.compute.groups or world.supervisors.vms)
    return world


@pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.slow)])
def test_killed_at_every_write_it_ends_the_run_and_each_message_arrives(stride):
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        call = Command.call
        patch.setattr(
            Command,
            "call",
            lambda self, *rest: (self.verb == "supervise" and calls.append(rest[1])) or call(self, *rest),
        )
        survives(lambda *_: None)
    writes = [number for number, kind in enumerate(calls, 1) if kind in ("write", "delete", "resize")]
    assert len(writes) > 40
    for number in writes[::stride]:
        for fate in ("dies", "dies-after"):
            world = survives(lambda world, _: world.supervisors.fates.append({number: fate}))  # noqa: B023
            assert f"-supervisor: {fate}" in str(world.history)
            assert len(world.supervisors.every) == 1 and "lost" in heard(world)


@pytest.mark.parametrize("stride", [23, pytest.param(2, marks=pytest.mark.slow)])
def test_its_vm_may_be_deleted_at_any_time(stride):
    for second in range(3, 150, stride):
        survives(
            lambda world, _, at=second: world.at(at, lambda: [*map(world.supervisors.delete, world.supervisors.on)])
        )
