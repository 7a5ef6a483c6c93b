"""Times SPyRiT for `spcam bench --peer`, under a Python that has spyrit 3.1.1 and needs no spcam.

Each line of standard input is a JSON request, and the answer is one line: the time of each call in ms.
"""

import json
import sys
import time
from functools import cache

import torch
from spyrit.core.meas import HadamSplit2d
from spyrit.core.nnet import ConvNet
from spyrit.core.prep import UnsplitRescaleEstim
from spyrit.core.recon import DCNet

SIZE = 64
CPU_BATCH_SIZE = 4  # wavelengths of a cube per call: the fastest on one core
GPU_BATCH_SIZE = 512


@cache
def build_network(patterns: int, device: str) -> DCNet:
    changes = torch.arange(1.0, SIZE + 1)
    variance = 1 / torch.outer(changes, changes)  # its values have no effect on the time
    operator = HadamSplit2d(SIZE, patterns, order=variance, device=device)
    rescale = UnsplitRescaleEstim(operator, use_fast_pinv=True)
    covariance = torch.diag(variance.flatten()).to(device)
    return DCNet(operator, rescale, covariance, ConvNet(), device=device).to(device).eval()


def time_calls(patterns: int, calls: int, wavelengths: int, pause_s: float, device: str) -> list[float]:
    network = build_network(patterns, device)
    times_ms = []
    for _ in range(calls):
        scenes = torch.rand(wavelengths, 1, SIZE, SIZE, device=device)
        counts = torch.poisson(network.acquire(50 * scenes)).cpu()
        if pause_s:
            time.sleep(pause_s)
        start = time.perf_counter()
        for batch in counts.split(CPU_BATCH_SIZE if device == "cpu" else GPU_BATCH_SIZE):
            network.reconstruct(batch.to(device)).cpu().numpy()
        times_ms.append(1e3 * (time.perf_counter() - start))
    return times_ms


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for line in sys.stdin:
        print(json.dumps(time_calls(**json.loads(line))), flush=True)
