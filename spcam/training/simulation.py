"""The readings of known scenes, and the error of an image against its scene."""

from functools import cache

import torch
from torch import Tensor

from spcam import walsh


@cache
def _get_basis(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(walsh.matrix(size), dtype=dtype, device=device)


def expected_readings(scenes: Tensor, indices: Tensor) -> Tensor:
    """The light (batch, 2M) that the halves of each pattern collect from scenes (batch, size, size)."""
    basis = _get_basis(scenes.shape[-1], scenes.dtype, scenes.device)
    coefficients = (basis @ scenes @ basis).flatten(1)
    total, chosen = coefficients[:, :1], coefficients[:, indices]
    return torch.stack([total + chosen, total - chosen], 2).flatten(1).relu() / 2


def squared_errors(images: Tensor, scenes: Tensor) -> Tensor:
    return (images - scenes).square().mean((-2, -1))
