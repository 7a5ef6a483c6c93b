"""The PSNR that `net` loses without a calibration, against the same readings with the true noise model.

    python benchmarks/uncalibrated_noise.py IMAGES [--count N]

Each case is one kind of scene, order, M, light level and rig, and its loss is the mean over its scenes.
"""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from scipy import signal

from spcam import orders
from spcam.arrays import Array
from spcam.evaluation.protocol import mean_readings, psnr_db
from spcam.evaluation.table import Table
from spcam.reconstruction.layout import Layout, build_layout
from spcam.reconstruction.linear import Detector, Method
from spcam.reconstruction.methods import build_method
from spcam.reconstruction.model import shipped_model
from spcam.training import scenes
from spcam.training.images import load_images, resize

SIZE = 64
FRAMES = [
    *(("variance", pair_count) for pair_count in (256, 512, 1024, 4096)),
    *((name, 1024) for name in ("zigzag", "natural", "random")),
]
ALPHAS = 2, 10, 50, 2500
# The lamp's flicker, its drift over the frame, and the pattern dependence of the sums, as fractions.
RIGS = {
    "stable": (0, 0, 0),
    "flicker": (0.02, 0, 0),
    "drift": (0, 0.1, 0),
    "pattern-dependent sums": (0, 0, 0.01),
    "all": (0.02, 0.1, 0.03),
}
OFFSET_COUNTS = 1000
MAX_LOSS_DB = 0.5


def simulate_readings(photons: Array, rig: tuple[float, float, float], rng: Generator) -> tuple[Array, Array]:
    """Counts (n, 2M), and the variance (n, 1) of their differences about those under the drift alone."""
    flicker, drift, dependence = rig
    correlation = 0.98  # between successive readings
    lamp = signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=photons.shape))
    expected = photons * np.linspace(1, 1 - drift, photons.shape[1])
    noisy = rng.poisson(expected * (1 + flicker * lamp))
    errors = noisy - expected
    stray = dependence * rng.normal(size=photons.shape[1] // 2).repeat(2) * photons.mean(1, keepdims=True)
    variance = np.square(errors[:, ::2] - errors[:, 1::2])[:, 1:].mean(1, keepdims=True)
    return noisy + stray + OFFSET_COUNTS, variance + 1e-3


@torch.no_grad()
def compute_losses_db(
    net: Method, layout: Layout, counts: Array, variance: Array, shown: Array, alpha: float
) -> Array:
    estimated = net.measure(torch.tensor(counts, dtype=torch.float32), Detector.of(None), layout)
    true_variance = torch.tensor(variance, dtype=torch.float32) / (estimated.unit * SIZE) ** 2
    reference, score = (
        psnr_db(net.solve(measured, layout).image.numpy() / alpha, shown)
        for measured in (estimated._replace(variance=true_variance), estimated)
    )
    return np.asarray(reference - score)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path, help="photographs; the last ones are used")
    parser.add_argument("--count", type=int, default=24, help="scenes of each kind")
    arguments = parser.parse_args()
    rng, model = np.random.default_rng(1), shipped_model()
    sets = {"photographs": resize(load_images(arguments.images)[-arguments.count :], SIZE).numpy()}
    sets |= {kind: scenes.draw(kind, arguments.count, SIZE, rng) for kind in scenes.SCENES}
    net = build_method("net", model, SIZE)
    cases = defaultdict(list)
    for name, pair_count in FRAMES:
        order = (np.arange(SIZE**2) if name == "natural" else orders.named_order(name, SIZE))[:pair_count]
        layout = build_layout(order, model.priors[SIZE])
        for (kind, shown), alpha, rig in product(sets.items(), ALPHAS, RIGS):
            counts, variance = simulate_readings(alpha * mean_readings(shown, order), RIGS[rig], rng)
            loss = float(compute_losses_db(net, layout, counts, variance, shown, alpha).mean())
            cases[kind].append((loss, f"{name}, M = {pair_count}, alpha {alpha}, {rig}"))
    rows: list[list[str | float]] = []
    for kind, results in cases.items():
        losses = np.array([loss for loss, _ in results])
        rows.append([kind, float(losses.mean()), str((losses > MAX_LOSS_DB).sum()), *max(results)])
    title = f"Loss in dB without a calibration, in {len(cases['photographs'])} cases"
    print(Table(title, ["scenes", "mean", f"cases over {MAX_LOSS_DB}", "largest", "where"], rows).markdown())


if __name__ == "__main__":
    main()
