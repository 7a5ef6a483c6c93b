"""RMSE and SSIM of images (batch, size, size) in [0, 1], as scores and as a loss."""

from functools import cache

import torch
from torch import Tensor

from spcam.training.simulation import squared_errors


@cache
def _windows(size: int, device: torch.device) -> Tensor:
    """Every Gaussian window of 11 pixels that fits, one a row."""
    offsets = torch.arange(size) - torch.arange(5, size - 5)[:, None]
    weights = torch.exp(-offsets.square() / (2 * 1.5**2)) * (offsets.abs() <= 5)
    return (weights / weights.sum(1, keepdim=True)).to(device)


def ssim(images: Tensor, scenes: Tensor) -> Tensor:
    """The structural similarity of Wang et al. (2004), for each image."""
    windows = _windows(scenes.shape[-1], scenes.device)
    moments = torch.stack([images, scenes, images * scenes, images * images + scenes * scenes])
    first, second, product, power = windows @ moments @ windows.T
    shared, separate = 2 * first * second, first * first + second * second
    luminance = (shared + 0.01**2) / (separate + 0.01**2)
    structure = (2 * product - shared + 0.03**2) / (power - separate + 0.03**2)
    return torch.mean(luminance * structure, (-2, -1))


def rmse(images: Tensor, scenes: Tensor) -> Tensor:
    return (squared_errors(images, scenes) + 1e-12).sqrt()  # the root has no gradient at zero


def rmse_and_dssim(images: Tensor, scenes: Tensor) -> Tensor:
    return (rmse(images, scenes) + (1 - ssim(images, scenes)) / 2).mean()
