"""Matched filters at several scales, over the wavelengths (bands) and over the pixels (Gaussian atoms)."""

from functools import lru_cache

import numpy as np

from spcam.arrays import Array

_MAX_BIN_COUNT = 256


def get_bin_starts(channel_count: int) -> Array:
    """The first channel of each bin. A bin is about as wide as a spectrometer's resolution."""
    return np.arange(0, channel_count, -(-channel_count // _MAX_BIN_COUNT))


def sum_bins(rows: Array) -> Array:
    """Sums (bins, n) over the adjacent channels of `rows` (n, channels)."""
    return np.asarray(np.add.reduceat(rows, get_bin_starts(rows.shape[1]), axis=1).T)


def sum_bands(bins: Array) -> Array:
    """Sums (bands, n) of `bins` (bins, n) under binomial windows of every octave of width."""
    levels = [bins]
    while len(bins) > 1:
        bins = np.concatenate([bins[:1], bins[:-1] + bins[1:], bins[-1:]])
        bins = bins[:-1:2] + bins[1::2]
        levels.append(bins)
    return np.concatenate(levels)


@lru_cache(maxsize=32)
def get_gaussian_profiles(size: int, count: int, sigma_px: float) -> Array:
    """`count` evenly spaced Gaussians (count, size) across an image, each with a sum of 1."""
    centers = (np.arange(count)[:, None] + 0.5) * size / count
    exponents = np.square((np.arange(size) + 0.5 - centers) / sigma_px) / 2
    profiles = np.exp(-exponents) * (exponents < 16)  # denormal tails would slow every product
    return np.asarray(profiles / profiles.sum(1, keepdims=True), np.float32)


def blur_images(images: Array, sigma_px: float) -> Array:
    """A Gaussian blur of `images` (..., size, size)."""
    kernel = get_gaussian_profiles(images.shape[-1], images.shape[-1], sigma_px)
    return np.asarray(kernel @ images @ kernel.T)
