"""Realistic inputs, on which backends are traced, checked and timed."""

import numpy as np

from spcam import walsh
from spcam.arrays import Array
from spcam.noise import Noise
from spcam.reconstruction.linear import Detector


def _measure_scene(order: Array, size: int) -> Array:
    """The expected counts (2M,) of a bright rectangle on a ramp."""
    scene = np.linspace(2, 4, size * size).reshape(size, size)
    scene[: size // 3, size // 5 : size // 2] += 8
    coefficients = walsh.transform(scene).ravel()
    return np.asarray((coefficients[0] + np.outer(coefficients[order], [1, -1])).clip(0).ravel())


def build_frame_example(order: Array, size: int, frame_count: int = 1) -> list[Array]:
    """Counts (frame_count, 2M), and the fields of an ideal Detector."""
    counts = np.random.default_rng(0).poisson(_measure_scene(order, size), (frame_count, 2 * len(order)))
    return [counts.astype(np.float32), *Detector.build_columns(Noise(), frame_count)]


def build_cube_example(order: Array, size: int, wavelength_count: int) -> list[Array]:
    """Spectra (2M, wavelength_count), and the fields of an ideal Detector."""
    light = np.outer(_measure_scene(order, size), np.linspace(1, 2, wavelength_count)).astype(np.float32)
    spectra = light + np.sqrt(light) * np.random.default_rng(0).standard_normal(light.shape, np.float32)
    return [spectra, *Detector.build_columns(Noise(), wavelength_count)]
