"""The scoring protocol: Poisson readings of scenes in [0, 1], and PSNR with a range of 1."""

import numpy as np
import torch
from numpy.random import Generator

from spcam.arrays import Array
from spcam.noise import Noise
from spcam.training.simulation import expected_readings

IDEAL = Noise()
CAP_DB = 50.0


def mean_readings(scenes: Array, indices: Array) -> Array:
    return expected_readings(torch.tensor(scenes, dtype=torch.float64), torch.tensor(indices)).numpy()


def detect(photons: Array, rng: Generator, noise: Noise = IDEAL) -> Array:
    """Eq. 1: counts for the expected photons."""
    counts = noise.gain * rng.poisson(photons) + noise.dark_mean
    return np.asarray(counts + noise.dark_std * rng.standard_normal(counts.shape), np.float32)


def psnr_db(images: Array, scenes: Array) -> Array:
    """One score for each image, capped at 50 dB."""
    errors = np.square(images - scenes).mean((-2, -1))
    return np.asarray(-10 * np.log10(np.maximum(errors, 10 ** (-CAP_DB / 10))))
