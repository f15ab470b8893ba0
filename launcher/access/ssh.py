"""`ssh`: a shell, a command or a notebook on one node."""

import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence

from launcher.access.cluster import chosen_nodes, require_up
from launcher.access.ssh_config import config_for
from launcher.errors import BadInput, Blocked, JobFailed
from launcher.flow.context import Context
from launcher.job import errands
from launcher.store.record import Node, Record


def ssh(
    context: Context, rank: int, command: Sequence[str], notebook_port: int | None, image: str | None, stdout: int
) -> int:
    """Returns ssh's exit code."""
    for program, maker in (("ssh", "OpenSSH's client"), ("gcloud", "the Google Cloud CLI, which opens the IAP tunnel")):
        if shutil.which(program) is None:
            raise Blocked(f"{program} is not on PATH. Install {maker}; or use `launcher exec`, which needs neither.")
    record = require_up(context)
    nodes = chosen_nodes(record, rank)
    config, (host,) = config_for(context, record, nodes)
    # One argument is a line for the remote shell; several are a program and its arguments.
    options, remote = [], list(command) if len(command) < 2 else [shlex.join(command)]
    if notebook_port:
        options = [
            "-tt",
            "-o",
            "ExitOnForwardFailure=yes",
            "-L",
            f"127.0.0.1:{notebook_port}:127.0.0.1:{notebook_port}",
        ]
        remote = [shlex.join(_jupyter(context, record, nodes[0], notebook_port, image))]
        context.progress.note("Open the http://127.0.0.1 link that Jupyter prints. Ctrl-C ends it.")
    context.progress.phase("")
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as file:
        file.write(config)
        file.flush()
        environment = context.google.session.child_environment()
        return subprocess.run(
            ["ssh", "-F", file.name, *options, "--", host.name, *remote], env=environment, stdout=stdout, check=False
        ).returncode


def _jupyter(context: Context, record: Record, node: Node, port: int, image: str | None) -> list[str]:
    image = image or (None if record.request.hardware.tpu else record.request.image)
    if image is None and record.request.hardware.tpu is None:
        raise BadInput("These nodes run containers only. Name the one for the notebook: --image IMAGE.")
    context.progress.phase("Getting Jupyter ready on the node")
    (reply,) = errands.ask(context.channel(record), [node], "notebook", 3600, port=port, image=image)
    if "error" in reply:
        raise JobFailed(f"Could not get Jupyter ready: {reply['error']}")
    return list(reply["command"])
