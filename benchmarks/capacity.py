"""Time to capacity beside SkyPilot: two VMs, three zones out of stock, room in a fourth, at the simulator's speed 1."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.rig import ZONES, environment, launcher, print_table, simulator, succeed
from launcher.simulator.scenario import Seconds
from launcher.simulator.server import Simulator

MACHINES: dict[str, dict[str, Any]] = {
    "A3 High, TCPX": {"machine_type": "a3-highgpu-8g"},
    "One NIC, on `default`": {"machine_type": "g2-standard-4", "network": "default"},
}
REFUSALS = (5, 15, 60)
SPEED = float(os.environ.get("BENCH_SPEED", 1))  # only for trying the benchmark itself
# The runs mostly wait, so they overlap; but each has the processor to itself while it starts.
_STARTING, _START_SECONDS = threading.Lock(), 8


def _cloud(refusal: int) -> Simulator:
    return simulator(speed=SPEED, seconds={"refusal": refusal}, zones={ZONES[-1]: {"capacity": 2}})


def _timed(cloud: Simulator, start: Callable[[], "subprocess.Popen[bytes]"]) -> float:
    """Until the simulator has both VMs RUNNING: the same clock for both tools."""
    with _STARTING:
        process = start()
        began, running_at = time.time(), list[float]()

        def watch() -> None:
            while sum(vm.status == "RUNNING" for vm in list(cloud.cloud.world.fleet.vms.values())) < 2:
                time.sleep(0.05)
            running_at.append(time.time())

        threading.Thread(target=watch, daemon=True).start()
        time.sleep(_START_SECONDS / SPEED)
    succeed(process)
    time.sleep(0.1)
    return running_at[0] - began


def ours(machine: dict[str, Any], refusal: int, race: int) -> tuple[float, float | None]:
    """The first launch, and for one in turn, the same again with its history."""
    infra = {"name_prefix": "bench", "zones": ZONES, "node_count": 2, "race": race} | machine
    with _cloud(refusal) as cloud:
        first = _timed(cloud, lambda: launcher(cloud, "up", "bench", "gs://bench", infra))
        if race > 1:
            return first, None
        succeed(launcher(cloud, "down", "bench", "--bucket", "gs://bench"))
        return first, _timed(cloud, lambda: launcher(cloud, "up", "bench", "gs://bench", infra))


def skypilot(machine: dict[str, Any], refusal: int) -> float:
    with _cloud(refusal) as cloud, tempfile.TemporaryDirectory() as home:

        def start() -> "subprocess.Popen[bytes]":
            command = [
                ".tools/skypilot/bin/python",
                "-P",
                str(Path(__file__).with_name("skypilot_driver.py")),
                machine["machine_type"],
                *ZONES,
            ]
            env = environment(cloud) | {"HOME": home, "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
            process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE)
            assert process.stdout
            process.stdout.readline()  # its imports, and the project's set-up, are free
            return process

        return _timed(cloud, start)


def main() -> None:
    seconds = Seconds()
    told = seconds.network + seconds.subnet + seconds.template + seconds.group + seconds.resize + seconds.boot
    cases = [(name, refusal) for name in MACHINES for refusal in REFUSALS]
    with ThreadPoolExecutor(len(cases) * 3) as pool:
        peers = [pool.submit(skypilot, MACHINES[name], refusal) for name, refusal in cases]
        runs = [[pool.submit(ours, MACHINES[name], refusal, race) for race in (1, 4)] for name, refusal in cases]
        rows = []
        for (name, refusal), peer, (in_turn, racing) in zip(cases, peers, runs, strict=True):
            times = (in_turn.result()[0], racing.result()[0], in_turn.result()[1] or 0)
            rows.append(
                [
                    name,
                    f"{refusal} s",
                    f"{peer.result():.0f} s",
                    *(f"{t:.1f} s, {peer.result() / t:.2f}x" for t in times),
                ]
            )
    print_table(["Machines", "Refusal", "SkyPilot", "In turn", "`race: 4`", "Again, with history"], rows)
    print(f"A launcher told the right zone needs {told:.0f} s for A3 High.")
