"""Two ranks of PyTorch's DistributedDataParallel on gloo, where rank 1 reads its data slowly.

    longpole run -o ddp.rpdb -- python examples/ddp.py traces
    longpole breakdown traces            # from torch.profiler alone
    longpole path ddp.rpdb traces        # the two together

The argument is a folder for torch.profiler's traces. Needs torch; its CPU build will do.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import distributed, multiprocessing, nn, profiler

RANKS = 2


def load_batch(rank):
    with profiler.record_function("load_batch"):
        time.sleep(0.15 if rank == 1 else 0.005)
        return torch.randn(32, 256)


def train(rank, meeting_place, traces):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=RANKS)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 1))
    )
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    with profiler.profile() as profile:
        for _ in range(40):
            with profiler.record_function("step"):
                model(load_batch(rank)).square().mean().backward()
                optimiser.step()
                optimiser.zero_grad()
    profile.export_chrome_trace(str(traces / f"rank{rank}.json"))
    distributed.destroy_process_group()


if __name__ == "__main__":
    traces = Path(sys.argv[1] if sys.argv[1:] else "traces")
    traces.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        arguments = Path(folder, "meeting"), traces
        multiprocessing.start_processes(train, arguments, RANKS, start_method="fork")
