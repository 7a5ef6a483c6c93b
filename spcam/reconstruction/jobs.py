"""A method's backends for its three kinds of job: a frame, a batch of frames and a cube."""

import copy
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from spcam.reconstruction import ITERATIVE, STAGED, cubes
from spcam.reconstruction.backends.adaptive import AdaptiveBackend
from spcam.reconstruction.backends.base import Program
from spcam.reconstruction.backends.eager import RowwiseBackend
from spcam.reconstruction.backends.selection import build_backend
from spcam.reconstruction.devices import CPU
from spcam.reconstruction.examples import build_cube_example, build_frame_example
from spcam.reconstruction.graphs import FrameGraph, GraphSpec, split_arguments
from spcam.reconstruction.layout import Layout
from spcam.reconstruction.linear import Method
from spcam.reconstruction.net import Net

_EXAMPLE_BATCH_SIZE = 16
_CUBE_TOLERANCE = 0.01  # rounding can change which bands the network sees


class _CubeGraph(FrameGraph):
    def forward(self, *tensors: Tensor) -> tuple[Tensor]:
        assert isinstance(self.method, Net)
        return (cubes.reconstruct_cube(self.method, *split_arguments(tensors)),)


class JobBackends:
    """Each job finds its own fastest device. Those for batches and cubes are built at their first use."""

    def __init__(
        self,
        method: Method,
        architecture: str,
        model_id: str,
        layout: Layout,
        device: torch.device | None,
        threads: int,
        estimates_noise: bool,
    ) -> None:
        self._method, self._device, self._threads = copy.copy(method), device, threads
        self._method.estimates_noise = estimates_noise
        self._order = layout.patterns.indices[0].numpy()
        is_traceable, patterns = architecture not in ITERATIVE, len(self._order) * (architecture in STAGED)
        detects_slopes = isinstance(method, Net) and not layout.resolves_slopes
        spec = GraphSpec(
            architecture, method.size, estimates_noise, layout.is_whole, detects_slopes, patterns
        )
        self._program = Program(
            FrameGraph(self._method),
            partial(build_frame_example, self._order, method.size),
            layout.tensors(),
            spec if is_traceable else None,
            model_id,
            is_capturable=is_traceable,
        )
        self.frame = build_backend(self._program, device, threads)
        self._cube: tuple[int, AdaptiveBackend] | None = None  # only the newest: it can hold GBs on a GPU

    @cached_property
    def batch(self) -> AdaptiveBackend:
        example = partial(build_frame_example, self._order, self._method.size, _EXAMPLE_BATCH_SIZE)
        program = replace(self._program, build_example=example, spec=None, is_capturable=False)
        rowwise = None
        if self._program.spec and self._device in (None, CPU):
            rowwise = RowwiseBackend(build_backend(self._program, CPU, self._threads))
        return build_backend(program, self._device, self._threads, rowwise)

    def get_cube_backend(self, wavelength_count: int) -> AdaptiveBackend:
        cube = self._cube
        if not cube or cube[0] != wavelength_count:
            example = partial(build_cube_example, self._order, self._method.size, wavelength_count)
            module, constants = _CubeGraph(self._method), self._program.constants
            program = Program(module, example, constants, tolerance=_CUBE_TOLERANCE)
            cube = self._cube = wavelength_count, build_backend(program, self._device, self._threads)
        return cube[1]

    def finish_upgrades(self) -> None:
        for backend in (self.frame, vars(self).get("batch"), self._cube and self._cube[1]):
            if backend:
                backend.finish_upgrades()
