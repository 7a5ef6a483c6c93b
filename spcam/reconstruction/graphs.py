"""The methods as modules on plain tensors, which backends can trace."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from spcam.reconstruction.layout import Layout
from spcam.reconstruction.linear import Detector, Method
from spcam.reconstruction.net import TrackingNet


@dataclass(frozen=True)
class GraphSpec:
    """All that determines a graph's operations. Weights and layouts are inputs, so models share graphs."""

    architecture: str  # a name that `methods.new_method` takes
    size: int
    estimates_noise: bool = False
    is_whole: bool = False  # see `Layout.is_whole`
    detects_slopes: bool = False  # see `slopes.fit_plane`
    patterns: int = 0  # M, where the weights' shapes depend on it

    @property
    def name(self) -> str:
        flags = (
            "-uncalibrated" * self.estimates_noise
            + "-whole" * self.is_whole
            + "-slopes" * self.detects_slopes
        )
        return f"{self.architecture}-{self.size}{flags}" + f"-{self.patterns}" * bool(self.patterns)


class FrameGraph(nn.Module):
    """(counts, the fields of a Detector, the tensors of a Layout) to the fields of an Estimate."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.method(*split_arguments(tensors)))


class TrackerGraph(nn.Module):
    """(planes, clues), as `tracking.display.pack` fills them, to (image,)."""

    PLANE_COUNT, CLUE_COUNT = 6, 6

    def __init__(self, net: TrackingNet) -> None:
        super().__init__()
        self.net = net

    def forward(self, *tensors: Tensor) -> tuple[Tensor]:
        planes, clues = tensors
        images = planes[:, :4].unflatten(2, (self.net.size, self.net.size))
        return (self.net.track(images, planes[:, 4], planes[:, 5], clues).image,)


def split_arguments(tensors: Sequence[Tensor]) -> tuple[Tensor, Detector, Layout]:
    layout_start = 1 + len(Detector._fields)
    return tensors[0], Detector(*tensors[1:layout_start]), Layout.from_tensors(tensors[layout_start:])


def get_weights(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers by name."""
    return dict([*module.named_parameters(), *module.named_buffers()])


def call_with_weights(module: nn.Module, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Call `module` on the first of `tensors`; the last ones replace the values of `get_weights(module)`."""
    names = list(get_weights(module))
    weights = dict(zip(names, tensors[-len(names) :], strict=True))
    return tuple(torch.func.functional_call(module, weights, tuple(tensors[: -len(names)])))
