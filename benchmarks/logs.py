"""How soon a line arrives, and what heavy output costs. Every byte is counted."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from benchmarks.rig import ZONES, Meter, launcher, print_table, simulator, succeed

GIGABYTE = 10**9
TICKS = "import time\nfor _ in range(20):\n    print(f'tick {time.time()}'); time.sleep(0.7)"
# Starting and removing 64 containers keeps two cores busy for seconds, which real nodes would each have to themselves.
IN_STEP = """import os, time
def meet(folder):
    os.makedirs(folder, exist_ok=True); open(f'{{folder}}/{{os.getpid()}}', 'w').close()
    while len(os.listdir(folder)) < {nodes}: time.sleep(0.5)
meet({folder!r} + '/began')
{ticks}
meet({folder!r} + '/ended'); time.sleep(5)
"""
FLOODS = {
    "1 GB of lines": (b"x" * 99 + b"\n", 4),
    "One line of 1 GB": (b"x" * 100, 0),
    "1 GB that is not UTF-8": (b"\xff\xfe\x00\x80" * 24 + b"\xc3(\xe2\n", 4),
}


def _output(code: str, nodes: int, meters: list[Meter]) -> Iterator[bytes]:
    with simulator(speed=100, zones={ZONES[0]: {"capacity": nodes}}) as cloud:
        infra = {
            "name_prefix": "logs",
            "zones": ZONES[:1],
            "machine_type": "e2-standard-2",
            "node_count": nodes,
            "network": "default",
        }
        process = launcher(
            cloud,
            "bench",
            "local",
            "gs://bench",
            {"command": [sys.executable, "-S", "-c", code]},
            infra,
            stdout=subprocess.PIPE,
        )
        meters.append(Meter(process.pid))
        folder = cloud.cloud.world.folder
        while (
            not (agent := next((file.read_text() for file in folder.glob("vms/*/service.pid")), ""))
            and process.poll() is None
        ):
            time.sleep(0.05)
        meters.append(Meter(int(agent)))
        assert process.stdout
        while data := process.stdout.read1(1 << 20):  # type: ignore[attr-defined]
            yield data
        succeed(process)


def _lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A read may end in the middle of a line."""
    rest = b""
    for block in blocks:
        *whole, rest = (rest + block).split(b"\n")
        yield from whole


def _delays(name: str, nodes: int, is_in_step: bool = False) -> list[str]:
    meters: list[Meter] = []
    with tempfile.TemporaryDirectory() as folder:
        code = IN_STEP.format(nodes=nodes, folder=folder, ticks=TICKS) if is_in_step else TICKS
        delays = sorted(
            time.time() - float(at)
            for line in _lines(_output(code, nodes, meters))
            for at in re.findall(rb"tick (\d+\.\d+)$", line)
        )
    timing = f"{delays[len(delays) // 2]:.1f} s median, {delays[-1]:.1f} s worst"
    return [name, f"{len(delays)} of {20 * nodes} lines", timing, *(f"{m.megabytes:.0f} MB" for m in meters)]


def main() -> None:
    rows = [
        _delays("2 nodes at once", 2),
        _delays("64 nodes at once", 64),
        _delays("64 nodes, while none starts or ends", 64, is_in_step=True),
    ]
    for name, (piece, prefix) in FLOODS.items():
        meters: list[Meter] = []
        code = f"import sys\nfor _ in range(1000): sys.stdout.buffer.write({piece!r} * 10_000)"
        received = sum(map(len, _output(code, 1, meters)))
        # Each line gains "[0] "; the one that never ends gains it once, and a newline.
        own = received - (prefix * GIGABYTE // len(piece) or 5)
        rows.append(
            [
                name,
                "every byte" if own == GIGABYTE else f"LOST {GIGABYTE - own} BYTES",
                "",
                *(f"{m.megabytes:.0f} MB" for m in meters),
            ]
        )
    print_table(["Output", "Arrived", "From print to terminal", "Launcher", "Agent"], rows)
