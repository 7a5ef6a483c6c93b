"""False refusals and misses of the plausibility check, on simulated plain readings.

python benchmarks/plausibility.py IMAGES.npz [--cases 1200]

IMAGES.npz holds grey photographs as `images`, (count, rows, columns) in uint8.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from spcam import walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import bases, opening, order_files
from spcam.files.options import Basis, ReadOptions

KINDS = ("photograph", "spots", "bars", "bar chart", "checkerboard", "spot grid", "flat field", "speckle")
MIN_SIGNAL_TO_NOISE = 8  # of the all-on pair; below that the readings are noise, which is refused by design


def make_scene(kind: str, size: int, images: Array, rng: np.random.Generator) -> Array:
    rows, columns = np.mgrid[:size, :size]
    period, scene = int(rng.choice([2, 3, 4, 5, 6, 8, 11, 16])), np.zeros((size, size))
    offset = rng.integers(period)
    match kind:
        case "photograph":
            scene = ndimage.zoom(rng.choice(images) / 255, size / images.shape[1], order=1)
        case "spots":
            count = rng.choice([1, 2, 5, 20, 100])
            scene[*rng.integers(size, size=(2, count))] = rng.uniform(0.3, 1, count)
            scene = ndimage.gaussian_filter(scene, rng.choice([0, 0, 0.7, 1.5]))
        case "bars":
            angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
            scene[(columns * np.cos(angle) + rows * np.sin(angle) + offset + 1e-6) % period < period / 2] = 1
            if rng.random() < 0.5:
                scene *= (abs(columns - size / 2 - offset) < size / 3) & (abs(rows - size / 2) < size / 4)
        case "bar chart":
            for width in (1, 1, 2, 2, 3, 4):
                bars = np.tile(np.repeat([1, 0, 1, 0, 1], width), (5 * width, 1))
                top, left = rng.integers(size - 5 * width, size=2)
                scene[top : top + 5 * width, left : left + 5 * width] = np.rot90(bars, rng.integers(2))
            scene = scene if rng.random() < 0.5 else 1 - scene
        case "checkerboard":
            scene[((rows + offset) // period + (columns + offset) // period) % 2 == 0] = 1
        case "spot grid":
            scene[offset :: period + 3, offset :: period + 3] = 1
            scene = ndimage.gaussian_filter(scene, rng.choice([0, 0.8]))
        case "flat field":
            scene = (
                1 - rng.choice([0, 0.5]) * ((rows - size / 2) ** 2 + (columns - size / 2.3) ** 2) / size**2
            )
        case "speckle":
            blur = rng.choice([0, 1, 2])
            scene = (ndimage.gaussian_filter(rng.normal(size=(2, size, size)), (0, blur, blur)) ** 2).sum(0)
    return np.asarray(scene / scene.max())


def measure_scene(scene: Array, sequencies: Array, rng: np.random.Generator) -> Array | None:
    """Readings with shot noise, drift, flicker, an offset and read noise; None if they are only noise."""
    coefficients = walsh.transform(scene)
    total, measured = coefficients[0, 0], coefficients[*sequencies]
    light = np.stack([total + measured, total - measured], axis=1).ravel().clip(0) / 2
    if rng.random() < 0.15:
        return light
    alpha, read_noise = rng.choice([0.3, 2, 10, 100, 2500, 1e5]), rng.choice([0, 3, 16])
    if alpha * total < MIN_SIGNAL_TO_NOISE * np.sqrt(alpha * total + 2 * read_noise**2):
        return None
    lamp = 1 - rng.choice([0, 0.1, 0.37]) * np.linspace(0, 1, len(light))
    lamp *= 1 + rng.choice([0, 0, 0.002, 0.01]) * rng.normal(size=len(measured)).repeat(2)
    lamp *= 1 + rng.choice([0, 0, 0.002]) * rng.normal(size=len(light))
    return np.asarray(
        rng.poisson(alpha * light * lamp) + rng.normal(rng.choice([0, 1000]), read_noise, len(light))
    )


def make_mistakes(
    scene: Array, readings: Array, options: dict[str, Any], rng: np.random.Generator
) -> Iterator[tuple[str, Array, dict[str, Any]]]:
    """Each mistake's name, with the readings and options that result from it."""
    pairs = readings.reshape(-1, 2)
    other_order = rng.choice([name for name in order_files.NAMES if name != options["order"]])
    yield "wrong order", readings, options | {"order": str(other_order)}
    yield (
        "wrong basis",
        readings,
        options | {"basis": "walsh" if options["basis"] != "walsh" else "sylvester"},
    )
    yield "unknown order", np.r_[pairs[:1], rng.permutation(pairs[1:])].ravel(), options
    rows = np.arange(len(readings))
    yield "alternating halves", readings[rows ^ (rows >> 1 & 1)], options
    yield "halves in blocks", pairs.T.ravel(), options
    yield "coefficients", pairs[:, 0] - pairs[:, 1], options | {"frame_patterns": len(pairs) // 2}
    yield "positive halves only", pairs[:, 0], options | {"frame_patterns": len(pairs) // 2}
    frequencies = np.fft.fftfreq(len(scene))
    by_radius = np.argsort(np.hypot(frequencies[:, None], frequencies), axis=None, kind="stable")
    phases = np.exp(2j * np.pi * np.arange(steps := rng.choice([3, 4])) / steps)
    fringes = (
        scene.sum() + (np.fft.fft2(scene).flat[by_radius][:, None] * phases).real.ravel()[: len(readings)]
    )
    yield "Fourier patterns", rng.poisson(1000 * fringes.clip(0)), options
    shortened = np.delete(readings, rng.integers(2, len(readings) // 8))
    yield "missing reading", shortened, options | {"frame_patterns": len(pairs) - 1}


def read_image(path: Path, readings: Array, options: dict[str, Any]) -> tuple[Array | None, str]:
    """The direct image without its mean, or None if it is refused; and the refusal or the warnings."""
    np.save(path, readings)
    try:
        recording = opening.read(path, ReadOptions(**options))
    except InputError as error:
        return None, str(error)
    raw, grid = recording.raw(), np.zeros((recording.setup.size,) * 2)
    grid.flat[raw.indices] = raw.counts[::2, 0] - raw.counts[1::2, 0]
    grid[0, 0] = 0
    return walsh.transform(grid), " ".join(recording.frame_warnings.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--cases", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--verbose", action="store_true", help="print each false refusal and warning")
    arguments = parser.parse_args()
    images, rng = np.load(arguments.images)["images"], np.random.default_rng(arguments.seed)
    trials, errors = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "readings.npy"
        for case in range(arguments.cases):
            kind, size = KINDS[case % len(KINDS)], int(rng.choice([32, 64, 64]))
            pair_count = min(int(rng.choice([32, 128, 256, 512, 1024, 4096])), size**2)
            name = str(rng.choice(order_files.NAMES))
            basis: Basis = "sylvester" if name in ("natural", "random") and rng.random() < 0.5 else "walsh"
            sequencies = bases.compute_sequencies(
                order_files.get_named_order(name, size)[:pair_count], size, basis
            )
            scene = make_scene(kind, size, images, rng)
            if (readings := measure_scene(scene, sequencies, rng)) is None:
                continue
            options: dict[str, Any] = {"order": name, "size": size, "basis": basis}
            expected, message = read_image(path, readings, options)
            for label, is_error in (
                ("refused", expected is None),
                ("flagged", expected is not None and message),
            ):
                trials[f"{label}: {kind}"] += 1
                errors[f"{label}: {kind}"] += bool(is_error)
            if message and arguments.verbose:
                print(kind, pair_count, options, message.removeprefix(str(path))[:170])
            if kind != "photograph" or expected is None or pair_count < 256:
                continue
            # Only a mistake that spoils an image which stands above its noise can be missed.
            noise_energy = np.var(np.diff(readings[::2] + readings[1::2])) / 2 * pair_count
            if np.mean(expected**2) < 3 * noise_energy:
                continue
            for mistake, changed, changed_options in make_mistakes(scene, readings, options, rng):
                image, _ = read_image(path, changed, changed_options)
                views = (
                    []
                    if image is None
                    else [np.rot90(view, turns) for view in (image, image.T) for turns in range(4)]
                )
                is_spoilt = (
                    bool(views)
                    and max(np.corrcoef(view.ravel(), expected.ravel())[0, 1] for view in views) < 0.7
                )
                label = (
                    f"missed, {'1024 pairs or more' if pair_count >= 1024 else '256 or 512 pairs'}: {mistake}"
                )
                trials[label] += image is None or is_spoilt
                errors[label] += is_spoilt
    for label in sorted(trials):
        print(f"{label:<52}{errors[label]:>4} of {trials[label]}")


if __name__ == "__main__":
    main()
