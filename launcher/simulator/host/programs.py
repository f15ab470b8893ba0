"""Stand-ins for the host's programs that must do something besides being recorded."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from launcher.simulator.host import containers
else:
    import containers

ROOT = Path(os.environ["NODE_ROOT"])
SETTINGS: dict[str, Any] = json.loads((ROOT / "settings.json").read_text())
GPUS = max(SETTINGS["gpus"] - SETTINGS["missing_gpus"], 0)
GPU_MIB = {
    "nvidia-l4": 23034,
    "nvidia-tesla-a100": 40960,
    "nvidia-a100-80gb": 81920,
    "nvidia-h100-80gb": 81559,
    "nvidia-h100-mega-80gb": 81559,
    "nvidia-h200-141gb": 143771,
    "nvidia-b200": 183359,
}


def install_stand_in(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "bin" / ".stand-in", path)


def cos_extensions(_: list[str]) -> int:
    install_stand_in(ROOT / "var/lib/nvidia/bin/nvidia-smi")
    for device in [*range(GPUS), "ctl", "-uvm"]:
        (ROOT / "dev").mkdir(exist_ok=True)
        (ROOT / f"dev/nvidia{device}").touch()
    return 0


def apt_get(args: list[str]) -> int:
    if "docker.io" in args:
        install_stand_in(ROOT / "bin/docker")
    return 0


def nvidia_smi(args: list[str]) -> int:
    for index in range(GPUS if args in ([], ["-L"]) else 0):
        print(f"GPU {index}: {SETTINGS['family']['gpu_type']} (simulated) (UUID: GPU-{index})")
    query = next((arg.partition("=")[2] for arg in args if arg.startswith("--query-gpu=")), None)
    for index in range(GPUS if query else 0):
        facts = {
            "index": index,
            "uuid": f"GPU-{index}",
            "name": f"{SETTINGS['family']['gpu_type']} (simulated)",
            "driver_version": SETTINGS["driver"],
            "compute_cap": SETTINGS["family"]["architecture"] / 10,
            "ecc.errors.uncorrected.volatile.total": SETTINGS["ecc_errors"],
            "memory.used": 0,
            "memory.total": GPU_MIB.get(SETTINGS["family"]["gpu_type"], 81559),  # a user's catalog may add one
            "utilization.gpu": 0,
        }
        print(", ".join(str(facts[name]) for name in str(query).split(",")))
    return 0


def systemd_run(args: list[str]) -> int:
    if (ROOT / "run/unit").exists():
        print("Failed to start transient service unit: it was already loaded or has a fragment file.", file=sys.stderr)
        return 1
    command = [arg for arg in args if not arg.startswith("--")]
    env = {name: value for name, value in os.environ.items() if name != "HOME"}  # a system service has none
    with open(ROOT / "serial", "ab") as console:
        service = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console, env=env)
    (ROOT / "run/unit").write_text("\n".join(args))
    (ROOT / "service.pid").write_text(str(service.pid))
    return 0


def poweroff(_: list[str]) -> int:
    os.kill(int((ROOT / "init.pid").read_text()), signal.SIGUSR1)
    return 0


PROGRAMS = {
    "apt-get": apt_get,
    "cos-extensions": cos_extensions,
    "docker": lambda args: containers.Docker(ROOT, SETTINGS).main(args),
    "nvidia-smi": nvidia_smi,
    "poweroff": poweroff,
    "systemd-run": systemd_run,
}

if __name__ == "__main__":
    sys.exit(PROGRAMS[sys.argv[1]](sys.argv[2:]))
