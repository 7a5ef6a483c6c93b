"""What all backends share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from spcam.arrays import Array
from spcam.reconstruction.graphs import GraphSpec


@dataclass(frozen=True)
class Program:
    """`module(*inputs, *constants)` returns a tuple of float32 tensors. Everything here is on the CPU."""

    module: nn.Module
    build_example: Callable[[], Sequence[Array]]  # realistic float32 inputs
    constants: Sequence[Tensor]
    spec: GraphSpec | None = None  # None if the module is not to be exported or compiled
    model_id: str = ""  # identifies the module's weights
    is_capturable: bool = True  # whether its shapes are fixed and it reads no value on the host
    # The largest root mean square difference from eager torch, as a share of the largest value. The default
    # leaves room for 8-bit activations that round the other way.
    tolerance: float = 0.003


class Backend(Protocol):
    """Runs a Program. Any thread may call it."""

    @property
    def name(self) -> str: ...

    @property
    def device(self) -> torch.device: ...

    def run(self, *inputs: Array) -> Sequence[Array]:
        """Converts `inputs` to float32 without modifying them. The caller owns the results."""
