"""JAX across the hosts of a slice, open to `launcher profile`."""

import json
import os
import time

import jax
import jax.numpy as jnp
from jax.experimental import multihost_utils

with open(os.environ["LAUNCHER_JOB_FILE"]) as file:
    job = json.load(file)

# On a TPU these arguments are optional; naming them lets the same file run on CPUs.
coordinator = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
jax.distributed.initialize(coordinator, int(os.environ["NNODES"]), int(os.environ["NODE_RANK"]))
jax.profiler.start_server(int(os.environ["LAUNCHER_PROFILER_PORT"]))

ranks = multihost_utils.process_allgather(jnp.array(jax.process_index()))
print(f"{jax.process_count()} hosts, {jax.device_count()} devices, ranks {sorted(ranks.tolist())}")

step = jax.jit(lambda x: jnp.tanh(x @ x.T))
matrix, deadline = jnp.ones((128, 128)), time.time() + job["seconds"]
while time.time() < deadline:
    matrix = step(matrix).block_until_ready()
    time.sleep(0.05)
multihost_utils.sync_global_devices("done")
