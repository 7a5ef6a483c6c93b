"""The CNNs. They work at a quarter of the resolution, where a layer costs a sixteenth."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from spcam.reconstruction import eight_bit

ADVICE = 64
_STRIDE = 4
_STEM = 64
_WIDTH = 32


def _stretched(features: Tensor, like: Tensor) -> Tensor:
    """Ready to be added to `like`. onnxruntime adds within a convolution, but only if the shapes match."""
    if not eight_bit.is_in_onnx_export():
        return features
    factors = [float(whole // part) for whole, part in zip(like.shape[2:], features.shape[2:], strict=True)]
    return functional.interpolate(features, scale_factor=factors)


class _Advised(nn.Module):
    """A convolution and ReLU whose biases follow the advice, and with it the noise level and M."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution
        self.bias = nn.Conv2d(ADVICE, convolution.out_channels, 1)

    def forward(self, features: Tensor, advice: Tensor) -> Tensor:
        result: Tensor = self.convolution(features)
        return functional.relu(result + _stretched(self.bias(advice), result))


class Refiner(nn.Module):
    """Maps images (batch, inputs, size, size) and advice (batch, ADVICE, 1, 1) to a correction."""

    def __init__(self, inputs: int, head: nn.Conv2d) -> None:
        super().__init__()
        self.stem = _Advised(nn.Conv2d(inputs, _STEM, 2 * _STRIDE, _STRIDE, _STRIDE // 2))
        self.narrow = nn.Conv2d(_STEM, _WIDTH, 1)
        self.head = head
        with torch.no_grad():
            self.stem.convolution.weight *= 4  # a scene's deviation is about a quarter
            for values in head.parameters():  # start as Tikhonov
                values.zero_()


class ByteRefiner(Refiner):
    """That of `net`. Every place also hears of its whole row and column, along which Walsh patterns run."""

    def __init__(self) -> None:
        super().__init__(1, eight_bit.ByteConvolution(_WIDTH, _STRIDE**2, 3))
        self.rows = nn.Conv2d(_STEM, _WIDTH, (3, 1), padding=(1, 0))
        self.columns = nn.Conv2d(_STEM, _WIDTH, (1, 3), padding=(0, 1))
        self.blocks = nn.Sequential(*(eight_bit.ByteBlock(_WIDTH, 64) for _ in range(3)))

    def forward(self, images: Tensor, advice: Tensor) -> Tensor:
        wide = self.stem(images, advice)
        side = wide.shape[-1]
        rows = self.rows(functional.avg_pool2d(wide, (1, side)))
        columns = self.columns(functional.avg_pool2d(wide, (side, 1)))
        features = self.narrow(wide) + _stretched(rows, wide) + _stretched(columns, wide)
        return eight_bit.to_images(self.head(self.blocks(eight_bit.to_bytes(features))), _STRIDE)


class FloatRefiner(Refiner):
    """That of the tracker, and of `net` in models of format version 1."""

    def __init__(self, inputs: int = 1, extra_blocks: int = 0) -> None:
        super().__init__(inputs, nn.Conv2d(_WIDTH, _STRIDE**2, 1))
        shapes = [(48, 3), (48, 3), (64, 1)] + [(48, 3)] * extra_blocks
        self.widen = nn.ModuleList(_Advised(nn.Conv2d(_WIDTH, n, k, padding=k // 2)) for n, k in shapes)
        self.merge = nn.ModuleList(nn.Conv2d(n, _WIDTH, 1) for n, _ in shapes)
        self.smooth = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, groups=_WIDTH)

    def forward(self, images: Tensor, advice: Tensor) -> Tensor:
        features = self.narrow(self.stem(images, advice))
        for widen, merge in zip(self.widen, self.merge, strict=True):
            features = features + merge(widen(features, advice))
        return functional.pixel_shuffle(self.head(self.smooth(features)), _STRIDE).squeeze(1)
