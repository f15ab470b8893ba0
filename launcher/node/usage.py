"""How busy each chip is: from Google's tpu-info on a TPU host, from nvidia-smi on any other."""

from __future__ import annotations

import json
import os

from .facts import query_gpus, tpu_devices
from .machine import Json, must
from .software import chip_holders, tool_python

_TPU_INFO = "tpu-info==0.14.2"
_CHIP_NAMES = {"v5litepod": "V5E", "tpu7x": "V7X"}
# libtpu serves these figures from inside the running job, so no job means no server.
_READ_TPU = """
import json, sys, grpc
from tpu_info import device, metrics
chip = device.TpuChip[sys.argv[1]]
read = metrics.get_chip_usage_new if chip is device.TpuChip.V7X else metrics.get_chip_usage
try:
    usage = [[u.memory_usage, u.total_memory, u.duty_cycle_pct] for u in read(chip, sys.argv[2])]
except grpc.RpcError as error:
    if error.code() != grpc.StatusCode.UNAVAILABLE:
        raise
    usage = []
info = chip.value
print(json.dumps({"name": str(chip), "per_chip": info.devices_per_chip, "gib": info.hbm_gib, "usage": usage}))
"""


def devices(tpu: Json | None) -> list[Json]:
    return _tpus(tpu) if tpu else _gpus()


def _row(device: int, chip: int, kind: str, pid: int | None, used: int | None, total: int, duty: float | None) -> Json:
    return {
        "device": device,
        "chip": chip,
        "type": kind,
        "pid": pid,
        "memory_used": used,
        "memory_total": total,
        "duty_cycle": duty,
    }


def _tpus(tpu: Json) -> list[Json]:
    chip_name = _CHIP_NAMES.get(tpu["generation"], tpu["generation"].upper())
    port = os.environ.get("TPU_RUNTIME_METRICS_PORTS", "8431").split(",")[0]
    output = must([tool_python("tpu_info", _TPU_INFO), "-c", _READ_TPU, chip_name, f"localhost:{port}"])
    info = json.loads(output.splitlines()[-1])
    paths, holders, rows = tpu_devices(), chip_holders(), []
    count = tpu["chips"] * info["per_chip"]
    for device in range(count):
        used, total, duty = info["usage"][device] if device < len(info["usage"]) else (None, info["gib"] * 2**30, None)
        pid = holders.get(paths[device * len(paths) // count]) if paths else None
        rows.append(_row(device, device // info["per_chip"], info["name"], pid, used, total, duty))
    return rows


def _gpus() -> list[Json]:
    gpus, _ = query_gpus("gpu", ["index", "uuid", "name", "memory.used", "memory.total", "utilization.gpu"])
    owners = {uuid: int(pid) for uuid, pid in query_gpus("compute-apps", ["gpu_uuid", "pid"])[0] if pid.isdigit()}
    rows = []
    for index, uuid, name, used, total, busy in gpus:
        has_work = busy.isdigit() and (uuid in owners or int(busy) > 0)
        memory = int(used) * 2**20 if has_work else None
        rows.append(
            _row(
                int(index),
                int(index),
                name,
                owners.get(uuid),
                memory,
                int(total) * 2**20,
                float(busy) if has_work else None,
            )
        )
    return rows
