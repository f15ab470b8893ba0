"""The job's container on this node: what it is given, and how it is started and stopped."""

from __future__ import annotations

import time

from . import containers
from .containers import SHARED_FOLDER, Process
from .google import Google, Refused
from .machine import ROOT, Failure, Json, Machine, patience
from .spool import Spool

CONTAINER = "launcher-job"
# The original launcher's images mount the bucket themselves, and reach each other over their own sshd.
_ORIGINAL_OPTIONS = [
    "--uts=host",
    "--cap-add=SYS_ADMIN",
    "--device=/dev/fuse",
    "--security-opt=apparmor=unconfined",
    f"--volume={ROOT / 'etc/ssh'}:/etc/ssh",
    f"--volume={ROOT / 'var/tmp'}:/host/tmp",
]


def peer_variables(orders: Json, rank: int, port: int) -> dict[str, str]:
    """Where this node stands among the others. Also writes the hostfile."""
    slots = max(orders["gpus"], 1)
    SHARED_FOLDER.mkdir(parents=True, exist_ok=True)
    (SHARED_FOLDER / "hostfile").write_text("".join(f"{ip} slots={slots}\n" for ip in orders["ips"]))
    place = {"NODE_RANK": rank, "NNODES": len(orders["nodes"]), "MASTER_ADDR": orders["ips"][0], "MASTER_PORT": port}
    variables = {
        **place,
        **{f"PET_{name}": value for name, value in place.items()},
        "PET_NPROC_PER_NODE": slots,
        "GPUS_PER_NODE": orders["gpus"],
        "LAUNCHER_HOSTFILE": SHARED_FOLDER / "hostfile",
        "LAUNCHER_OUTPUT": orders["output"],
        "LAUNCHER_PROFILER_PORT": profiler_port(orders, rank),
    }
    if orders["tpu"]:
        variables.update(TPU_WORKER_ID=rank, TPU_WORKER_HOSTNAMES=",".join(orders["ips"]))
    return {name: str(value) for name, value in variables.items()}


def profiler_port(orders: Json, rank: int) -> int:
    return int(orders["port"]) + 200 + rank % 200


class Workload:
    def __init__(self, orders: Json, rank: int, restart: int, machine: Machine, google: Google, log: Spool) -> None:
        job = orders["job"]
        secrets = {variable: _secret(google, name, machine.project) for variable, name in job["secrets"].items()}
        # A new port for each restart, so that no node meets a peer's last try.
        env = peer_variables(orders, rank, orders["port"] + restart)
        (SHARED_FOLDER / "job.json").write_bytes(job["file"].encode())
        env.update(
            LAUNCHER_JOB_FILE=str(SHARED_FOLDER / "job.json"), LAUNCHER_RESTART=str(restart), PYTHONUNBUFFERED="1"
        )
        env.update(job["env"])
        # Named without a value, a variable is taken from the docker client's environment and shows in no argument.
        options = [f"--env={variable}" for variable in secrets] + (_ORIGINAL_OPTIONS if job["progress_file"] else [])
        containers.docker("rm", "--force", CONTAINER)
        command = containers.run_command(CONTAINER, orders["image"], job["command"], env, options)
        hidden = {variable: value.decode(errors="surrogateescape") for variable, value in secrets.items()}
        try:
            self.process = Process(command, log.write, hidden, list(secrets.values()))
        except (OSError, ValueError) as error:
            raise Failure(f"could not start the container: {error}") from error
        self._kill_at: float | None = None
        self._was_told = False

    def stop(self, grace: float = 20) -> None:
        """Call until the process has an exit code: SIGTERM first, and force after `grace`."""
        if self.process.exit_code is not None:
            return
        self._kill_at = self._kill_at or time.time() + max(patience(grace), 2)
        if time.time() > self._kill_at:
            containers.docker("rm", "--force", CONTAINER)
        elif not self._was_told:
            self._was_told = containers.docker("kill", "--signal=TERM", CONTAINER)[0] == 0


def _secret(google: Google, name: str, project: str) -> bytes:
    try:
        return google.secret(name, project)
    except Refused as refusal:
        if refusal.status >= 429:
            raise
        raise Failure(
            f"could not read the secret {name} ({refusal}). Check its name, and that the nodes' service account "
            "has roles/secretmanager.secretAccessor on it."
        ) from None
