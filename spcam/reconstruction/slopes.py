"""Recognises a smooth slope from patterns that miss part of it, as the random order does.

Such patterns show a slope as an edge or as faint bars, which the network would keep. If a plane explains the
readings and is nowhere negative, the slope is the likelier scene.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spcam.reconstruction.layout import Layout
from spcam.reconstruction.linear import Measurement
from spcam.reconstruction.tensor_ops import TINY, row_dot


class PlaneFit(NamedTuple):
    image: Tensor  # (batch, size, size), with a mean of zero
    weight: Tensor  # (batch, 1), from 0 if the plane does not explain the readings to 1 if it does


def _sum_rows(values: Tensor) -> Tensor:
    return values.sum(1, keepdim=True)


def fit_plane(measured: Measurement, layout: Layout, size: int) -> PlaneFit:
    coefficients, variance, mean, _ = measured
    templates, is_detail = layout.slope_templates, layout.patterns.is_detail
    projections = functional.linear(coefficients, templates)
    # The norm of a slope that falls to zero at the edge of the field. Half of it is the prior's deviation.
    full_norm = (mean * (size / 3**0.5)).clamp_min(TINY)
    measured_shares = (templates * templates).sum(1).clamp_min(TINY)
    depths = projections / (measured_shares * full_norm + 4 * variance / full_norm)
    plane_energy = _sum_rows(projections * projections / measured_shares)

    detail_count = _sum_rows(is_detail)
    noise_energy = variance * (detail_count + (8 * detail_count).sqrt())  # its mean and two deviations
    other_energy = (row_dot(coefficients * coefficients, is_detail) - plane_energy - noise_energy).relu()
    # The last term keeps a plane within five standard deviations of the noise from counting.
    explained_share = plane_energy / (plane_energy + other_energy + 3 * variance)
    # The weight rises as that share goes from 85% to 90%, and falls as the depth goes from 1.2 to 1.4.
    weight = torch.minimum(20 * explained_share - 17, 7 - 5 * _sum_rows(depths.abs())).clamp(0, 1)

    ramp = (torch.arange(size, dtype=mean.dtype, device=mean.device) * 2 + (1 - size)) / size
    across, down = ((depths * mean).unsqueeze(2) * ramp).split(1, 1)
    return PlaneFit(across + down.mT, weight)
