"""PyTorch DDP with checkpoint and resume. Run it with a bare `torchrun train.py`: the launcher supplies the rest."""

import hashlib
import io
import json
import os
import time
import urllib.error
import urllib.parse
import urllib.request

import torch
import torch.distributed as distributed
from torch import nn


def storage(url: str, content: bytes | None = None) -> bytes | None:
    """Read or write one gs:// object as the node's service account. A real job might use gcsfs instead."""
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    ask = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    token = json.load(direct.open(urllib.request.Request(ask, headers={"Metadata-Flavor": "Google"})))["access_token"]
    bucket, _, name = url.removeprefix("gs://").partition("/")
    root, name = os.environ.get("STORAGE_EMULATOR_HOST", "https://storage.googleapis.com"), urllib.parse.quote(name, "")
    read, write = (
        f"/storage/v1/b/{bucket}/o/{name}?alt=media",
        f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={name}",
    )
    request = urllib.request.Request(
        root + (read if content is None else write), content, {"Authorization": f"Bearer {token}"}
    )
    try:
        return direct.open(request).read()
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise
        return None


def main() -> None:
    with open(os.environ["LAUNCHER_JOB_FILE"]) as file:
        job = json.load(file)
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    distributed.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
    rank = distributed.get_rank()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    # The same path after a restart, in whichever zone.
    checkpoint, first_step = os.environ["LAUNCHER_OUTPUT"] + "/checkpoint.pt", 1
    if saved := storage(checkpoint):
        state = torch.load(io.BytesIO(saved), map_location=device)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        first_step = state["step"] + 1
        print(f"resumed from step {state['step']}")

    parallel = nn.parallel.DistributedDataParallel(model)
    for step in range(first_step, job["steps"] + 1):
        # Data depends on the step alone, so a resumed run sees what an undisturbed one would.
        inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(step * 10_000 + rank)).to(device)
        loss = nn.functional.mse_loss(parallel(inputs), inputs.sum(1, keepdim=True).sin() + inputs[:, :1] * 2)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step == 1 or step % job["checkpoint_every"] == 0:
            if rank == 0:
                buffer = io.BytesIO()
                torch.save({"step": step, "model": model.state_dict(), "optimiser": optimiser.state_dict()}, buffer)
                storage(checkpoint, buffer.getvalue())
            print(f"step {step} loss {loss.item():.4f}")
        time.sleep(job.get("pause", 0))

    weights = json.dumps([parameter.tolist() for parameter in model.parameters()])
    print(f"weights {hashlib.sha256(weights.encode()).hexdigest()[:16]}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
