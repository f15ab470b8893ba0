"""What a host and an image really have. The launcher judges it."""

from __future__ import annotations

import json
import shutil
from typing import Sequence

from .machine import ROOT, STATE, Json, run

_MARK = "launcher-probe:"
# Runs inside the user's image, under whichever Python 3 it has.
TORCH_PROBE = """
import json
facts = {}
try:
    import torch
except ImportError:
    torch = None
if torch:
    def ask(question):
        try:
            return question()
        except Exception:
            return None
    nccl = ask(lambda: torch.cuda.nccl.version())
    facts = {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "cudnn": ask(lambda: torch.backends.cudnn.version()),
        "nccl": ".".join(map(str, nccl)) if isinstance(nccl, tuple) else None,
        "available": bool(ask(torch.cuda.is_available)),
        "devices": ask(torch.cuda.device_count),
        "architectures": ask(lambda: torch._C._cuda_getArchFlags().split()),
    }
    if facts["available"]:
        try:
            (torch.ones(8, device="cuda") * 2).sum().item()
        except Exception as error:
            facts["kernel_error"] = str(error)[:300]
print("launcher-probe:" + json.dumps(facts))
"""


def query_gpus(kind: str, fields: Sequence[str]) -> tuple[list[list[str]], str]:
    """nvidia-smi's rows, or why there are none."""
    on_cos = ROOT / "var/lib/nvidia/bin/nvidia-smi"
    program = str(on_cos) if on_cos.exists() else shutil.which("nvidia-smi")
    if program is None:
        return [], "nvidia-smi is not installed"
    code, output = run([program, f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits"])
    rows = [[cell.strip() for cell in line.split(",")] for line in output.splitlines()]
    return [row for row in rows if len(row) == len(fields) and not code], output[-300:] if code else ""


def tpu_devices() -> list[str]:
    return sorted(str(path) for pattern in ("accel[0-9]*", "vfio/[0-9]*") for path in (ROOT / "dev").glob(pattern))


def host_facts() -> Json:
    fields = ["name", "driver_version", "compute_cap", "ecc.errors.uncorrected.volatile.total"]
    rows, error = query_gpus("gpu", fields)
    nics = [nic for nic in sorted((ROOT / "sys/class/net").glob("*")) if (nic / "device").exists()]
    return {
        "gpus": [dict(zip(("name", "driver", "capability", "ecc_errors"), row)) for row in rows],
        "gpu_error": error,
        "nics": {nic.name: int((nic / "mtu").read_text()) for nic in nics},
        "rxdm_ready": (STATE / "rxdm.ready").exists(),
        "tpu_devices": len(tpu_devices()),
    }


def torch_facts(command: Sequence[str]) -> Json:
    """Empty when there is no Python or no PyTorch to ask."""
    _, output = run(command, 300)
    reports = [line[len(_MARK) :] for line in output.splitlines() if line.startswith(_MARK)]
    return dict(json.loads(reports[-1])) if reports else {}
