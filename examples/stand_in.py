"""Stands in, on the simulator, for an image that expects the original launcher: it reads the same files."""

import json
import os
import sys
import time
import urllib.parse
import urllib.request

script, data_dir, data, workspace = sys.argv[1:]
bucket, _, prefix = f"{data_dir}/".removeprefix("gs://").partition("/")
root = os.environ["STORAGE_EMULATOR_HOST"]


def read(name: str) -> str:
    return urllib.request.urlopen(f"{root}/{bucket}/{urllib.parse.quote(prefix + name)}").read().decode()


def report(progress: str) -> None:
    name = urllib.parse.quote(prefix + "progress.txt")
    urllib.request.urlopen(f"{root}/upload/storage/v1/b/{bucket}/o?uploadType=media&name={name}", progress.encode())


job, cluster = json.loads(read("train_config.json")), json.loads(read("cluster.json"))
print(f"{script} {data_dir} {data} {workspace}: {len(read('machines.txt').splitlines())} machines in {cluster['zone']}")
if os.environ["NODE_RANK"] == "0":
    report("started")
    print(f"training {job['nlayers']} layers")
    report(job.get("stand_in_outcome", "succeeded"))
time.sleep(3600)  # like the real image, it never exits by itself
