"""Layers whose activations are bytes. A CPU computes them about four times as fast as floats.

In torch a byte is a float that holds a whole number. For onnxruntime it is a real byte, channels last.
"""

import sys
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

STEPS = 32.0  # to an activation of 1; stored models are trained for this value
_ZERO = 128  # the byte that stands for 0. A rectified output uses byte 0, so that its clipping is the ReLU.
_LARGEST_WEIGHT = 63  # with 127, sums overflow on processors without VNNI
_PENALTY = 0.005  # added to the loss for each step by which a layer's mean value overflows


def is_in_onnx_export() -> bool:
    """Importing `torch.onnx` is slow, and no export can be under way without it."""
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _rounded(steps: Tensor, zero: int = _ZERO) -> Tensor:
    if not steps.requires_grad:
        return steps.clamp(-zero, 255 - zero).round_()
    # A clipped value has no gradient, so add that of a penalty on the overflow.
    values = steps.detach()
    overflow = (values - values.clamp(-zero if zero else None, 255 - zero)).sign_()
    steps.register_hook(lambda gradient: gradient.add(overflow, alpha=_PENALTY / overflow.numel()))
    clipped = functional.hardtanh(steps, -zero, 255 - zero)
    clipped.detach().round_()  # unseen by gradients
    return clipped


def _scale(zero: int = _ZERO) -> tuple[Tensor, Tensor]:
    return torch.tensor(1 / STEPS), torch.tensor(zero, dtype=torch.uint8)


def _node(name: str, inputs: Sequence[Tensor], shape: Sequence[int], **attributes: int | list[int]) -> Tensor:
    kind = torch.float32 if name == "DequantizeLinear" else torch.uint8
    return torch.onnx.ops.symbolic(
        f"com.microsoft::{name}", inputs, dict(attributes), dtype=kind, shape=shape, version=1
    )


def to_bytes(features: Tensor) -> Tensor:
    if not is_in_onnx_export():
        return _rounded(features * STEPS)
    last = features.permute(0, 2, 3, 1)
    return _node("QuantizeLinear", (last, *_scale()), last.shape)


def add(first: Tensor, second: Tensor) -> Tensor:
    if not is_in_onnx_export():
        return _rounded(first + second)
    return _node("QLinearAdd", (first, *_scale(), second, *_scale(), *_scale()), first.shape)


def to_images(tiles: Tensor, stride: int) -> Tensor:
    """Bytes with a channel for each pixel of a tile, as floats (batch, size, size)."""
    if not is_in_onnx_export():
        return functional.pixel_shuffle(tiles, stride).squeeze(1) / STEPS
    batch, side = tiles.shape[:2]
    images = tiles.view(-1, side, stride, stride).transpose(1, 2).reshape(batch, side * stride, -1)
    return _node("DequantizeLinear", (images, *_scale()), images.shape)


class ByteConvolution(nn.Conv2d):
    """From bytes to bytes. Its weights are rounded too, once training is over."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, zeros: tuple[int, int] = (_ZERO, _ZERO)
    ) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2)
        self._zeros = zeros

    def _whole_numbers(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights, the biases, and the unit of each output channel's weights."""
        assert self.bias is not None
        units = self.weight.abs().amax((1, 2, 3)).clamp_min(1e-4) / _LARGEST_WEIGHT
        return (self.weight / units.view(-1, 1, 1, 1)).round(), (self.bias * STEPS / units).round(), units

    @torch.no_grad()
    def train(self, mode: bool = True) -> Self:
        if self.training and not mode:
            assert self.bias is not None
            weights, biases, units = self._whole_numbers()
            self.weight.copy_(weights * units.view(-1, 1, 1, 1))
            self.bias.copy_(biases * units / STEPS)
        return super().train(mode)

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        before, after = self._zeros
        if not is_in_onnx_export():
            return _rounded(self._conv_forward(input, self.weight, self.bias * STEPS), after)
        weights, biases, units = self._whole_numbers()
        kernel = weights.to(torch.int8), units, torch.zeros_like(units, dtype=torch.int8)
        inputs = input, *_scale(before), *kernel, *_scale(after), biases.to(torch.int32)
        shape = *input.shape[:3], self.out_channels
        return _node("QLinearConv", inputs, shape, pads=[self.kernel_size[0] // 2] * 4, channels_last=1)


class ByteBlock(nn.Module):
    """A 3 x 3 convolution, a ReLU and a 1 x 1 convolution, added to their input."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.widen = ByteConvolution(width, hidden, 3, (_ZERO, 0))
        self.merge = ByteConvolution(hidden, width, 1, (0, _ZERO))

    def forward(self, features: Tensor) -> Tensor:
        return add(features, self.merge(self.widen(features)))
