"""The GPU's fast path. Launching kernels costs more than running them, so all replay as one CUDA graph."""

import copy
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from spcam.arrays import Array
from spcam.reconstruction.backends.base import Program
from spcam.reconstruction.backends.cuda_state import CAPTURE_LOCK, capture_graph, disable_tf32
from spcam.reconstruction.graphs import get_weights

_MAX_STAGED_VALUES = 2**18  # a larger result goes straight to its own pinned memory, and is not copied again


def unpack_tensors(packed: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    parts = packed.split([math.prod(shape) for shape in shapes])
    return [part.view(*shape) for part, shape in zip(parts, shapes, strict=True)]


def pack_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors]) if len(tensors) > 1 else tensors[0].flatten()


def upload_program(program: Program, device: torch.device) -> tuple[torch.nn.Module, list[Tensor]]:
    """A copy of the module on `device`, and there the constants followed by the weights."""
    module = copy.deepcopy(program.module).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module, [*(tensor.to(device) for tensor in program.constants), *get_weights(module).values()]


class CudaGraphBackend:
    """One packed copy to the GPU, the kernels, and one packed copy back.

    The constructor does the slow work, and suits a background thread. The first `run` captures the graph,
    since a capture would disturb CUDA work that the caller's thread did at the same time.

    `fused` is the module as `fusion.load_kernels` gives it.
    """

    def __init__(
        self, program: Program, device: torch.device, fused: Callable[..., Sequence[Tensor]] | None = None
    ) -> None:
        self.name, self.device = "fused CUDA graph" if fused else "CUDA graph", device
        example = [torch.from_numpy(values) for values in program.build_example()]
        input_shapes = [values.shape for values in example]
        self._host_input = pack_tensors(example).pin_memory()
        self._inputs = unpack_tensors(self._host_input, input_shapes)
        self._input_arrays = [tensor.numpy() for tensor in self._inputs]
        self._stream = torch.cuda.Stream(device)
        self._gpu = self._stream.device  # with its index, whichever GPU the caller selects later
        self._graph: torch.cuda.CUDAGraph | None = None
        self._lock = threading.Lock()  # guards the buffers
        with torch.cuda.stream(self._stream), torch.no_grad(), disable_tf32():
            module, fixed = upload_program(program, device)
            self._device_input = packed = self._host_input.to(device)

            def call_module() -> Sequence[Tensor]:
                return tuple(module(*unpack_tensors(packed, input_shapes), *fixed[: len(program.constants)]))

            # These first calls load kernels and create handles and cached constants, which a capture cannot.
            self._output_shapes = [result.shape for result in call_module()]
            self._compute = partial(fused, packed, *fixed) if fused else call_module
            if fused:
                with CAPTURE_LOCK:
                    self._compute()
            self._stream.synchronize()
        self._host_output: Tensor | None = None
        if (value_count := sum(map(math.prod, self._output_shapes))) <= _MAX_STAGED_VALUES:
            self._host_output = torch.empty(value_count, pin_memory=True)
            self._outputs = [part.numpy() for part in unpack_tensors(self._host_output, self._output_shapes)]

    def _record_step(self) -> None:
        self._device_input.copy_(self._host_input, non_blocking=True)
        self._device_output = pack_tensors(self._compute())
        if self._host_output is not None:
            self._host_output.copy_(self._device_output, non_blocking=True)

    def _capture(self) -> torch.cuda.CUDAGraph:
        with torch.cuda.stream(self._stream), torch.no_grad(), disable_tf32():
            self._record_step()  # cuBLAS and cuDNN keep a handle for each thread
            self._graph = capture_graph(self._record_step, self._stream)
        return self._graph

    def run(self, *inputs: Array) -> Sequence[Array]:
        with self._lock:
            for buffer, values in zip(self._input_arrays, inputs, strict=True):
                buffer[...] = values
            (self._graph or self._capture()).replay()
            if self._host_output is None:
                result = torch.empty(self._device_output.shape, pin_memory=True).copy_(self._device_output)
                return [part.numpy() for part in unpack_tensors(result, self._output_shapes)]
            torch.cuda.current_stream(self._gpu).synchronize()
            return [buffer.copy() for buffer in self._outputs]
