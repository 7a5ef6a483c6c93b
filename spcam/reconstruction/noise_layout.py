"""The constant tensors of the noise estimate: those that depend on a frame's patterns, and its weights."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from spcam import walsh
from spcam.arrays import Array

WEIGHTS_PATH = Path(__file__).parents[1] / "models" / "noise-estimator.safetensors"
# A tile is 8 x 8 adjacent coefficients. Its Walsh transform resolves the image into 8 x 8 blocks.
TILE_WIDTH = 8
TILE_SIZE = TILE_WIDTH**2
STEP_COUNT = 3  # a sum is compared with the previous sum, with an earlier one, and with the mean
_LONG_LAG = 5
# Bands are ranges of quantiles of the prior variance. The last coefficient band is the finer half.
_COEFFICIENT_BANDS = (0.75, 0.9), (0.5, 0.75), (0, 0.25), (0, 0.5)
_TILE_BANDS = (0, 0.3), (0.3, 0.65), (0.65, 1)
_MIN_OFF_AXIS_COUNT = 8
_LAYERS = "block", "input", "hidden", "output"


class NoiseNetwork(NamedTuple):
    """The four layers of the estimator. The first is applied to each block of the image."""

    block_weight: Tensor
    block_bias: Tensor
    input_weight: Tensor
    input_bias: Tensor
    hidden_weight: Tensor
    hidden_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor


class NoiseLayout(NamedTuple):
    """For M pairs in T tiles."""

    step_indices: Tensor  # (1, 3 M) the sum that each sum is compared with; M selects the mean sum
    step_weights: Tensor  # (M, 1) averages the steps
    band_weights: Tensor  # (M, 5) averages the coefficients on the axes, then those of each band
    tile_indices: Tensor  # (1, 64 T) the pair at each position of each tile
    tile_scales: Tensor  # (1, 64 T) gives unit noise unit power in each tile; 0 where no pair is used
    tile_offsets: Tensor  # (1, T) 0, or infinite for a tile with under half the pairs of the fullest
    tile_transform: Tensor  # (64, 64)
    tile_weights: Tensor  # (3, T) averages the tiles of each band
    block_smoothing: Tensor  # (64, 128) gives each block's own value, then the mean around each block
    network: NoiseNetwork

    def tensors(self) -> list[Tensor]:
        return [*self[:-1], *self.network]

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor]) -> "NoiseLayout":
        split = len(cls._fields) - 1
        return cls._make([*tensors[:split], NoiseNetwork(*tensors[split:])])


NOISE_TENSOR_COUNT = len(NoiseLayout._fields) - 1 + len(NoiseNetwork._fields)


@cache
def load_noise_weights() -> dict[str, Tensor]:
    return load_file(WEIGHTS_PATH)


def condition_weights(weights: dict[str, Tensor], features: Tensor) -> NoiseNetwork:
    """The stored `weights`, with a layout's `features` (batch, F) folded into the biases."""
    fields = {f"{layer}_weight": weights[f"{layer}_weight"] for layer in _LAYERS}
    fields |= {f"{layer}_bias": features @ weights[f"{layer}_conditioning"] for layer in _LAYERS}
    return NoiseNetwork(**fields | {"block_bias": fields["block_bias"].unsqueeze(2)})


def _normalize_rows(weights: Array) -> Array:
    return np.asarray(weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30))


def _select_bands(variances: Array, counts: Array, bands: tuple[tuple[float, float], ...]) -> Array:
    """Masks (bands, n) of items that hold `counts` coefficients each. A band is empty only if all are."""
    ascending = np.argsort(variances, kind="stable")
    upper = np.empty(len(counts))
    upper[ascending] = np.cumsum(counts[ascending]) / max(counts.sum(), 1)
    lower = upper - counts / max(counts.sum(), 1)
    middle = (lower + upper) / 2
    masks = []
    for start, stop in bands:
        is_median = (lower <= (start + stop) / 2 + 1e-9) & ((start + stop) / 2 + 1e-9 < upper)
        masks.append((counts > 0) & ((start <= middle) & (middle < stop) | is_median))
    return np.array(masks)


def _build_steps(order: Array) -> tuple[Array, Array]:
    """The fields `step_indices` and `step_weights`. On real rigs the sum of pattern 0 is an outlier."""
    pairs = np.flatnonzero(order)
    indices = np.full((STEP_COUNT, len(order)), len(order))
    for row, lag in enumerate((1, _LONG_LAG)):
        indices[row, pairs] = pairs[np.maximum(np.arange(len(pairs)) - lag, 0)]
    weights = np.zeros(len(order))
    weights[pairs[1:]] = 1
    return indices.reshape(1, -1), _normalize_rows(weights)[:, None]


def _build_tiles(order: Array, size: int, is_used: Array) -> tuple[Array, Array]:
    """The pair (T, 64) at each position of each tile that has a used pair, and the mask of those pairs."""
    pairs = np.flatnonzero(is_used)
    (tile_rows, tile_columns), (rows, columns) = np.divmod(np.divmod(order[pairs], size), TILE_WIDTH)
    tiles, tile_of_pair = np.unique(tile_rows * size + tile_columns, return_inverse=True)
    # Empty tiles make T at least 2, and different in the export's two examples, so that its axis is dynamic.
    shape = len(tiles) + 1 + min(len(order) // 64, 1), TILE_SIZE
    indices, mask = np.zeros(shape, np.int64), np.zeros(shape)
    indices[tile_of_pair, rows * TILE_WIDTH + columns] = pairs
    mask[tile_of_pair, rows * TILE_WIDTH + columns] = 1
    return indices, mask


def describe_layout(order: Array, size: int, variances: Array) -> tuple[dict[str, Tensor], Tensor]:
    """The pattern fields of a NoiseLayout, and the features (1, F) that condition the estimator.

    `variances` are the prior variances of all size * size coefficients.
    """
    measured = variances[order]
    # Slopes and axis-aligned bars lie on the axes u = 0 and v = 0, and are as strong in every block.
    is_used = (order >= size) & (order % size > 0)
    is_axial = (order > 0) & ~is_used
    if is_used.sum() < _MIN_OFF_AXIS_COUNT:
        is_used = order > 0
    bands = _select_bands(measured, is_used.astype(int), _COEFFICIENT_BANDS)
    band_weights = _normalize_rows(np.r_[[is_axial if is_axial.any() else bands[0]], bands])

    tile_indices, tile_mask = _build_tiles(order, size, is_used)
    counts = tile_mask.sum(1)
    tile_variances = (measured[tile_indices] * tile_mask).sum(1) / np.maximum(counts, 1) + 1e-30
    # Each tile's share of its band: the inverse variance keeps the coarsest tile from dominating.
    shares = _normalize_rows(_select_bands(tile_variances, counts, _TILE_BANDS) * counts / tile_variances)

    offsets = np.arange(TILE_WIDTH)
    kernel = _normalize_rows(np.exp(-((offsets[:, None] - offsets) ** 2) / 2)).T
    step_indices, step_weights = _build_steps(order)
    fields = {
        "step_weights": step_weights,
        "band_weights": band_weights.T,
        "tile_scales": (tile_mask / np.sqrt(np.maximum(counts, 1))[:, None]).reshape(1, -1),
        "tile_offsets": np.where(2 * counts < counts.max(), np.inf, 0)[None],
        "tile_transform": np.kron(walsh.matrix(TILE_WIDTH), walsh.matrix(TILE_WIDTH)),
        "tile_weights": shares,
        "block_smoothing": np.c_[np.eye(TILE_SIZE), np.kron(kernel, kernel)],
    }
    tensors = {name: torch.from_numpy(np.require(values, np.float32, "C")) for name, values in fields.items()}
    tensors["step_indices"] = torch.tensor(step_indices, dtype=torch.int64)
    tensors["tile_indices"] = torch.tensor(tile_indices.reshape(1, -1))

    band_variances = np.r_[band_weights @ measured, shares @ tile_variances] + 1e-30
    finer_variance = band_variances[len(bands)]
    unmeasured_variance = variances[1:].sum() - measured[order > 0].sum()
    ratios = np.r_[
        np.delete(band_variances, len(bands)) / finer_variance,
        len(order) / 512,
        size / 64,
        shares @ counts / 32,  # coefficients in a tile
        (shares * shares / np.maximum(counts, 1)).sum(1) * 256,  # the variance of a band's mean
        0.1 + unmeasured_variance / (size * size * finer_variance),
    ]
    features = np.r_[1, np.log(ratios.clip(1 / 64, 64)) / 2]
    return tensors, torch.tensor(features[None], dtype=torch.float32)


def build_noise_layout(order: Array, size: int, variances: Array) -> NoiseLayout:
    fields, features = describe_layout(order, size, variances)
    return NoiseLayout(**fields, network=condition_weights(load_noise_weights(), features))
