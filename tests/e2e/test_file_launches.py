"""A launch file from the command line, from Python and in an environment."""

import json
import sys

import pytest

import launcher as api
from tests.e2e.test_gitops import Repository
from tests.harness import BUCKET, NAME, PROJECT, SMALL, A, room

pytestmark = pytest.mark.slow
INFRA = SMALL | {"name_prefix": NAME, "zone": A, "node_count": 1}
STAND_IN = [
    sys.executable,
    "-uc",
    "import os, time; print('got', os.environ['WORD']); time.sleep(int(os.environ['FOR']))",
]


def test_a_typo_costs_nothing_and_ends_no_job(cloud, tmp_path, monkeypatch):
    google = cloud(zones=room(A), images={"acme/train:1": STAND_IN}, missing_images=["acme/train:l"])
    task = tmp_path / "task.yaml"
    task.write_text(
        f"project: {PROJECT}\nimage: acme/train:1\nkeep: true\njob:\n  env: {{WORD: a, FOR: 0}}\n"
        f"infra: {json.dumps(INFRA)}"
    )
    typo = ("--image", "acme/train:l")
    assert "docker.io has no tag l of acme/train" in google.run("run", task, *typo).expect(2).err
    google.assert_nothing_made()

    assert "got b" in google.run(task, "--env", "WORD=b").expect(0).out
    looked_up = len(google.calls("manifests.head"))
    for name in ("LAUNCHER_ENDPOINT", "LAUNCHER_TOKEN", "LAUNCHER_BUCKET"):
        monkeypatch.setenv(name, google.env[name])
    running = api.launch(task, env={"FOR": 600}, detach=True)
    assert running.state == "running" and len(google.calls("manifests.head")) == looked_up

    other_machines = {"infra": INFRA | {"node_count": 2}, "image": typo[1]}
    for change in ({"image": typo[1]}, {"mounts": {"/data": "gs://sets/none"}}, other_machines):
        with pytest.raises(api.LauncherError) as caught:
            api.launch(task, replace=True, **change)
        assert caught.value.exit_code == 2
    google.run("plan", task, *typo).expect(2)
    still = api.status(NAME, bucket=BUCKET)
    assert (still.state, still.image, still.run_id) == ("running", "acme/train:1", running.run_id)
    api.down(NAME, bucket=BUCKET)
    google.assert_nothing_left()


def test_an_environment_runs_the_code_that_was_reviewed(cloud, tmp_path):
    google = cloud(zones=room(A), missing_images=["python:typo"])
    repository, said = Repository(tmp_path, google), tmp_path / "said"
    script = tmp_path / "src/train.sh"
    script.parent.mkdir()
    infra = {"name_prefix": NAME, "zones": [A], "machine_type": "g2-standard-4"}
    spec = {
        "image": "local",
        "workdir": "../../../src",
        "job": {"command": "sh train.sh"},
        "infra": infra,
        "keep": True,
    }
    for word in ("first", "second"):
        script.write_text(f"echo {word} | tee -a {said}; sleep 2")
        repository.commit("train", spec)
        if word == "second":
            assert "other specs or code" in repository.env("apply").expect(4).err
        repository.env("plan").expect(0)
        repository.git("commit", "--allow-empty", "-qm", "Merge")
        applied = repository.env("apply").expect(0)
        logged = [line for line in (applied.out + applied.err).splitlines() if line.startswith("[0")]
        assert f"[0] {word}" in logged and len(logged) == len(set(logged)), "it launches, then attaches"
        assert any(line.startswith("[0 boot]") for line in logged) == (word == "first")
    assert said.read_text().split() == ["first", "second"] and google.state["peak_billing"] == 1
    repository.commit("train", spec | {"image": "python:typo"})
    assert "has no tag typo" in repository.env("plan").expect(2).err
