"""Drives SkyPilot's own provisioner, zone by zone, as its backend does. Runs in SkyPilot's environment."""

import logging
import os
import sys
from typing import Any

import google.oauth2.credentials
import googleapiclient.discovery
import sky.adaptors.gcp
from sky.provision import common, gcp
from sky.provision.gcp import config as gcp_config

CLUSTER = "bench"


def build(service: str, version: str, *_: Any, **__: Any) -> Any:
    """The one change: its clients call the simulator."""
    endpoint = os.environ["LAUNCHER_ENDPOINT"] + ("/compute/v1/" if service == "compute" else "/")
    credentials = google.oauth2.credentials.Credentials(os.environ["LAUNCHER_TOKEN"])
    return googleapiclient.discovery.build(
        service, version, credentials=credentials, client_options={"api_endpoint": endpoint}
    )


def configuration(machine_type: str, zone: str) -> Any:
    provider = {
        "project_id": "bench",
        "region": zone.rpartition("-")[0],
        "availability_zone": zone,
        "use_internal_ips": False,
    }
    direct = {"enable_gpu_direct": True, "enable_gvnic": True} if machine_type.startswith("a3") else {}
    disk = {
        "diskSizeGb": 200,
        "sourceImage": "projects/cos-cloud/global/images/family/cos-125-lts",
        "diskType": f"zones/{zone}/diskTypes/pd-balanced",
    }
    node = {
        "machineType": machine_type,
        "labels": {},
        "disks": [{"boot": True, "autoDelete": True, "type": "PERSISTENT", "initializeParams": disk}],
        "metadata": {"items": []},
        "scheduling": {"onHostMaintenance": "TERMINATE"},
    }
    return common.ProvisionConfig(provider | direct, {}, {}, node, 2, {}, True, None)


def main() -> None:
    machine_type, *zones = sys.argv[1:]
    sky.adaptors.gcp.build = build
    logging.disable(logging.CRITICAL)
    # A project that has run SkyPilot before: its service account has its roles.
    first = configuration(machine_type, zones[0])
    projects, iam, _, _ = gcp_config.construct_clients_from_provider_config(first.provider_config)
    gcp_config._configure_iam_role(first, projects, iam)
    print("ready", flush=True)
    for zone in zones:
        config, region = configuration(machine_type, zone), zone.rpartition("-")[0]
        try:
            gcp.run_instances(region, CLUSTER, CLUSTER, gcp.bootstrap_instances(region, CLUSTER, config))
        except common.ProvisionerError as error:
            if "ZONE_RESOURCE_POOL_EXHAUSTED" not in str(error.errors):
                raise SystemExit(f"not the stockout that the scenario has: {error.errors}") from None
            gcp.terminate_instances(CLUSTER, config.provider_config)
            gcp.cleanup_custom_multi_network(CLUSTER, config.provider_config, failover=True)
        else:
            return
    raise SystemExit("SkyPilot found no capacity")


if __name__ == "__main__":
    main()
