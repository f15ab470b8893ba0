"""Captures a trace from the JAX job on this host."""

from __future__ import annotations

import socket
import tempfile
from pathlib import Path
from typing import Sequence

from .google import Folder
from .machine import STATE, Failure, must
from .software import tool_python

_XPROF = "xprof==2.24.4"
_CAPTURE = """
import sys
from xprof.convert import _pywrap_profiler_plugin as profiler
options = {"host_tracer_level": 2, "device_tracer_level": 1, "python_tracer_level": 1}
profiler.trace(sys.argv[1], sys.argv[2], "", True, int(sys.argv[3]), 3, options)
"""


def capture(ports: Sequence[int], milliseconds: int, destination: Folder, node: str) -> list[str]:
    port = next(filter(_is_listening, ports), None)
    if port is None:
        raise Failure(
            "no profiler is listening. In the job, call"
            ' jax.profiler.start_server(int(os.environ["LAUNCHER_PROFILER_PORT"]))'
        )
    names = []
    with tempfile.TemporaryDirectory(dir=STATE) as folder:
        must(
            [tool_python("xprof", _XPROF), "-c", _CAPTURE, f"localhost:{port}", folder, str(milliseconds)],
            milliseconds / 1000 + 600,
        )
        for trace in Path(folder).rglob("*.xplane.pb"):
            # One run for all hosts, so that the viewer shows them side by side.
            names.append(f"plugins/profile/trace/{node}.xplane.pb")
            destination.write(names[-1], trace.read_bytes())
    if not names:
        raise Failure("the profiler returned no trace")
    return names


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
