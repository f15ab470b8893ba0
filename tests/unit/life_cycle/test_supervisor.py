"""--supervise: the hand-over, what the supervisor does alone, and what commands do with a run that it has."""

import json
from unittest import mock

import pytest

from launcher.api.client import Client
from launcher.cloud.refusals import classify
from launcher.cloud.retry import CloudError
from launcher.run import supervision
from launcher.run.draft import Caller
from launcher.run.effects import Provide
from launcher.run.facts import Facts, Provisions
from launcher.run.step import Decision, step
from launcher.run.supervisor import USD_PER_HOUR
from tests.world import World
from tests.world.commands import A, B, request_for
from tests.world.compute import Zone
from tests.world.nights import WAITING, fill, heard, night
from tests.world.rules import RECORD
from tests.world.schedules import damage
from tests.world.stories import LONG, UP, ended, launch, starts


def handed_over(world, job="20 succeeded", infra=None, **options):
    command = launch(world, job, infra, supervise=True, **{"detach": job is not UP} | options)
    assert command.exit_code == 0 and command.result["supervisor"] == world.supervisors.on[-1].name, command.said
    return command


def in_charge(world):
    run = world.rules.run
    return bool(run and run.supervisor and run.supervisor.is_in_charge)


def until_nothing_bills(world, limit=2000):
    world.run_until(lambda: not (world.compute.vms or world.supervisors.vms), limit)


def test_it_waits_recovers_and_cleans_up_with_no_command(world):
    assert ended(night(world)) == (0, "searching") and not world.compute.vms
    until_nothing_bills(world)
    assert (starts(world), heard(world), world.compute.groups) == (2, ["won", "lost", "won", "end"], {})
    status = world.do("status").result
    assert (status["state"], status["billing"]) == ("succeeded", False) and "net0" in status["warnings"][0]
    (vm,), (recorded,) = world.supervisors.every, world.rules.run.supervisors
    assert recorded.cost(world.now + 9999) == pytest.approx((vm.off_at - vm.born_at) / 3600 * USD_PER_HOUR, rel=0.05)


@pytest.mark.parametrize("verb", ["down", "gc", "attach", "launch"])
def test_what_it_left_goes_with_the_next_command(world, verb):
    handed_over(world)
    until_nothing_bills(world)
    assert world.compute.has_network
    command = launch(world, "5 succeeded", has_typo=True) if verb == "launch" else world.do(verb)
    assert command.exit_code == 4 * (verb == "launch") and not world.compute.has_network
    assert world.do("status").result["warnings"] == []


def test_down_all_takes_a_run_whose_supervisor_may_be_left_though_no_network_is(world):
    handed_over(world)
    world.run_until(lambda: not world.rules.run.is_live)
    record = json.loads(world.objects.contents[RECORD])
    record["run"]["leftovers"] = []
    world.objects.put(RECORD, json.dumps(record))
    names = []
    world.do("status", after=lambda target: names.extend(Client.live_names(target)))
    assert names == ["m"]


def test_the_search_is_no_slower_and_an_attached_command_leaves_nothing():
    def launched(**options):
        command = launch(world := World(slowness=4), "60 succeeded", **options)
        assert not (world.supervisors.vms or world.compute.groups or world.compute.has_network)
        return command.result

    supervised = launched(supervise=True)
    assert supervised["seconds_to_capacity"] <= launched()["seconds_to_capacity"] + 1.5
    assert (supervised["state"], supervised["warnings"]) == ("succeeded", []) and supervised["supervisor"]


def test_a_hand_over_in_mid_attempt_keeps_the_place_in_the_queue_and_the_round(world):
    fill(world, until=200, offer="fx")
    handed_over(world, infra={"provisioning": ("flex-start",), "race": 1})
    began = world.rules.run.cluster.round.since
    assert began < world.supervisors.on[0].born_at
    until_nothing_bills(world)
    assert world.compute.asks == [f"{A}/fx"] and world.do("status").result["state"] == "succeeded"


def test_it_takes_the_first_zone_with_room(world):
    world.supervisors.full_zones = {A}
    assert f"{A} has no room" in handed_over(world).said and [vm.zone for vm in world.supervisors.every] == [B]


TROUBLES = {
    "No candidate zone has room": {"full_zones": {A, B}},
    "tampered": {"boot": "tampered"},
    "Booting from Hard Disk": {"boot": "silent"},
    "No wheels": {"upload_failure": "No wheels."},
    "It crashed": {"fates": [{1: "dies"}] * 9},
}


@pytest.mark.parametrize("why", TROUBLES)
@pytest.mark.parametrize("detach", [False, True])
def test_if_it_never_comes_up_the_command_says_why(why, detach):
    world = World(slowness=20)
    vars(world.supervisors).update(
        {key: value * 1 if key == "fates" else value for key, value in TROUBLES[why].items()}
    )
    command = launch(world, "700 succeeded" if "Disk" in why else "90 succeeded", supervise=True, detach=detach)
    assert (command.exit_code, command.view.state) == ((4, "released") if detach else (0, "succeeded"))
    assert why in command.said and command.result["supervisor"] is None and len(world.supervisors.every) <= 1
    assert not (world.supervisors.vms or world.compute.groups or world.compute.has_network)


def test_a_launch_that_cannot_detach_spares_what_stood_before_it(world):
    launch(world, UP)
    world.supervisors.boot = "tampered"
    assert launch(world, LONG, supervise=True, detach=True).exit_code == 4
    assert world.rules.run.is_kept and not world.rules.run.has_work
    launch(world, LONG, supervise=False, detach=True)
    assert "goes on as it was" in launch(world, LONG, supervise=True, detach=True).said and world.rules.run.start


def test_after_the_hand_over_a_signal_only_detaches(world):
    fill(world, until=100)
    command = launch(world, infra=WAITING, wait=False, supervise=True)
    world.run_until(lambda: in_charge(world))
    command.befall("interrupt")
    assert ended(command) == (130, "searching")
    until_nothing_bills(world)
    assert world.do("status").result["state"] == "succeeded"
    assert "not run again" not in launch(world).said and starts(world) == 2


def test_before_the_hand_over_a_signal_cancels_everything(world):
    fill(world, until=100)
    command = launch(world, infra=WAITING, wait=False, supervise=True)
    world.run_until(lambda: world.supervisors.vms)
    command.befall("interrupt")
    assert ended(command) == (130, "released") and not (world.supervisors.vms or world.compute.has_network)


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_launcher_that_dies_before_the_hand_over_leaves_nothing_billing(world, is_staged):
    fill(world, until=100)
    command = launch(world, infra=WAITING, wait=False, supervise=True)
    world.run_until(lambda: world.supervisors.vms and (not is_staged or world.rules.run.staging == "done"))
    command.befall("dies")
    world.wait(32)
    assert not is_staged or world.do("gc").why is None
    until_nothing_bills(world)
    assert not world.compute.groups and starts(world) == is_staged


def test_a_staging_that_is_made_again_gets_a_new_supervisor(world):
    fill(world, until=200)
    launch(world, infra=WAITING, wait=False, supervise=True, detach=True)
    world.run_until(lambda: world.supervisors.vms)
    world.commands[0].befall("dies")
    handed_over(world, infra=WAITING)
    assert [one.fate for one in world.rules.run.supervisors] == ["superseded", None]


@pytest.mark.parametrize("seconds", [0, 100], ids=["crash", "reboot"])
def test_it_resumes(world, seconds):
    fill(world, until=150)
    handed_over(world, infra=WAITING)
    world.supervisors.reboot(world.supervisors.on[0], seconds)
    world.wait(50)
    assert world.do("gc").why is None
    until_nothing_bills(world)
    assert world.do("status").result["state"] == "succeeded" and len(world.supervisors.every) == 1


@pytest.mark.parametrize("how", ["delete", "stop"])
def test_when_it_is_gone_status_says_so_and_any_command_takes_over(world, how):
    fill(world, until=3000)
    handed_over(world, infra=WAITING)
    world.wait(100)
    assert world.now - world.do("status").result["supervisor_acted_at"] < 25
    getattr(world.supervisors, how)(vm := world.supervisors.on[0])
    world.wait(500)
    status = world.do("status").result
    assert (status["supervisor"], status["billing"]) == (None, False) and status["supervisor_acted_at"] <= vm.off_at
    assert "is gone" in status["message"] and "attach" in status["message"]
    assert ("disk" in status["message"]) == (how == "stop")
    world.start("attach")
    world.run_until(lambda: len(world.supervisors.every) == 2 and in_charge(world))
    assert list(world.supervisors.vms.values()) == world.supervisors.every[1:]


def test_the_nodes_release_themselves_without_it_and_gc_deletes_a_stopped_one(world):
    handed_over(world, "300 succeeded")
    world.run_until(lambda: starts(world))
    world.supervisors.stop(world.supervisors.on[0])
    world.wait(60)
    assert world.do("gc").why == "its supervisor has stopped" and world.rules.run.start
    world.wait(300)
    assert not (world.compute.vms or world.supervisors.vms)
    assert ended(world.start("attach")) == (0, "succeeded")


def test_an_attached_command_replaces_only_so_many(world):
    command = launch(world, "400 succeeded", wait=False, supervise=True)
    for second in range(30, 400, 30):
        world.at(second, lambda: [world.supervisors.delete(vm) for vm in world.supervisors.on])
    assert ended(command) == (0, "succeeded") and starts(world) == 1
    assert len(world.supervisors.every) == supervision.MOST_LOST and "were lost" in command.said


@pytest.mark.parametrize("verb", ["down", "cancel"])
@pytest.mark.parametrize("fate", [None, "dies-after"])
def test_down_and_cancel_end_it_too_even_if_they_die(world, verb, fate):
    handed_over(world, LONG)
    world.run_until(lambda: starts(world))
    world.do(verb, fates={"write": fate})
    assert fate or not (world.supervisors.vms or world.compute.has_network)
    until_nothing_bills(world, limit=100)
    assert world.rules.run.job.end.outcome == "cancelled"


def test_replace_ends_it_and_gets_another(world):
    handed_over(world, LONG)
    handed_over(world, infra={"node_count": 1}, replace=True)
    assert list(world.supervisors.vms.values()) == world.supervisors.every[1:]
    until_nothing_bills(world)
    assert world.do("status").result["state"] == "succeeded"


def test_kept_machines_stay_supervised_for_later_jobs_until_they_are_idle(world):
    name = handed_over(world, UP, {"idle": 200}).result["supervisor"]
    for job in ("5 succeeded", "5 succeeded", "6 succeeded"):
        result = launch(world, job, {"idle": 200}).result
        assert (result["state"], result["supervisor"]) == ("succeeded", name)
    assert starts(world) == 3
    until_nothing_bills(world)
    assert not world.compute.groups and not world.rules.run.is_live


def test_an_outcome_that_nobody_got_on_kept_machines_is_reported(world):
    command = launch(world, "60 succeeded", wait=False, supervise=True, keep=True)
    world.run_until(lambda: in_charge(world))
    command.befall("dies")
    world.wait(80)
    assert "died before it could report" in launch(world, "60 succeeded", keep=True).said and starts(world) == 1


def test_a_run_can_gain_and_lose_its_supervisor_without_a_restart(world):
    assert "--supervise" in launch(world, LONG, detach=True).said
    assert "--supervise" not in handed_over(world, LONG).said
    assert launch(world, LONG, supervise=False, detach=True).result["supervisor"] is None
    world.wait(20)
    assert (starts(world), world.supervisors.vms) == (1, {}) and world.rules.run.start


def test_no_note_where_nothing_can_be_preempted(world):
    assert "supervis" not in launch(world, LONG, {"provisioning": ("on-demand",)}, detach=True).said


@pytest.mark.parametrize("change", [{"max_run": 90_000}, {"supervisor_account": "s@p.iam.gserviceaccount.com"}, {}])
def test_a_wish_that_it_cannot_serve_gets_a_new_one(world, monkeypatch, change):
    handed_over(world, LONG)
    world.run_until(lambda: starts(world))
    handed_over(world, LONG, {"max_run": 7300})
    assert len(world.supervisors.every) == 1
    for module in ("admit", "supervision") * (not change):
        monkeypatch.setattr(f"launcher.run.{module}.__version__", "9.9")
    handed_over(world, LONG, change)
    assert world.supervisors.on == world.supervisors.every[1:] and starts(world) == 1
    assert world.supervisors.on[0].ends_at > world.rules.run.expires_at


def test_with_no_max_run_it_gets_googles_longest_life_once(world):
    for _ in range(2):
        handed_over(world, LONG, {"max_run": "none"})
        world.wait(60)
    (vm,) = world.supervisors.every
    assert 119 * 86400 < vm.ends_at - vm.born_at < 120 * 86400


def test_set_version_and_an_update_borrow_the_lease(world):
    handed_over(world, LONG)
    world.run_until(lambda: starts(world))
    assert world.do("restart", image="crashing").exit_code == 1
    assert world.do("update", request=request_for(LONG, zones=(A,))).exit_code == 0
    world.wait(10)
    assert in_charge(world) and len(world.supervisors.every) == 1 and len(world.compute.asks) == 1


def test_an_update_that_drops_its_zone_moves_it(world):
    world.compute.zones[f"{A}/sp"] = Zone(lambda at: 0)
    handed_over(world, UP)
    assert world.do("update", request=request_for(UP, zones=(B,))).exit_code == 0
    assert [vm.zone for vm in world.supervisors.every] == [A, B]
    world.run_until(lambda: in_charge(world))


def test_a_run_in_an_ai_zone_has_it_in_the_parent_zone(world):
    ai_zone = "us-central1-ai1a"
    world.supervisors.full_zones, world.compute.zones[f"{ai_zone}/sp"] = {ai_zone}, Zone(lambda at: 9)
    handed_over(world, UP, {"zones": (ai_zone,)})
    run = world.rules.run
    assert [vm.zone for vm in world.supervisors.every] == [A]
    assert not supervision.is_outdated(run, run.supervisor, world.now)


def test_machines_whose_staging_failed_get_none(world):
    world.staging_failure = "Terraform crashed."
    command = launch(world, UP, supervise=True)
    assert command.exit_code == 0 and "has no Terraform" in command.said and not world.supervisors.on


def test_one_that_the_record_does_not_name_decides_nothing(world):
    fill(world, until=100)
    handed_over(world, infra=WAITING)
    run, stranger = world.rules.run, Caller("buy", "another-supervisor", is_supervisor=True)
    assert step(run, None, Facts(), world.now + 9999, stranger) == Decision(run)


def test_one_that_is_up_needs_nothing_of_a_later_command(world):
    assert handed_over(world, UP).view.message == ""
    run, later = world.rules.run, Caller("buy", "later")
    assert Provide() not in step(run, None, Facts(), world.now, later).effects
    assert step(run, None, Facts(provisions=Provisions(failure="No wheels.")), world.now, later).run.supervisor
    assert not supervision.is_outdated(run, run.supervisor, run.expires_at - 1)


def test_it_is_asked_for_only_once_its_zone_is_staged(world):
    launch(world, wait=False, supervise=True)
    world.run_until(lambda: world.rules.run and world.rules.run.supervisors)
    assert f"{A}/sp" in world.compute.groups


def test_a_sweep_goes_on_without_its_command(world):
    handed_over(world, infra={"trials": ("30 succeeded", "30 failed", "99 succeeded", "5 succeeded"), "parallel": 2})
    world.do("cancel", trial="3")
    until_nothing_bills(world)
    outcomes = [trial.job.end.outcome for trial in world.rules.run.trials]
    assert outcomes == ["succeeded", "failed", "cancelled", "succeeded"]


def test_an_outage_of_the_bucket_is_waited_out(world):
    fill(world, until=100)
    handed_over(world, infra={"wait": 2000})
    world.outages["bucket"].append((30, 1200))
    until_nothing_bills(world, limit=3000)
    assert world.do("status").result["state"] == "succeeded"


@pytest.mark.parametrize("is_lasting", [False, True])
def test_only_a_denial_that_lasts_makes_it_give_up(is_lasting):
    world = World(slowness=20)
    handed_over(world, UP)
    process = world.supervisors.on[0].process
    wishes, denial = process.target.wishes, CloudError(classify([{"reason": "forbidden", "message": "No."}], 403), 403)
    for _ in range(2):
        with mock.patch.object(wishes, "load", side_effect=denial):
            world.wait(1000 if is_lasting else 20)
        world.wait(0 if is_lasting else 1000)
    assert bool(world.supervisors.vms) is not is_lasting and world.rules.run.is_kept
    assert sum(line.startswith("No.") for line in process.progress.lines) == 2 - is_lasting


@pytest.mark.parametrize("ends_by", ["down", "itself"])
def test_a_damaged_record_does_not_leave_it_billing(ends_by):
    world = World(slowness=20)
    handed_over(world, UP)
    world.wait(10)
    damage(world, RECORD)
    world.supervisors.reboot(world.supervisors.on[0], 5)
    world.do("down") if ends_by == "down" else world.wait(200)
    assert not world.supervisors.vms


def test_it_looks_less_often_while_nothing_changes():
    world = World()
    handed_over(world, LONG)
    world.wait(200)
    process = world.supervisors.on[0].process
    calls = process.calls
    world.wait(100)
    assert process.calls - calls < 120
