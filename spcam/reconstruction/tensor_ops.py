"""Tensor operations on batches of rows, in the forms that need the fewest graph nodes."""

from torch import Tensor
from torch.nn import functional

# Negligible beside readings scaled to a largest value of 1. Use it with `clamp_min`, since the ONNX exporter
# drops the addition of so small a constant.
TINY = 1e-12


def row_mean(values: Tensor) -> Tensor:
    return values.mean(1, keepdim=True)


def row_dot(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted sums (batch, 1) of rows, with one row of weights for all or one for each."""
    if len(weights) == 1:
        return functional.linear(values, weights)
    return (values * weights).sum(1, keepdim=True)


def per_image(column: Tensor) -> Tensor:
    """Make (batch, 1) broadcast against images. Every step spared counts on the fast path."""
    return column if column.shape[0] == 1 else column.unsqueeze(2)


def take(values: Tensor, indices: Tensor) -> Tensor:
    batch = values.shape[0]
    return values.gather(1, indices if batch == 1 else indices.expand(batch, -1))
