"""Trains the network that estimates the noise of uncalibrated frames.

    python -m spcam.training.noise_estimator IMAGES

The loss is the PSNR that `net` loses against the true variance, plus a multiple of the estimate's log error.
A gain is not rewarded, so the true variance is the optimum whatever the weights of `net`.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import save_file
from scipy import ndimage, signal
from torch import Tensor

from spcam import orders
from spcam.arrays import Array
from spcam.evaluation.protocol import mean_readings, psnr_db
from spcam.reconstruction.layout import build_layout
from spcam.reconstruction.linear import Detector
from spcam.reconstruction.methods import build_method
from spcam.reconstruction.model import shipped_model
from spcam.reconstruction.noise_estimation import compute_powers, compute_tile_powers, predict_variance
from spcam.reconstruction.noise_layout import WEIGHTS_PATH, condition_weights, describe_layout
from spcam.reconstruction.prior import walsh_variances
from spcam.training import scenes
from spcam.training.images import load_images, resize

# The errors log2(estimate / true variance) at which the loss is tabulated.
_LOG_ERRORS = torch.tensor([-8, -3.5, -1.5, -0.5, 0, 0.5, 1.5, 3, 6, 10])
_LOG_ERROR_WEIGHT = 0.1  # dB per octave near 0: `misfit` and cubes need the variance even where PSNR does not
_SCENES_PER_LAYOUT = 32
_SUM_VARIANTS = 12
_BLOCK_CHANNELS, _HIDDEN_CHANNELS = 16, 48


class Examples(NamedTuple):
    """N frames. Powers are in units of the true noise variance."""

    powers: Tensor  # (N, variants, 14), for several disturbances of the sums
    block_powers: Tensor  # (N, 6, 64)
    layout_features: Tensor  # (N, F)
    losses_db: Tensor  # (N, log errors)


def _draw_log_uniform(rng: Generator, low: float, high: float, count: int) -> Array:
    return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), (count, 1))))


def _draw_order(rng: Generator, size: int) -> Array:
    name = rng.choice(["variance"] * 4 + ["natural", "random", *orders.NAMES[1:]])
    indices = np.arange(size * size) if name == "natural" else orders.named_order(name, size)
    if rng.random() < 0.2:
        order = indices
    else:
        fewest = 8 if rng.random() < 0.2 else size * size / 32
        order = indices[: int(_draw_log_uniform(rng, fewest, min(size * size, 4096), 1).item())]
    return rng.permutation(order) if rng.random() < 0.15 else order


def _draw_scene(rng: Generator, images: Tensor, size: int) -> Array:
    if rng.random() < 0.55:
        scene = scenes.SCENES[rng.choice(list(scenes.SCENES))](rng, size)
    else:
        count = 2 if size > 64 and rng.random() < 0.5 else 1  # a mosaic, since enlarged images are blurred
        photographs = resize(
            images[rng.integers(len(images), size=count * count).tolist()], size // count
        ).numpy()
        scene = np.block([list(row) for row in photographs.reshape(count, count, *photographs.shape[1:])])
        if rng.random() < 0.15:  # an object on a dark background
            field = ndimage.gaussian_filter(rng.normal(size=scene.shape), size / 8)
            scene = scene * (field > np.quantile(field, rng.uniform(0.3, 0.9)))
    if rng.random() < 0.05:  # a rough surface
        scene = scene * rng.uniform(rng.random(), 1, scene.shape)
    if rng.random() < 0.15:  # defocus
        scene = ndimage.gaussian_filter(scene, rng.uniform(0.4, 1.5))
    return np.asarray(scene + 1e-6, np.float32)


def _draw_sum_errors(rng: Generator, order: Array, size: int, count: int) -> Array:
    """Relative errors (count, M) that are common to both halves of a pair."""
    shape, time = (count, len(order)), np.arange(len(order))

    def draw_mask(probability: float) -> Array:
        return rng.random((count, 1)) < probability

    correlation = 1 - _draw_log_uniform(rng, 0.01, 1, 1).item()
    u, v = np.divmod(order, size)
    angle = rng.uniform(0, np.pi / 2, (count, 1))
    disturbances = (
        rng.normal(size=shape),
        signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=shape)),
        np.sin(time * _draw_log_uniform(rng, 0.02, 3, count) + rng.uniform(0, 7, (count, 1))),
        5 * np.hypot(u * np.cos(angle), v * np.sin(angle)) / size,  # diffraction loses fine patterns' light
    )
    is_disturbed = draw_mask(0.65)
    errors = is_disturbed * sum(
        draw_mask(0.5) * _draw_log_uniform(rng, 3e-4, 0.06, count) * values for values in disturbances
    )
    drift = _draw_log_uniform(rng, 0.003, 0.3, count) * (time / len(order)) ** rng.uniform(0.3, 2, (count, 1))
    is_dropout = draw_mask(0.1) & (
        np.abs(time - rng.integers(len(order), size=(count, 1))) < len(order) / 300
    )
    return np.asarray(errors + draw_mask(0.4) * drift - rng.random((count, 1)) * is_dropout)


def _draw_noise(rng: Generator, photons: Array) -> Array:
    """Shot noise and dark noise, and in some frames impulses."""
    count = len(photons)
    deviation = np.sqrt(photons.mean(1, keepdims=True))
    dark = (rng.random((count, 1)) < 0.4) * _draw_log_uniform(rng, 0.3, 3, count)
    is_impulse = (rng.random((count, 1)) < 0.15) & (
        rng.random(photons.shape) < _draw_log_uniform(rng, 0.005, 0.1, count)
    )
    impulses = is_impulse * _draw_log_uniform(rng, 3, 20, count)
    return np.asarray(
        rng.poisson(photons) - photons + deviation * (dark + impulses) * rng.normal(size=photons.shape)
    )


@torch.no_grad()
def simulate_examples(images: Tensor, rng: Generator, targets_only: bool = False) -> Examples:
    """Frames of one random layout.

    `targets_only` draws resolution targets with most patterns in bright light. Their detail fills the image
    as noise does, and an overestimate costs them up to 40 dB.
    """
    size, model, count = (
        int(rng.choice([32, 64, 128], p=[0.3, 0.62, 0.08])),
        shipped_model(),
        _SCENES_PER_LAYOUT,
    )
    order, net = _draw_order(rng, size), build_method("net", model, size)
    if targets_only:
        order = orders.named_order("variance", size)[
            : size * size // rng.choice([1, 1, 2] if size < 128 else [1])
        ]
        shown = np.concatenate([scenes.draw(kind, count // 2, size, rng) for kind in ("bars", "star")]) + 1e-6
    else:
        shown = np.stack([_draw_scene(rng, images, size) for _ in range(count)])
    layout = build_layout(order, model.priors[size])
    alpha = _draw_log_uniform(rng, 100 if targets_only else 1, 1e5, count)
    photons = alpha * mean_readings(shown, order)
    noise = _draw_noise(rng, photons)
    variance = 2 * np.square(noise).mean(1, keepdims=True)
    counts = torch.tensor(photons + noise, dtype=torch.float32)

    measured = net.measure(counts, Detector.of(None), layout)
    true_variance = torch.tensor(variance, dtype=torch.float32) / (measured.unit * size) ** 2
    scores = []
    for log_error in _LOG_ERRORS:
        estimate = net.solve(
            measured._replace(variance=(true_variance * 2**log_error).clamp(1e-12, 1e12)), layout
        )
        scores.append(psnr_db(estimate.image.numpy() / alpha[..., None], shown))
    losses = torch.tensor(np.stack(scores, 1), dtype=torch.float32)

    def normalize(values: Array) -> Tensor:
        return torch.tensor(values / np.sqrt(variance), dtype=torch.float32)

    positive, negative = (photons + noise)[:, ::2], (photons + noise)[:, 1::2]
    differences, powers = normalize(positive - negative), []
    tile_power, block_powers = compute_tile_powers(differences, layout.noise)
    for _ in range(_SUM_VARIANTS):
        errors = _draw_sum_errors(rng, order, size, count) * 2 * photons.mean(1, keepdims=True)
        sums = normalize(positive + negative + errors)
        powers.append(compute_powers(sums, sums.mean(1, keepdim=True), differences, tile_power, layout.noise))
    _, features = describe_layout(order, size, walsh_variances(model.priors[size].spectrum))
    return Examples(
        torch.stack(powers, 1),
        block_powers,
        features.expand(count, -1),
        (losses[:, _LOG_ERRORS == 0] - losses).relu(),
    )


def _interpolate_losses(losses_db: Tensor, log_errors: Tensor) -> Tensor:
    lower = (torch.bucketize(log_errors, _LOG_ERRORS) - 1).clamp(0, len(_LOG_ERRORS) - 2)
    fraction = (log_errors - _LOG_ERRORS[lower]) / _LOG_ERRORS.diff()[lower]
    return losses_db.gather(1, lower).lerp(losses_db.gather(1, lower + 1), fraction.clamp_min(0)).relu()


def compute_loss(weights: dict[str, Tensor], examples: Examples, rows: Tensor, variants: Tensor) -> Tensor:
    network = condition_weights(weights, examples.layout_features[rows])
    variance = predict_variance(examples.powers[rows, variants], examples.block_powers[rows], network)
    log_errors = (variance + 1e-9).log2()
    losses_db = _interpolate_losses(examples.losses_db[rows], log_errors)
    return (losses_db + _LOG_ERROR_WEIGHT * log_errors.abs().log1p()).mean()


def fit_weights(examples: Examples, step_count: int, batch_size: int = 256) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)
    feature_count, band_count = examples.layout_features.shape[1], examples.block_powers.shape[1]
    shapes = {
        "block_weight": (_BLOCK_CHANNELS, band_count),
        "block_conditioning": (feature_count, _BLOCK_CHANNELS),
        "input_weight": (examples.powers.shape[2] + _BLOCK_CHANNELS + band_count, _HIDDEN_CHANNELS),
        "input_conditioning": (feature_count, _HIDDEN_CHANNELS),
        "hidden_weight": (_HIDDEN_CHANNELS, _HIDDEN_CHANNELS),
        "hidden_conditioning": (feature_count, _HIDDEN_CHANNELS),
        "output_weight": (_HIDDEN_CHANNELS, 1),
        "output_conditioning": (feature_count, 1),
    }
    weights = {
        name: (0.1 * torch.randn(shape, generator=generator)).requires_grad_()
        for name, shape in shapes.items()
    }
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, step_count, pct_start=0.1)
    for _ in range(step_count):
        rows = torch.randint(len(examples.powers), (batch_size,), generator=generator)
        variants = torch.randint(_SUM_VARIANTS, (batch_size,), generator=generator)
        optimizer.zero_grad()
        compute_loss(weights, examples, rows, variants).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimizer.step()
        schedule.step()
    return {name: values.detach() for name, values in weights.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path, help="photographs: an array file or a directory")
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH)
    parser.add_argument("--layouts", type=int, default=625, help=f"each has {_SCENES_PER_LAYOUT} frames")
    parser.add_argument("--steps", type=int, default=16000)
    arguments = parser.parse_args()
    images = load_images(arguments.images)
    seeds = range(arguments.layouts)
    parts = [
        simulate_examples(images, np.random.default_rng(seed), seed >= 0.8 * len(seeds)) for seed in seeds
    ]
    save_file(
        fit_weights(Examples(*map(torch.cat, zip(*parts, strict=True))), arguments.steps), arguments.output
    )


if __name__ == "__main__":
    main()
