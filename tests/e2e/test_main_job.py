"""The launch that hung for 28 minutes, and what surrounds it."""

import json
import re
import sys

import pytest

from tests.harness import A3, BUCKET, NAME, PROJECT, REPOSITORY, SMALL, A, B, C, launcher, room

IMAGE = "gcr.io/llm-containers/gpt_train:release"
JOB, INFRA = ((REPOSITORY / "examples/original" / name).read_text() for name in ("job.json", "infra.json"))
THIRD_WINS = {A: {"capacity": 0}, B: {"capacity": 1}, C: {"capacity": 8}}
STAND_IN = {IMAGE: [sys.executable, "examples/stand_in.py"]}


@pytest.mark.parametrize(
    ("middle", "name"), [([], "megatron-gpt"), (["7", "/gcs/b/data", "0"], "megatron-gpt-7")], ids=["five", "eight"]
)
def test_the_original_command_wins_the_third_zone(cloud, middle, name):
    google = cloud(zones=THIRD_WINS, images=STAND_IN, patience=0.3)
    google.put("progress.txt", b"failed")  # an earlier run's
    done = google.run(PROJECT, IMAGE, BUCKET, *middle, JOB, INFRA, "--json").expect(0)
    assert done.outcomes == [(A, "stockout"), (B, "stockout"), (C, "won")]
    assert (done.json["name"], done.json["state"], done.json["zone"]) == (name, "succeeded", C)
    assert "does not have enough resources available" in done.json["attempts"][0]["message"]
    assert "48 ranks" in done.json["warnings"][0] and "6, 12" in done.json["warnings"][0]
    assert f"./train.sh {BUCKET} {'gs://b/data' if middle else 0} 0: 2 machines in {C}" in done.err
    assert google.object("machines.txt").decode() == "".join(
        f"{node['name']} {node['ip']}\n" for node in done.json["nodes"]
    )
    assert json.loads(google.object("train_config.json")) == json.loads(JOB)
    assert google.state["peak_billing"] == 2
    google.assert_nothing_left()


def test_progress_txt_can_fail_the_original_job(cloud):
    google = cloud(zones=room(A), images=STAND_IN, patience=0.3)
    done = google.job({"nlayers": 2, "stand_in_outcome": "failed"}, SMALL, image=IMAGE).expect(1)
    assert "progress.txt says failed" in done.err
    google.assert_nothing_left()


def test_no_capacity_anywhere_says_why_and_what_to_try(cloud):
    google = cloud()
    done = google.job({"command": "true"}, SMALL).expect(3)
    assert done.json["state"] == "no-capacity"
    for zone in (A, B, C):
        assert re.search(rf"{zone} on-demand +stockout .*does not have enough resources", done.json["message"])
    assert '"fallback": "continent"' in done.err and "Nothing is billing." in done.err
    google.assert_nothing_left()


def test_up_builds_an_a3_network_and_a_second_plan_shows_no_change(cloud):
    google = cloud(zones=room(B))
    assert google.up(A3).expect(0).outcomes == [(A, "stockout"), (B, "won")]
    assert [network["mtu"] for network in google.resources("networks")] == [8244] * 5
    (template,) = google.resources("instanceTemplates")
    nics = template["properties"]["networkInterfaces"]
    assert [(nic["nicType"], nic.get("accessConfigs")) for nic in nics] == [("GVNIC", None)] * 5
    assert template["properties"]["scheduling"]["maxRunDuration"]["seconds"] == "604800"
    outside = [rule for rule in google.resources("firewalls") if not rule["sourceRanges"][0].startswith("10.")]
    assert [(rule["sourceRanges"], rule["allowed"]) for rule in outside] == [
        (["35.235.240.0/20"], [{"IPProtocol": "tcp", "ports": ["22"]}])
    ]
    assert [len(router["nats"]) for router in google.resources("routers")] == [1]

    planned = google.run(
        "plan", PROJECT, "local", BUCKET, "{}", {"name_prefix": NAME, "zone": A} | A3, "--json"
    ).expect(0)
    assert planned.json["changes"] == []
    status = google.run("--json", "status", NAME).expect(0).json
    assert (status["state"], status["zone"], status["billing"], len(status["nodes"])) == ("ready", B, True, 2)
    assert re.search(rf"{NAME} +ready +2 x a3-highgpu-8g +{B} .*\$176.98", google.run("list").expect(0).out)
    for _ in range(2):
        assert google.run("down", NAME, "--json").expect(0).json["state"] == "released"
    google.assert_nothing_left()


def test_plan_creates_nothing(cloud):
    google = cloud()
    done = google.run("plan", PROJECT, IMAGE, BUCKET, JOB, INFRA).expect(0)
    assert "Plan: 23 to add" in done.out and "$176.98" in done.out
    assert [call.method for call in google.inside.log if call.is_write] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([IMAGE, BUCKET, JOB, INFRA[:-5]], "not valid JSON"),
        ([IMAGE, BUCKET, JOB, INFRA.replace("node_count", "node_cont")], "Did you mean 'node_count'"),
        (
            [IMAGE, BUCKET, JOB, INFRA.replace('"gpu_count": 8', '"gpu_count": 4')],
            "gpu_count: is 4, but each a3-highgpu-8g has 8",
        ),
        ([IMAGE, BUCKET, JOB, INFRA, "extra"], "Got 6 arguments"),
        ([IMAGE, BUCKET, JOB, INFRA, "--strict"], "--strict stopped"),
    ],
    ids=["malformed", "unknown-key", "gpu-count", "arguments", "strict"],
)
def test_bad_input_gets_one_message_and_creates_nothing(cloud, arguments, words):
    google = cloud()
    done = google.run(PROJECT, *arguments, "--json").expect(2)
    assert words in done.err and done.err.count("Error:") == 1
    assert done.json["attempts"] == [] and google.inside.log == []


def test_missing_credentials_show_the_docker_flags(tmp_path):
    done = launcher(
        PROJECT, IMAGE, BUCKET, JOB, INFRA, env={"HOME": str(tmp_path), "CLOUDSDK_CONFIG": str(tmp_path)}
    ).expect(4)
    assert "docker run" in done.err and "-e GOOGLE_APPLICATION_CREDENTIALS=" in done.err and "-v " in done.err


def test_simulate_rehearses_a_fallback_without_running_the_image():
    done = launcher(
        "--simulate",
        PROJECT,
        "example.com/real:1",
        BUCKET,
        {"command": "exit 9"},
        {"name_prefix": "x", "zone": A} | SMALL,
    ).expect(0)
    assert "SIMULATED" in done.err and f"{C} on-demand: won" in done.err
    assert "[1] simulated: example.com/real:1 was not run" in done.out


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["status"], 2, "Missing argument"),
        (["stauts", "x", "--bucket", "b"], 2, "Did you mean 'status'"),
        (["exec", "x", "ls", "-d"], 2, "Put -- before"),
        (["status", "nope"], 2, "no cluster named nope"),
        (["down", "nope"], 0, "check the bucket and its prefix"),
        (["gc", "--prune-logs", "30"], 2, "30d for days"),
        (["up", PROJECT, BUCKET, {"name_prefix": "x", "zone": A, "nodes": 2}], 2, "Did you mean 'node_count'"),
        (["plan", PROJECT, BUCKET, {"name_prefix": "x", "zone": "us-centrl1-a"} | SMALL], 4, f"Did you mean '{A}'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_gets_a_hint_and_one_json_value(cloud, arguments, code, words):
    done = cloud().run("--json", *arguments).expect(code)
    assert words in done.err and done.json["exit_code"] == code
