"""Quality of single frames."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from torch import Tensor

from spcam import orders, walsh
from spcam.arrays import Array
from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.evaluation.table import Table
from spcam.noise import Noise
from spcam.reconstruction.model import Model
from spcam.reconstruction.reconstructor import Reconstructor
from spcam.training import scenes
from spcam.training.images import resize

METHODS = ("direct", "tikhonov", "paper", "net")
_CASES = (512, 2), (512, 10), (512, 50), (512, 2500), (1024, 50)
_PAPERS_DETECTOR = Noise(1.54, 1070, 53)


def _build(method: str, patterns: int | Array, size: int, model: Model | None) -> Reconstructor:
    """`model` stands in for the shipped one in its own method and in the linear ones."""
    fits = model is not None and method in (model.method, "direct", "tikhonov")
    return Reconstructor(patterns, size, method, model if fits else None, IDEAL)


def _score(solver: Reconstructor, shown: Array, alpha: float, noise: Noise = IDEAL) -> float:
    counts = detect(alpha * mean_readings(shown, solver.order), np.random.default_rng(0), noise)
    return float(psnr_db(solver.with_noise(noise)(counts) / alpha, shown).mean())


def photographs(images: Tensor, model: Model | None) -> Table:
    shown = resize(images, 64).numpy()
    rows: list[list[str | float]] = [
        [method, *(_score(_build(method, m, 64, model), shown, alpha) for m, alpha in _CASES)]
        for method in METHODS
    ]
    header = ["M, alpha", *(f"{m}, {alpha}" for m, alpha in _CASES)]
    return Table(f"Mean PSNR in dB of {len(shown)} images at 64 x 64", header, rows)


def sweep(images: Tensor, model: Model | None, count: int = 24) -> Table:
    """How `net` fares against the better linear method over sizes, orders, M, light levels and detectors."""
    rng = np.random.default_rng(1)
    gains: dict[str, list[tuple[float, str]]] = {}
    for size in walsh.SIZES:
        sets = {kind: scenes.draw(kind, count, size, rng) for kind in scenes.SCENES}
        sets["photographs"] = resize(images[:count], size).numpy()
        frames = [("variance", size * size // share) for share in (64, 16, 8, 2, 1)]
        frames += [(name, size * size // 6) for name in orders.NAMES[1:]]
        for order, m in frames:
            indices = orders.named_order(order, size)[:m]
            solvers = [_build(method, indices, size, model) for method in ("net", "tikhonov", "direct")]
            lights = [*product((2, 50, 2500, 1e6), [IDEAL]), (10, _PAPERS_DETECTOR)]
            for (kind, shown), (alpha, noise) in product(sets.items(), lights):
                net, *linear = (_score(solver, shown, alpha, noise) for solver in solvers)
                case = f"size {size}, {order}, M = {m}, alpha {alpha:g}" + ", dark noise" * (
                    noise is not IDEAL
                )
                gains.setdefault(kind, []).append((net - max(linear), case))
    rows: list[list[str | float]] = [
        [kind, float(np.mean([gain for gain, _ in found])), *min(found)] for kind, found in gains.items()
    ]
    title = f"Gain in dB of net over the better of tikhonov and direct, in {len(gains['photographs'])} cases"
    return Table(title, ["scenes", "mean", "least", "where"], rows)


def total_light(images: Tensor, model: Model | None) -> Table:
    shown, alphas = resize(images[:200], 64).numpy(), (1e2, 1e4, 1e6)
    rows: list[list[str | float]] = []
    for method in METHODS:
        solver = _build(method, 512, 64, model)
        light = mean_readings(shown, solver.order)
        totals = [solver(detect(a * light, np.random.default_rng(0))).sum((1, 2)) / a for a in alphas]
        rows.append([method, *(100 * float(np.abs(t / shown.sum((1, 2)) - 1).max()) for t in totals)])
    return Table(
        "Largest error of the total light in %, M = 512", ["alpha", *(f"{a:g}" for a in alphas)], rows
    )


def recording(counts: Array, order: Array, size: int, model: Model | None) -> Table:
    """How well the first M pairs of a real, uncalibrated frame predict the coefficients of the others."""
    reference = Reconstructor(order, size, "direct")(counts)
    span, lengths = np.ptp(reference), [m for m in (256, 512, 1024, 2048) if m < len(order)]

    def score(method: str, m: int) -> float:
        image = _build(method, order[:m], size, model).with_noise(None)(counts[: 2 * m])
        errors = walsh.transform(image - reference).ravel()[order[m:]] / size
        return float(10 * np.log10((span * size) ** 2 / np.square(errors).sum()))

    rows: list[list[str | float]] = [[method, *(score(method, m) for m in lengths)] for method in METHODS]
    return Table("PSNR in dB of the coefficients that were left out", ["M", *map(str, lengths)], rows)


def cube(name: str, bands: Array, model: Model | None, alphas: Sequence[float] = (2, 50, 2500)) -> Table:
    """`bands` (wavelengths, size, size) in [0, 1]."""
    solver = _build("net", 512, bands.shape[-1], model)
    light = mean_readings(bands, solver.order)
    alone: list[str | float] = ["each band alone"]
    together: list[str | float] = ["cube"]
    for alpha in alphas:
        counts = detect(alpha * light, np.random.default_rng(0))
        alone.append(float(psnr_db(solver(counts) / alpha, bands).mean()))
        together.append(float(psnr_db(np.moveaxis(solver.cube(counts.T), -1, 0) / alpha, bands).mean()))
    title = f"Mean PSNR in dB of the {len(bands)} bands of {name}, net, M = 512"
    return Table(title, ["alpha", *(f"{alpha:g}" for alpha in alphas)], [alone, together])
