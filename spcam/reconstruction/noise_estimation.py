"""The noise variance of a frame that has no calibration, estimated from its own readings.

Two statistics bound it from above. The steps between pair sums hold the noise, plus lamp flicker and any
dependence of the sums on the pattern. The finer differences hold the noise, plus the scene's detail. Noise
has the same power in every band and in every block of the image, and detail has not, so a small network
predicts from those powers which fraction of the smaller bound is noise. `spcam.training.noise_estimator`
trains it.
"""

import torch
from torch import Tensor

from spcam.reconstruction import CAPPED_MEAN
from spcam.reconstruction.layout import Layout
from spcam.reconstruction.noise_layout import STEP_COUNT, TILE_SIZE, NoiseLayout, NoiseNetwork
from spcam.reconstruction.tensor_ops import TINY, take

_BOUND_COLUMNS = slice(4, 6)  # of `compute_powers`: the finer half of the differences, and successive sums
_MAX_RATIO = 1e4  # of a power to the bound, or of the bound to a power; beyond it the features saturate
_MAX_FRACTION = 1.5  # above 1, because each bound has a sampling error


def compute_powers(
    sums: Tensor, light: Tensor, differences: Tensor, tile_power: Tensor, layout: NoiseLayout
) -> Tensor:
    """Columns (batch, 14): 5 mean squares, 3 variances of sums, 5 squared mean magnitudes, `tile_power`.

    Steps between sums are capped at twice their mean, so that short dropouts of the light are ignored.
    """
    compared = take(torch.cat([sums, light], 1), layout.step_indices).unflatten(1, (STEP_COUNT, -1))
    steps = (compared - sums.unsqueeze(1)).abs()
    capped = torch.minimum(steps, 2 * (steps @ layout.step_weights)) @ layout.step_weights
    deviations = torch.cat(
        [capped.flatten(1) * (0.5**0.5 / CAPPED_MEAN), differences.abs() @ layout.band_weights], 1
    )
    return torch.cat(
        [(differences * differences) @ layout.band_weights, deviations * deviations, tile_power], 1
    )


def compute_tile_powers(differences: Tensor, layout: NoiseLayout) -> tuple[Tensor, Tensor]:
    """The weakest tile's power (batch, 1), and that (batch, 6, 64) of 3 bands in and around each block."""
    tiles = (take(differences, layout.tile_indices) * layout.tile_scales).unflatten(1, (-1, TILE_SIZE))
    blocks = tiles @ layout.tile_transform
    squares = blocks * blocks
    powers = layout.tile_weights @ squares @ layout.block_smoothing
    weakest = (squares.mean(2) + layout.tile_offsets).amin(1, keepdim=True)
    return weakest, powers.view(powers.shape[0], -1, TILE_SIZE)


def _compute_log_ratios(powers: Tensor, bound: Tensor) -> Tensor:
    return (powers / bound).clamp(1 / _MAX_RATIO, _MAX_RATIO).log()


def predict_variance(powers: Tensor, block_powers: Tensor, network: NoiseNetwork) -> Tensor:
    """The variance (batch, 1). The network sees only ratios, so the result follows the unit exactly."""
    bound = powers[:, _BOUND_COLUMNS].amin(1, keepdim=True).clamp_min(TINY * TINY)
    block_ratios = _compute_log_ratios(block_powers, bound.unsqueeze(2))
    blocks = (network.block_weight @ block_ratios + network.block_bias).relu()
    features = torch.cat([_compute_log_ratios(powers, bound), blocks.mean(2), block_ratios.amin(2)], 1)
    hidden = torch.addmm(network.input_bias, features, network.input_weight).relu()
    hidden = torch.addmm(network.hidden_bias, hidden, network.hidden_weight).relu()
    return _MAX_FRACTION * bound * torch.addmm(network.output_bias, hidden, network.output_weight).sigmoid()


def estimate_variance(sums: Tensor, light: Tensor, differences: Tensor, layout: Layout) -> Tensor:
    """The noise variance (batch, 1) of a pair's difference. `light` (batch, 1) is the mean of `sums`."""
    noise = layout.noise
    tile_power, block_powers = compute_tile_powers(differences, noise)
    powers = compute_powers(sums, light, differences, tile_power, noise)
    return predict_variance(powers, block_powers, noise.network)
