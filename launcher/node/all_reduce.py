"""Measures all-reduce bus bandwidth. Runs under torchrun, inside the user's image."""

import json
import os
import time


def main() -> None:
    import torch
    import torch.distributed as distributed

    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    size = 2**30 if on_gpu else 2**22  # a fabric shows its speed only from about a gigabyte
    tensor, ranks, rounds = torch.zeros(size // 4, device=device), distributed.get_world_size(), 10
    for count in (2, rounds):  # the first pass warms up
        started = time.perf_counter()
        for _ in range(count):
            distributed.all_reduce(tensor)
        tensor[0].item()
    bus = size * rounds / (time.perf_counter() - started) * 2 * (ranks - 1) / ranks / 1e9
    if distributed.get_rank() == 0:
        print(
            "launcher-all-reduce:" + json.dumps({"backend": distributed.get_backend(), "ranks": ranks, "bus_gb_s": bus})
        )
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
