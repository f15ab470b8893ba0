"""Gets the node ready for a job: pulls the image while the machine boots, then gathers facts on both."""

from __future__ import annotations

import time

from . import containers
from .facts import TORCH_PROBE, host_facts, torch_facts
from .google import Google
from .machine import Failure, Json, lines_of


def await_boot() -> None:
    while not lines_of("boot.status"):
        time.sleep(0.1)
    if lines_of("boot.status") != ["ok"]:
        raise Failure("\n".join([f"the boot script {lines_of('boot.status')[0]}", *lines_of("boot.log")[-10:]]))


def check(image: str | None, google: Google, pulls: bool = True) -> Json:
    if image and pulls:
        # A TPU host may still be installing Docker.
        while containers.docker("info")[0] and not lines_of("boot.status"):
            time.sleep(1)
        if lines_of("boot.status") in ([], ["ok"]):
            containers.pull(image, google)
    await_boot()
    containers.SHARED_FOLDER.mkdir(parents=True, exist_ok=True)
    facts = {"host": host_facts()}
    if image and facts["host"]["gpus"]:
        facts["torch"] = torch_facts(
            containers.run_command("launcher-probe", image, ["python3", "-c", TORCH_PROBE], {})
        )
    return facts
