"""Backends with no graph of their own. They take any batch size."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch

from spcam.arrays import Array
from spcam.reconstruction.backends.base import Backend, Program
from spcam.reconstruction.backends.cuda_state import disable_tf32
from spcam.reconstruction.devices import CPU, torch_threads


class EagerBackend:
    """Plain torch, which is also the reference for the other backends."""

    name = "eager torch"

    def __init__(self, program: Program, device: torch.device = CPU, threads: int = 1) -> None:
        self.device, self._threads = device, threads
        self._module = program.module if device == CPU else copy.deepcopy(program.module).to(device)
        self._constants = [tensor.to(device) for tensor in program.constants]

    def run(self, *inputs: Array) -> Sequence[Array]:
        tensors = (torch.from_numpy(np.require(values, np.float32, ["C", "W"])) for values in inputs)
        with (
            torch.no_grad(),
            torch_threads(self._threads),
            nullcontext() if self.device == CPU else disable_tf32(),
        ):
            results = self._module(*(tensor.to(self.device) for tensor in tensors), *self._constants)
        return [result.cpu().numpy() for result in results]


class RowwiseBackend:
    """Passes a batch row by row to a backend for single frames, which on a CPU beats a batched call."""

    def __init__(self, row_backend: Backend) -> None:
        self._row_backend = row_backend
        self.name, self.device = row_backend.name, row_backend.device

    def run(self, *inputs: Array) -> Sequence[Array]:
        rows = zip(*(values[:, None] for values in inputs), strict=True)
        results = [self._row_backend.run(*row) for row in rows]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]
