import json
import os

import pytest

from launcher.access.versions import Image, Runtime, parse_version
from launcher.errors import BadInput
from launcher.job.doctor import Expected, judge, judge_all_reduce
from tests.harness import launcher, tool

HOPPER = ["sm_80", "sm_86", "sm_90"]


def facts(cuda="12.4", capability="9.0", driver="580.95.05", gpus=8, ecc="0", rxdm=True, nics=5, **torch):
    gpu = {"name": "GPU", "driver": driver, "capability": capability, "ecc_errors": ecc}
    host = {"gpus": [gpu] * gpus, "nics": {f"eth{n}": 8244 for n in range(nics)}, "rxdm_ready": rxdm, "tpu_devices": 0}
    return {
        "host": host,
        "torch": {"version": "2.x", "cuda": cuda, "nccl": "2.19.3", "available": True, "architectures": HOPPER} | torch,
    }


@pytest.mark.parametrize(
    ("found", "troubles", "words"),
    [
        (facts(cuda="11.8"), [], ""),
        (facts(ecc="[N/A]"), [], ""),
        (facts(cuda="11.7", architectures=["sm_80"]), [("fail", "cuda")], "11.8 or later"),
        (facts(cuda="12.6", capability="10.0"), [("fail", "cuda")], "12.8 or later"),
        (facts(cuda="12.8", capability="10.0"), [("fail", "kernels")], "sm_100"),
        (facts(cuda="12.8", capability="10.0", architectures=["compute_90"]), [("warn", "kernels")], "slowly"),
        (facts(capability="8.9"), [], ""),
        (facts(cuda="13.0", driver="535.183.01", available=False), [("fail", "driver")], "needs driver 580"),
        (facts(cuda="12.8", driver="535.183.01"), [("warn", "driver")], "570"),
        (facts(gpus=7), [("fail", "gpus")], "7 of 8"),
        (facts(ecc="3"), [("fail", "ecc")], "ECC"),
        (facts(version="2.5.1", nccl="2.21.5"), [("warn", "nccl")], "only with NCCL 2.19"),
        (facts(available=False), [("fail", "torch")], "is_available"),
        (facts(rxdm=False, nics=4), [("fail", "nics"), ("fail", "rxdm")], "4 of 5"),
    ],
)
def test_verdicts_on_a3_high(found, troubles, words):
    findings = [finding for finding in judge(found, Expected(8, "tcpx", 2)) if finding.level != "ok"]
    assert [(finding.level, finding.check) for finding in findings] == troubles
    assert words in " ".join(finding.message for finding in findings)


@pytest.mark.parametrize(
    ("network", "speed", "level"),
    [("GPUDirectTCPX_v7", 80, "ok"), ("GPUDirectTCPX_v7", 30, "warn"), ("Socket", 25, "fail")],
)
def test_an_all_reduce_is_held_to_its_family(network, speed, level):
    assert (
        judge_all_reduce({"network": network, "bus_gb_s": speed, "ranks": 16}, Expected(8, "tcpx", 2, 0, 76)).level
        == level
    )


def test_local_doctor_sees_the_real_cpu_only_torch_and_no_gpu(tmp_path):
    (tmp_path / "python3").symlink_to(tool("torch", "python3"))
    done = launcher(
        "doctor", "--local", "--json", env={"PATH": os.fspath(tmp_path), "NODE_ROOT": os.fspath(tmp_path)}
    ).expect(1)
    assert [(finding["level"], finding["check"]) for finding in json.loads(done.out)["findings"]] == [
        ("fail", "gpus"),
        ("fail", "torch"),
    ]
    assert "CPU-only build" in done.out


@pytest.mark.parametrize(
    ("written", "first"),
    [
        ("jax==0.10.2", "jax[tpu]==0.10.2"),
        ("torch_xla == 2.8.0", "torch_xla[tpu]==2.8.0"),
        ("pytorch-2.6", "torch_xla[tpu]==2.6.*"),
        ("tensorflow==2.19.0", "tensorflow-tpu==2.19.0"),
        ("tpu_driver_nightly", "jax"),
    ],
)
def test_version_names(written, first):
    assert parse_version(written).requirements[0].startswith(first)


def test_other_kinds_of_version():
    assert (parse_version("r.example/app:V1"), parse_version("v2-alpha-tpuv6e")) == (
        Image("r.example/app:V1"),
        Runtime("v2-alpha-tpuv6e"),
    )
    for retired in ("pytorch-1.13", "pytorch-nightly", "tpu_driver0.1-dev20210607", "2.8.0"):
        with pytest.raises(BadInput, match="no longer exists"):
            parse_version(retired)
