"""How fast the command line answers: --help, a spec past its limits, and a warm plan."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig import LAUNCHER, NO_GOOGLE, Meter, print_table


def _row(name: str, command: list[str], code: int, runs: int, cwd: str) -> list[str]:
    seconds, megabytes = [], 0.0
    env = os.environ | NO_GOOGLE | {"LAUNCHER_CHECKOV": str(Path(".tools/checkov/bin/checkov").absolute())}
    for _ in range(runs + 1):  # the first warms the caches
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=cwd, env=env)
        meter = Meter(process.pid)
        if process.wait() != code:
            raise SystemExit(f"{name} ended with code {process.returncode}")
        seconds.append(time.perf_counter() - began)
        megabytes = max(megabytes, meter.megabytes)
    return [name, f"{statistics.median(seconds[1:]):.3f} s", f"{megabytes:.0f} MB"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "huge.json").write_text('{"a": "' + "x" * 10**8 + '"}')
        Path(folder, "deep.json").write_text('{"a":' * 100_000 + "1" + "}" * 100_000)
        shutil.copytree("environments", Path(folder, "environments"))
        rows = [
            _row('`python -c "import click"`', [sys.executable, "-c", "import click"], 0, 20, folder),
            _row("`launcher --help`", [str(Path(sys.executable).with_name("launcher")), "--help"], 0, 20, folder),
            _row("Refusing a spec of 100 MB", [*LAUNCHER, "up", "p", "bucket", "@huge.json"], 2, 5, folder),
            _row("Refusing one nested 100,000 deep", [*LAUNCHER, "up", "p", "bucket", "@deep.json"], 2, 5, folder),
            _row("`launcher env plan dev`, checkov included", [*LAUNCHER, "env", "plan", "dev"], 0, 3, folder),
        ]
    print_table(["Command", "Median", "Its own memory"], rows)
