"""Runs optimisation steps. On a GPU, launching a step's small kernels costs more than running them."""

from collections.abc import Callable, Hashable

import torch

from spcam.reconstruction.backends.cuda_state import capture_graph

type Case = tuple[Hashable, ...]  # the arguments that fix a step's tensor shapes


class GraphedSteps:
    """Runs `step(*case)` eagerly the first time that a case occurs, and from then on replays a CUDA graph.

    `step` must not read a value on the host, and must keep its results in tensors that exist already.
    """

    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._graphs: dict[Case, torch.cuda.CUDAGraph | None] = {}
        self._stream = torch.cuda.Stream(device)
        self._memory_pool = torch.cuda.graph_pool_handle()  # steps never overlap, so they share memory

    def __call__(self, *case: Hashable) -> None:
        caller_stream = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(caller_stream)
        with torch.cuda.stream(self._stream):
            if case not in self._graphs:
                self._graphs[case] = None
                self._step(*case)  # creates optimiser state and cached constants, which a capture cannot
            else:
                (self._graphs[case] or self._capture(case)).replay()
        caller_stream.wait_stream(self._stream)

    def _capture(self, case: Case) -> torch.cuda.CUDAGraph:
        graph = self._graphs[case] = capture_graph(lambda: self._step(*case), self._stream, self._memory_pool)
        return graph
