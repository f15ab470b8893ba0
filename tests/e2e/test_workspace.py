"""What a job finds around it on a node: its working folder, what `setup` installed, buckets, and its output folder."""

import contextlib
import json
import sys
import time

import pytest

from tests.harness import BUCKET, NAME, PROJECT, SMALL, A, B, eventually, room
from tests.outputs import stored
from tests.workdirs import write

pytestmark = pytest.mark.slow
PLAIN = {"machine_type": "e2-standard-2", "network": "default"}
TWO = PLAIN | {"node_count": 2}
SECRET = "hunter2's $secret"


def launch_file(folder, job, infra):
    """Its output folder falls back to a copy."""
    launch = {"project": PROJECT, "image": "local", "job": job, "infra": {"name_prefix": NAME, "zone": A} | infra}
    return write(folder, {"task.json": json.dumps(launch)}) / "task.json"


def docker_calls(google, *words):
    calls = google.inside.guests.recorded_calls(google.vms[0].name)
    return [call for call in calls if call[0] == "docker" and set(words) <= set(call)]


def is_anywhere(google, text):
    """On a VM's disk or console, among its programs' arguments, in its metadata, or in the bucket."""
    files = [path for path in google.inside.world.folder.rglob("*") if path.is_file() and path.name != "settings.json"]
    for path in files:
        with contextlib.suppress(FileNotFoundError):  # the nodes are at work
            if text.encode() in path.read_bytes():
                return True
    return text in json.dumps([vm.metadata for vm in google.vms])


def test_the_edit_loop_on_kept_machines(cloud, tmp_path):
    google = cloud(zones=room(A), secrets={"token": SECRET})
    google.put("data/labels.csv", b"cat\n")
    run = """#!/bin/sh
        echo "code 1, $(cat installed), $(cat "$LAUNCHER_MOUNT_DATA/labels.csv"), $(ls "$LAUNCHER_OUTPUT_DIR" | grep -c done)"
        touch "$LAUNCHER_MOUNT_DATA/new" 2>/dev/null || echo read-only
        echo "$NODE_RANK" >"$LAUNCHER_OUTPUT_DIR/rank-$NODE_RANK"
    """  # noqa: E501
    code = write(tmp_path / "code", {"run.sh": run, "requirements.txt": "a", "old.py": ""})
    (code / "run.sh").chmod(0o755)
    # Node 1 is slow, so node 0 sees both marks only if it waits.
    setup = 'sleep $NODE_RANK$NODE_RANK""e-1; echo "got $TOKEN"; cat requirements.txt >installed'
    setup += '; touch "$LAUNCHER_OUTPUT_DIR/done-$NODE_RANK"'
    options = ["--keep", "--workdir", code, "--setup", setup, "--output-dir", "--mount", f"/data={BUCKET}/data"]

    def launch(*more, command="./run.sh"):
        return google.job({"command": command, "secrets": {"TOKEN": "token"}}, SMALL, *options, *more)

    first = launch().expect(0)
    assert "[1 setup] got [secret]" in first.err and "setup is skipped" not in first.err
    assert all(f"[{rank}] code 1, a, cat, 2\n[{rank}] read-only" in first.err for rank in (0, 1)), first.err
    assert stored(google) == {"done-0": b"", "done-1": b"", "rank-0": b"0\n", "rank-1": b"1\n"}
    assert stored(google, "data/") == {"labels.csv": b"cat\n"} and not is_anywhere(google, "hunter2")
    assert sorted(path.name for path in code.iterdir()) == ["old.py", "requirements.txt", "run.sh"]
    assert (first.json["failed_in"], first.json["warnings"]) == (None, [])
    assert "[0 setup] got [secret]\n" in google.run("logs", NAME).expect(0).out
    tail = google.run("logs", NAME, "--tail", 3, "--node", 0).expect(0).out
    assert tail == "[0 setup] got [secret]\n[0] code 1, a, cat, 2\n[0] read-only\n"

    (code / "run.sh").write_text(run.replace("code 1", "code 2") + "ls; mkdir -p sub/$LAUNCHER_OUTPUT")
    (code / "old.py").unlink()
    google.put("data/labels.csv", b"dog\n")
    second = launch("--strict").expect(0)
    assert "Every node: setup is skipped" in second.err and "setup]" not in second.err
    assert "[1] code 2, a, dog, 2" in second.err and "old.py" not in second.err
    (warning,) = second.json["warnings"]
    assert warning.startswith("Every node: The job left a local folder named `gs:`") and warning in second.err
    assert len(docker_calls(google, "--name=launcher-probe")) == 1
    assert len(docker_calls(google, "--entrypoint=/gcsfuse", f"--only-dir=output/{NAME}")) == 1

    (code / "requirements.txt").write_text("b")
    waits = "cat installed; until [ -e stop ]; do sleep 0.1; done"
    third = google.start_job({"command": waits}, SMALL, *options).until("[0] b").until("[1] b")
    inside = google.run("exec", NAME, "--container", "--", 'cat installed "$LAUNCHER_MOUNT_DATA"/*; touch stop')
    assert "[1] bdog" in inside.expect(0).out
    assert "[0 setup] got" in third.wait().expect(0).err and third.wait().json["warnings"] == []

    # Only node 0 fails: a failure on node 1 could end the job before node 0 has begun it.
    lists = 'ls "$LAUNCHER_OUTPUT_DIR"; test $NODE_RANK = 1'
    fourth = launch("--setup-again", "--fresh-output", command=lists).expect(1)
    assert "[0 setup] got" in fourth.err and "[0] done-1" in fourth.err and "] rank-0" not in fourth.err
    assert fourth.json["failed_in"] == "job" and "rank-0" in stored(google)


def test_setup_that_fails_is_restarted_cancelled_or_loses_a_node(cloud, tmp_path):
    google = cloud(zones=room(A, B), patience=0.2)
    job, runs = {"command": "echo the job"}, tmp_path / "runs"

    failed = google.job(job, TWO, "--keep", "--setup", "echo no such package\ntest $NODE_RANK = 0\ntrue").expect(1)
    message = failed.json["message"]
    assert message.startswith("Setup failed on node 1") and "code 1. Its last lines:\n  no such package" in message
    assert failed.json["failed_in"] == "setup" and [node["exit_code"] for node in failed.json["nodes"]] == [None] * 2
    assert "] the job" not in failed.err

    flaky = f"echo $NODE_RANK >>{runs}; test $NODE_RANK = 0 || {{ sleep 2; test $LAUNCHER_RESTART = 1; }}"
    again = google.job({"command": "test $LAUNCHER_RESTART = 2", "restarts": 2}, TWO, "--keep", "--setup", flaky)
    assert "Setup failed on node 1" in again.expect(0).err and sorted(runs.read_text().split()) == ["0", "1", "1"]

    # It exits 0 on SIGTERM, which must not pass for a setup that has finished.
    go = tmp_path / "go"
    slow = f"trap 'exit 0' TERM; echo installing; until [ -e {go} ]; do sleep 0.1; done"
    cancelled = google.start_job(job, TWO, "--keep", "--setup", slow).until("[1 setup] installing")
    google.run("cancel", NAME).expect(0)
    assert "cancelled" in cancelled.wait().expect(1).json["message"] and "] the job" not in cancelled.text

    moved = google.start_job(job, TWO, "--setup", slow).until("[0 setup] installing").until("[1 setup] installing")
    google.preempt(google.vms[1])
    moved.until("Searching again")
    go.touch()
    done = moved.wait().expect(0)
    assert done.json["zone"] == B and done.err.count("] the job") == 2
    google.assert_nothing_left()


def test_with_no_launcher_setup_leads_to_the_job_and_max_run_ends_one_that_hangs(cloud, tmp_path):
    google = cloud(zones=room(A), patience=0.2)
    go, command = tmp_path / "go", 'echo saved >"$LAUNCHER_OUTPUT_DIR/$NODE_RANK"'
    setup = f"echo installing; until [ -e {go} ]; do sleep 0.1; done"
    google.job({"command": command}, TWO, "--keep", "--detach", "--output-dir", "--setup", setup).expect(0)
    go.touch()
    eventually(lambda: stored(google) == {"0": b"saved\n", "1": b"saved\n"})
    google.run("attach", NAME).expect(0)

    google.job({"command": "true"}, TWO, "--detach", "--setup", "sleep 1000").expect(0)
    orders = json.loads(google.object(f"launcher/runs/{NAME}/control/orders.json"))
    now = google.inside.log[-1].at
    google.put(f"launcher/runs/{NAME}/control/orders.json", orders | {"expires_at": now + 12})
    eventually(lambda: not google.vms)
    assert "max_run is up. Setup had not finished" in google.run("attach", NAME).expect(1).err


SAVES = """
import os, signal, sys, time
os.chdir(os.environ["LAUNCHER_OUTPUT_DIR"])
found = sorted(os.listdir())
print("found", *found, flush=True)
def save(name):
    with open("draft", "w") as file:
        file.write(name)
    os.rename("draft", name)
if "on-notice" in found:
    os.remove("closed")
    os.symlink("last", "latest")
    sys.exit(save("last"))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(save("on-notice")))
if not found:
    left_open = open("open", "w")
    print("half", file=left_open, flush=True)
    save("closed")
time.sleep(1000)
"""


@pytest.mark.parametrize("failing", [[], ["gcsfuse"]], ids=["mounted", "copied"])
def test_closed_files_outlive_a_lost_host_and_a_preemption(cloud, tmp_path, failing):
    google = cloud(zones=room(A), node={"failing": failing}, patience=0.2)
    file = launch_file(tmp_path, {"command": [sys.executable, "-c", SAVES]}, PLAIN | {"provisioning": "spot"})
    running = google.start("run", file, "--json")
    eventually(lambda: "closed" in stored(google) or running.process.poll() is not None, 150)
    with google.inside.world.timeline.lock:
        google.inside.world.fleet.power_off(google.vms[0])
    running.until("[0] found closed\n")
    google.preempt(google.vms[-1])
    done = running.wait().expect(0)
    assert "[0] found closed on-notice\n" in done.err
    assert stored(google) == {"on-notice": b"on-notice", "last": b"last", "latest": b""}
    warned = [warning for warning in done.json["warnings"] if "LAUNCHER_OUTPUT_DIR is a local folder" in warning]
    assert len(warned) == len(failing) and all("as the scenario says" in warning for warning in warned)


def test_with_no_launcher_the_machines_stay_until_a_copied_output_has_arrived(cloud, tmp_path):
    google = cloud(zones=room(A), node={"failing": ["gcsfuse"]}, patience=0.05)
    outage = google.fault("storage.objects.insert", where="model.pt", times=10**6)
    command = 'test $NODE_RANK = 1 && touch "$LAUNCHER_OUTPUT_DIR/model.pt" && exec sleep 1000; sleep 2; exit 1'
    google.run("run", launch_file(tmp_path, {"command": command}, TWO), "--detach").expect(0)
    # Node 0 would release the cluster 3 s after its own end.
    eventually(lambda: any(b"still uploading" in log for log in stored(google, "launcher/runs/").values()))
    time.sleep(5)
    outage.times = 0
    eventually(lambda: not google.vms)
    assert stored(google) == {"model.pt": b""}


def test_what_cannot_be_mounted_pulled_or_uploaded_stops_the_job_with_the_reason(cloud, tmp_path):
    image, secrets = "registry.example.com:5000/acme/train:1", {"right": "hunter2\n", "wrong": "hunter3"}
    scenario = {"private_images": {image: "ann:hunter2"}, "images": {image: ["env"]}, "secrets": secrets}
    google = cloud(zones=room(A), node={"failing": ["gcsfuse"]}, patience=0.02, **scenario)
    google.put("data/labels.csv", b"cat\n")
    job = {"command": "echo the job"}

    def message(*options, **keys):
        done = google.job(job, PLAIN, "--keep", *options, **keys).expect(1)
        assert "] the job" not in done.err
        return done.json["message"]

    said = message("--mount", f"/data={BUCKET}/data")
    assert f"could not mount {BUCKET}/data at /data: gcsfuse ended. gcsfuse: failed, as the scenario says" in said
    assert f"could not mount {BUCKET}/output/{NAME}" in message("--output-dir")
    google.fault("storage.objects.insert", where="data/.launcher", status=403, reason="forbidden", message="No.")
    assert "403: No. The nodes' service account needs roles/storage.objectUser" in message(
        "--mount", f"/data={BUCKET}/data:rw"
    )

    assert "pull access denied" in message(image=image)
    assert "could not log in to registry.example.com:5000 as ann" in message(
        "--registry", "username=ann,secret=wrong", image=image
    )
    assert "[0] the job" in google.job(job, PLAIN, "--keep", "--registry", "username=ann,secret=right", image=image).err
    assert not is_anywhere(google, "hunter2") and not is_anywhere(google, "hunter3")

    google.fault("storage.objects.insert", where="model.pt", times=10**6, status=403, reason="forbidden", message="No.")
    saves = {"command": 'touch "$LAUNCHER_OUTPUT_DIR/model.pt"'}
    lost = google.run("run", launch_file(tmp_path, saves, PLAIN)).expect(1)
    assert f"It exited with code 0, but the node could not upload 'model.pt' to {BUCKET}/output/{NAME}: 403" in lost.err


def test_an_nccl_that_setup_installs_is_kept_from_a_tcpx_plugin_that_it_would_crash(cloud):
    google = cloud(zones=room(A))
    job, infra = {"command": "echo $LD_LIBRARY_PATH"}, {"machine_type": "a3-highgpu-8g", "gpudirect": True}
    assert "/tcpx/lib64" in google.job(job, infra, "--keep").expect(0).err.partition("[0] ")[2]
    settings = google.inside.guests.root(google.vms[0].name) / "settings.json"
    newer = settings.with_suffix(".new")
    newer.write_text(json.dumps(json.loads(settings.read_text()) | {"torch": {"version": "2.7.1", "nccl": "2.26.2"}}))
    said = google.job(job, infra, "--keep", "--setup", f"echo $LD_LIBRARY_PATH; mv {newer} {settings}").expect(0).err
    assert "/tcpx/lib64" in said.partition("[0 setup] ")[2].splitlines()[0]
    assert "NCCL is too new" in said and "[0] /usr/local/nvidia/lib64\n" in said
