"""Each GPU family through real Terraform, and its real boot script against recording stand-ins."""

import os

import pytest

from tests.harness import NAME, PROJECT, A, B, room, tool

TCPX = {
    "nics": ["GVNIC"] * 5,
    "steps": [
        "systemd-run",
        "iptables",
        "mdadm --create",
        "mkfs.ext4",
        "cos-extensions install gpu -- --version=R580",
        "remount,exec /var/lib/nvidia",
        "nvidia-smi -pm 1",
        "--name=rxdm",
        "docker logs rxdm",
        "install --install-nccl",
        "remount,exec /var/lib/tcpx",
        "--name=launcher-job",
    ],
    "options": [
        "--volume=/run/tcpx:/run/tcpx",
        "--volume=/var/lib/tcpx/lib64:/usr/local/tcpx/lib64",
        "--userns=host",
        "--env=NCCL_GPUDIRECTTCPX_SOCKET_IFNAME=eth1,eth2,eth3,eth4",
        "--env=NCCL_GPUDIRECTTCPX_TX_BINDINGS=eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177",
        "--env=LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/tcpx/lib64",
    ],
}
TCPXO = {
    "nics": ["GVNIC"] * 9,
    "steps": [
        "cos-extensions install gpu",
        "modprobe import-helper",
        "/dev/aperture_devices/0000:08:00.1",
        "tcpgpudmarxd-dev:v1.0.21 --num_hops=2",
        "v1.0.15 install --install-nccl",
        "remount,exec /var/lib/tcpxo",
        "--name=launcher-job",
    ],
    "options": [
        "--privileged",
        "--device=/dev/dmabuf_import_helper",
        "--volume=/dev/aperture_devices:/dev/aperture_devices",
        "--env=NCCL_FASTRAK_IFNAME=eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8",
        "--env=NCCL_NVLSTREE_MAX_CHUNKSIZE=131072",
    ],
}
RDMA = {
    "nics": ["GVNIC"] * 2 + ["MRDMA"] * 8,
    "steps": [
        "mdadm --create",
        "cos-extensions install gpu",
        "nccl-plugin-gib:v1.1.2 install --install-nccl",
        "remount,exec /var/lib/gib",
        "--name=launcher-job",
    ],
    "options": ["--volume=/var/lib/gib:/usr/local/gib", "--device=/dev/infiniband/uverbs7", "--env=NCCL_NET=gIB"],
    "absent": ["rxdm", "TCPX"],
}
PLAIN = {
    "nics": ["GVNIC"],
    "steps": ["iptables", "cos-extensions install gpu", "--name=launcher-job"],
    "options": [],
    "absent": ["NCCL_"],
}
FAMILIES = {
    "a2": ({"machine_type": "a2-ultragpu-8g"}, 8, "pd-balanced", "groupPlacementPolicy", PLAIN),
    "g2": ({"machine_type": "g2-standard-24"}, 2, "pd-balanced", None, PLAIN),
    "a3-high-1g": ({"machine_type": "a3-highgpu-1g", "provisioning": "spot"}, 1, "pd-balanced", None, PLAIN),
    "a3-high": ({"machine_type": "a3-highgpu-8g"}, 8, "pd-balanced", "groupPlacementPolicy", TCPX),
    "a3-high-off": (
        {"machine_type": "a3-highgpu-8g", "gpudirect": "off"},
        8,
        "pd-balanced",
        "groupPlacementPolicy",
        PLAIN,
    ),
    "a3-edge": ({"machine_type": "a3-edgegpu-8g"}, 8, "pd-balanced", "groupPlacementPolicy", TCPX),
    "a3-mega": ({"machine_type": "a3-megagpu-8g"}, 8, "pd-balanced", "groupPlacementPolicy", TCPXO),
    "a3-ultra": ({"machine_type": "a3-ultragpu-8g", "provisioning": "flex-start"}, 8, "hyperdisk-balanced", None, RDMA),
    "a4": (
        {"machine_type": "a4-highgpu-8g", "provisioning": "spot", "zones": ["us-east1-b", A]},
        8,
        "hyperdisk-balanced",
        "workloadPolicy",
        RDMA,
    ),
    "cpu": (
        {"machine_type": "e2-standard-2"},
        0,
        "pd-balanced",
        None,
        PLAIN | {"steps": ["--name=launcher-job"], "absent": ["nvidia"]},
    ),
}


@pytest.mark.parametrize(
    ("infra", "gpus", "disk", "policy", "recipe"),
    [
        pytest.param(*case, id=name, marks=[] if name in ("a3-high", "a3-mega", "a4") else pytest.mark.slow)
        for name, case in FAMILIES.items()
    ],
)
def test_a_family_boots_in_order_and_equips_the_container(cloud, infra, gpus, disk, policy, recipe):
    google = cloud(zones=room(A))
    done = google.job(
        {"command": "echo NCCL INFO Using network Socket"}, {"node_count": 2, "fallback": "none"} | infra, "--keep"
    ).expect(0)
    vm = google.vms[0]
    assert [nic["nicType"] for nic in vm.properties["networkInterfaces"]] == recipe["nics"]
    assert vm.properties["disks"][0]["initializeParams"]["diskType"] == disk
    assert {key for made in google.resources("resourcePolicies") for key in made if key.endswith("Policy")} == {
        policy
    } - {None}
    assert ("PLAIN SOCKETS" in done.err) == (len(recipe["nics"]) > 1)

    root = str(google.inside.guests.root(vm.name))
    calls = [[word.replace(root, "") for word in call] for call in google.inside.guests.recorded_calls(vm.name)]
    lines = [" ".join(call) for call in calls]
    places = [next(at for at, line in enumerate(lines) if step in line) for step in recipe["steps"]]
    assert places == sorted(places)
    assert not [line for line in lines for word in recipe.get("absent", []) if word in line]
    job = calls[places[-1]]
    assert set(recipe["options"]) | {
        "--network=host",
        "--ulimit=memlock=-1",
        "--volume=/var/lib/scratch:/scratch",
    } <= set(job)
    assert [word for word in job if word.startswith("--device=/dev/nvidia")][:gpus] == [
        f"--device=/dev/nvidia{n}" for n in range(gpus)
    ]
    google.run("down", NAME).expect(0)
    google.assert_nothing_left()


def test_a_shared_vpc_with_its_own_data_networks_is_used_and_never_changed(cloud):
    networks = [
        {
            "project": "host",
            "name": f"net{n}",
            "subnets": {"us-central1": f"10.{n}.0.0/20"},
            "mtu": 8244 if n < 4 else 1460,
        }
        for n in range(5)
    ]
    google = cloud(zones=room(B), networks=networks)
    network = {"project": "host", "name": "net0", "data_networks": ["net1", "net2", "net3", "net4"]}
    boot = {
        "os_image": "cos-cloud/cos-121-18867-90-38",
        "driver": "570.1",
        "rxdm_image": "r.example/rx:1",
        "plugin_image": "r.example/pl:1",
    }
    done = google.job(
        {"command": "true"}, {"machine_type": "a3-highgpu-8g", "network": network, "boot": boot}, "--keep"
    ).expect(0)
    (vm,) = google.vms
    assert [nic["subnetwork"].partition("/projects/")[2] for nic in vm.properties["networkInterfaces"]] == [
        f"host/regions/us-central1/subnetworks/net{n}" for n in range(5)
    ]
    assert (
        vm.properties["disks"][0]["initializeParams"]["sourceImage"].endswith("images/cos-121-18867-90-38")
        and vm.project == PROJECT
    )
    calls = google.inside.guests.recorded_calls(vm.name)
    assert ["cos-extensions", "install", "gpu", "--", "--version=570.1"] in calls and [
        "docker",
        "pull",
        "--quiet",
        "r.example/pl:1",
    ] in calls
    assert "The MTU of eth4 is under 8244" in done.json["warnings"][0]
    assert not [call for call in google.inside.log if call.is_write and "projects/host" in call.target]


@pytest.mark.slow
def test_doctor_and_top_look_at_a_cluster_that_is_up(cloud, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(tool("torch", "python3")) + os.pathsep + os.environ["PATH"])
    google = cloud(zones=room(A))
    google.up({"machine_type": "g2-standard-4", "node_count": 2, "network": "default"}).expect(0)
    findings = google.run("doctor", NAME, "--nccl", "--image", "local", "--json").expect(0).json["findings"]
    assert [finding["check"] for finding in findings] == ["gpus", "torch", "gpus", "torch", "all-reduce"]
    assert "GB/s of bus bandwidth over gloo, 2 ranks" in findings[-1]["message"]
    shown = google.run("top", NAME).expect(0).out
    assert shown.count("no workload") == 2 and "0%" not in shown and "- / 22 " in shown, "an L4's GiB"
