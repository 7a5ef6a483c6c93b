"""The building blocks of the networks that the two papers compare. Between blocks, images span -1 to 1."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from spcam.reconstruction.paper import three_layers

_HIDDEN = 1024
_WIDTH = 16


def _zeroed(layer: nn.Module) -> nn.Module:
    for values in layer.parameters():
        nn.init.zeros_(values)
    return layer


class FullyConnected(nn.Module):
    """Readings (batch, M) to images (batch, 1, size, size), by one layer or by several with ReLU between."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, readings: int, size: int, layers: int = 1) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(readings))
        self.register_buffer("deviation", torch.ones(1))
        widths = [readings] + [_HIDDEN] * (layers - 1)
        self.layers = nn.Sequential(
            *(layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())),
            _zeroed(nn.Linear(widths[-1], size * size)),
            nn.Unflatten(1, (1, size, size)),
        )

    def standardise(self, readings: Tensor) -> None:
        """One scale serves all readings: the weights to be found are then alike in size, as suits Adam."""
        self.mean.copy_(readings.mean(0))
        self.deviation.copy_((readings - self.mean).square().mean().sqrt() + 1e-6)

    def forward(self, readings: Tensor) -> Tensor:
        images: Tensor = self.layers((readings - self.mean) / self.deviation)
        return images


def _level(inputs: int, outputs: int) -> nn.Module:
    first, second = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


class UNet(nn.Module):
    """It adds a correction to its input, so that even a short training starts from a usable image."""

    def __init__(self, levels: int = 5) -> None:
        super().__init__()
        widths = [_WIDTH << level for level in range(levels)]
        self.down = nn.ModuleList(_level(*shape) for shape in pairwise([1, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.ModuleList(_level(2 * n, n) for n in widths[-2::-1])
        self.head = _zeroed(nn.Conv2d(_WIDTH, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.down:
            skips.append(level(functional.max_pool2d(skips[-1], 2) if skips else images))
        features = skips.pop()
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            features = level(torch.cat([skips.pop(), enlarge(features)], 1))
        corrected: Tensor = images + self.head(features)
        return corrected


class TwoStage(nn.Module):
    """Readings (batch, M) to images (batch, size, size) in [0, 1]: into the image domain, then within it."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, readings: Tensor) -> Tensor:
        return from_centred(self.second(self.first(readings)))


def from_centred(images: Tensor) -> Tensor:
    return (images.squeeze(1).float() + 1) / 2


SECOND_STAGES: dict[str, Callable[[], nn.Module]] = {
    "fcl": nn.Identity,
    "tst": UNet,
    "ost": UNet,
    "ost-aux": UNet,
    "ppb": UNet,
    "dcan": three_layers,
    "two-step-dcan": three_layers,
}


def two_stage(method: str, readings: int, size: int) -> TwoStage:
    """`ppb` knows the forward model: in place of readings it takes their inverse, centred and flattened."""
    first = nn.Unflatten(1, (1, size, size)) if method == "ppb" else FullyConnected(readings, size)
    return TwoStage(first, SECOND_STAGES[method]())
