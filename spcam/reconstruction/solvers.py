"""Iterative solvers for images (batch, size, size), from readings (batch, M) of orthonormal patterns.

Each takes the noise's standard deviation (batch, 1), and sets its weight from that.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_TINY = 1e-20
_ITERATIONS = 25  # four times as many gain under 0.1 dB


class Operator(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    adjoint: Callable[[Tensor], Tensor]


def _norm(values: Tensor) -> Tensor:
    return values.flatten(1).square().sum(1, keepdim=True).sqrt().clamp_min(_TINY)


def _strength(rough: Tensor, readings: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The standard deviation of the scene in a direct inverse, and that of the noise as a share of it."""
    noise_power = noise * noise * readings.shape[1] / rough[0].numel()
    power = rough.flatten(1).var(1, keepdim=True)
    contrast = (power - noise_power).maximum(0.01 * power).sqrt().clamp_min(1e-9)
    return contrast, noise_power.sqrt() / contrast


def lsqr(operator: Operator, readings: Tensor, noise: Tensor) -> Tensor:
    """Least squares, damped by the ratio of noise to signal (Paige and Saunders, 1982)."""
    rough = operator.adjoint(readings)
    _, damping = _strength(rough, readings, noise)
    flat = rough.mean((1, 2), keepdim=True).expand_as(rough)  # where the damping pulls to
    u = readings - operator.forward(flat)
    u = u / (start := _norm(u))
    v = operator.adjoint(u).flatten(1)
    alpha = _norm(v)
    v = direction = v / alpha
    images, phi_bar, rho_bar = flat.flatten(1), start, alpha
    for _ in range(50):
        u = operator.forward(v.view_as(rough)) - alpha * u
        u = u / (beta := _norm(u))
        v = operator.adjoint(u).flatten(1) - beta * v
        v = v / (alpha := _norm(v))
        damped = torch.hypot(rho_bar, damping)
        phi_bar = phi_bar * rho_bar / damped
        rho = torch.hypot(damped, beta)
        cosine, sine = damped / rho, beta / rho
        images = images + cosine * phi_bar / rho * direction
        direction = v - sine * alpha / rho * direction
        phi_bar, rho_bar = sine * phi_bar, -cosine * alpha
        if ((phi_bar * rho_bar).abs() <= 1e-5 * start).all():
            break
    return images.view_as(rough)


def _ascend(field: Tensor, images: Tensor, step: float) -> None:
    """Move the dual field (2, batch, size, size) along the images' gradient, but not past unit length."""
    field[0, :, :-1].add_(images.diff(dim=1), alpha=step)
    field[1, :, :, :-1].add_(images.diff(dim=2), alpha=step)
    down, across = field
    field *= (down * down).addcmul_(across, across).clamp_min_(1).rsqrt_()


def _divergence(field: Tensor) -> Tensor:
    result = field[0] + field[1]
    result[:, 1:] -= field[0, :, :-1]
    result[:, :, 1:] -= field[1, :, :, :-1]
    return result


def _tv_weight(rough: Tensor, readings: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The variation's weight against half the squared misfit, as suits photographs, and the contrast."""
    contrast, noise_to_signal = _strength(rough, readings, noise)
    return noise * (0.25 + 0.55 * noise_to_signal.clamp_max(3)) + 1e-4 * contrast, contrast


def tv(operator: Operator, readings: Tensor, noise: Tensor) -> Tensor:
    """Total variation, by the primal-dual method of Chambolle and Pock (2011)."""
    rough = operator.adjoint(readings)
    weight, contrast = _tv_weight(rough, readings, noise)
    step = 0.1 * contrast
    pull, readings = step / (step + weight), readings / step
    images = ahead = rough / step[..., None]
    field = rough.new_zeros(2, *rough.shape)
    for _ in range(_ITERATIONS):
        _ascend(field, ahead, 1 / 8)
        moved = _divergence(field).add_(images)
        moved += operator.adjoint(pull * (readings - operator.forward(moved)))
        images, ahead = moved, images.lerp(moved, 2)
    return images * step[..., None]


def twist(operator: Operator, readings: Tensor, noise: Tensor) -> Tensor:
    """Two-step iterative shrinkage (Bioucas-Dias and Figueiredo, 2007), with total variation."""
    rough = operator.adjoint(readings)
    weight, contrast = _tv_weight(rough, readings, noise)
    # Missing coefficients grow by at most the weight in each iteration, so it must not vanish with the noise.
    weight = weight.maximum(0.04 * contrast * (1 - readings.shape[1] / rough[0].numel()))
    readings = readings / weight
    images = before = rough / weight[..., None]
    field = rough.new_zeros(2, *rough.shape)
    smallest = 0.05  # stands for the lowest eigenvalue, which is zero where patterns are missing
    alpha = 2 / (1 + (1 - ((1 - smallest) / (1 + smallest)) ** 2) ** 0.5)
    beta = alpha / (1 + smallest)  # half the usual, since the denoiser is not exact
    for _ in range(_ITERATIONS):
        fitted = images + operator.adjoint(readings - operator.forward(images))
        for _ in range(3):  # Chambolle's denoiser, going on from where it was
            _ascend(field, _divergence(field).add_(fitted), 1 / 8)
        shrunk = _divergence(field).add_(fitted)
        images, before = (1 - alpha) * before + (alpha - beta) * images + beta * shrunk, images
    return shrunk * weight[..., None]
