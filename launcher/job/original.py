"""The files that images made for the original launcher read from the top of the bucket folder."""

import json

from launcher.cloud.bucket import Bucket
from launcher.store.record import Record


def write_original_files(bucket: Bucket, record: Record) -> None:
    """Before any container starts: they read these once, and never again."""
    request, hardware = record.request, record.request.hardware
    assert request.job and record.held
    cluster = {
        "name_prefix": request.infra.name_prefix,
        "zone": record.held.candidate.zone,  # the head looks its workers up here
        "node_count": hardware.nodes,
        "machine_type": hardware.name,
        "gpu_type": hardware.family.gpu_type if hardware.family else request.infra.gpu_type,
        "gpu_count": record.site.gpus,
    }
    bucket.delete("progress.txt")
    bucket.write("train_config.json", request.job.text)
    bucket.write("cluster.json", json.dumps(cluster))
    bucket.write("machines.txt", "".join(f"{node.name} {node.ip}\n" for node in record.nodes))
