"""Multi-scale dictionaries of Gaussian atoms, over the pixels and over the wavelengths.

They depend only on shapes. The caches are unbounded, because a captured CUDA graph keeps their addresses.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spcam import walsh
from spcam.arrays import Array
from spcam.reconstruction.batching import allocate_matrix, can_branch, get_chunk_length

_WIDTH_RATIO = 1.8  # between successive spatial scales
_SIGMA_PER_WIDTH = 0.38  # of the Gaussian that correlates best with a box
_MAX_UNBINNED_BANDS = 1024  # with more bands, the narrowest spectral atom spans four
_SURROUND_RATIO = 3
_SAMPLE_COUNT = 256
_BOX_EXTENTS = np.linspace(0.05, 0.93, 8)


class SpatialAtoms(NamedTuple):
    """A atoms in S scales. Each is the outer product of two of its scale's profiles."""

    walsh: Tensor  # (size, size) orthonormal
    profiles: Tensor  # (2, P, size) as Walsh coefficients: the atom's, and its surround's with the same sum
    powers: Tensor  # (3, P, size) products of those: atom squared, atom times surround, surround squared
    profile_counts: list[int]  # for each scale
    profile_indices: Tensor  # (A, 2) vertical and horizontal
    pair_indices: Tensor  # (A,) the same, as indices into a flattened (P, P)
    geometry: Tensor  # (A, 3) the centre's row and column and the width, in pixels from the image's corner
    neighbors: Tensor  # (27, A) nine each in the next smaller, the same and the next larger scale
    scales: Tensor  # (A,)
    samples: Tensor  # (S, _SAMPLE_COUNT) atoms spread over the image
    box_edges: Tensor  # (n, 2) the candidates for a box's start and end, in widths from an atom's centre


class SpectralAtoms(NamedTuple):
    """The R rows of `build_pyramid`."""

    geometry: Tensor  # (R, 2) the centre and the standard deviation, in bands
    gains: Tensor  # (R, 1) give unit variance for white noise
    neighbors: Tensor  # (9, R)
    bands: Tensor  # (L,) their indices
    # Gaussians exp(-(scale * x + offset) ** 2), with x in standard deviations from an atom's centre:
    fit_scales: Tensor  # (n, 1) the candidates for a line
    fit_offsets: Tensor  # (n, 1)
    basis_offsets: Tensor  # (m, 1) a basis for any line shape, with a scale of 1


def _find_neighbors(centers: Sequence[Array], dimension_count: int) -> Array:
    """For each atom, the 3 ** `dimension_count` nearest ones in its scale and in both adjacent scales."""
    starts = np.cumsum([0, *(len(axis) ** dimension_count for axis in centers)])
    tables = []
    for scale, axis in enumerate(centers):
        columns = []
        for other in np.clip([scale - 1, scale, scale + 1], 0, len(centers) - 1):
            count = len(centers[other])
            nearest = np.interp(axis, centers[other], np.arange(count)).round().astype(np.int64)
            indices = (nearest[:, None] + [-1, 0, 1]).clip(0, count - 1)
            if dimension_count == 2:
                indices = (indices[:, None, :, None] * count + indices[None, :, None, :]).reshape(-1, 9)
            columns.append(starts[other] + indices)
        tables.append(np.hstack(columns))
    return np.vstack(tables).T.copy()


def _to_device(values: Array, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else torch.int64).to(device)


def get_spatial_atoms(size: int, pattern_count: int, device: torch.device) -> SpatialAtoms:
    """The finest scale follows the resolution of `pattern_count` patterns, in steps of half an octave."""
    half_octaves = round(math.log2(size * size / pattern_count))
    return _build_spatial_atoms(size, 2 ** (min(half_octaves, 4) / 2), device)


@cache
def _build_spatial_atoms(size: int, resolution: float, device: torch.device) -> SpatialAtoms:
    finest = max(1, resolution)
    widths = finest * _WIDTH_RATIO ** np.arange(math.log(0.7 * size / finest, _WIDTH_RATIO))
    counts = [round(size / max(1, width / 3, 0.7 * resolution)) for width in widths]
    centers = [(np.arange(count) + 0.5) * size / count for count in counts]
    if counts[1] == size:  # the second scale matches two pixels, so it is centred between them
        centers[1] += 0.5
    all_centers, all_widths = np.concatenate(centers), np.repeat(widths, counts)
    offsets = (np.arange(size) + 0.5 - all_centers[:, None]) / (_SIGMA_PER_WIDTH * all_widths[:, None])
    basis = walsh.matrix(size) / math.sqrt(size)
    gaussians = np.exp(-0.5 * np.stack([offsets, offsets / _SURROUND_RATIO]) ** 2)
    profiles = gaussians / gaussians.sum(2, keepdims=True) * all_widths[:, None] @ basis
    profile_scales = np.repeat(np.arange(len(counts)), counts)
    indices = np.argwhere(profile_scales[:, None] == profile_scales)
    scales = profile_scales[indices[:, 0]]
    rng = np.random.default_rng(0)
    samples = [
        np.resize(rng.permutation(np.flatnonzero(scales == s)), _SAMPLE_COUNT) for s in range(len(counts))
    ]
    return SpatialAtoms(
        _to_device(basis, device),
        _to_device(profiles, device),
        _to_device(profiles[[0, 0, 1]] * profiles[[0, 1, 1]], device),
        counts,
        _to_device(indices, device),
        _to_device(indices @ [len(all_centers), 1], device),
        _to_device(np.c_[all_centers[indices], widths[scales]], device),
        _to_device(_find_neighbors(centers, 2), device),
        _to_device(scales, device),
        _to_device(np.array(samples), device),
        _to_device(np.array([(-start, end) for start in _BOX_EXTENTS for end in _BOX_EXTENTS]), device),
    )


def build_pyramid(*blocks: Tensor) -> Tensor:
    """The columns of `blocks` (L, n), smoothed at every octave of width: (R, sum of n)."""
    first = blocks[0]
    if not can_branch(first):
        return _stack_levels(torch.cat(blocks, 1))
    chunks = [chunk for block in blocks for chunk in block.split(get_chunk_length(first, len(first)), 1)]
    lengths = [chunk.shape[1] for chunk in chunks]
    pyramid = allocate_matrix(first, len(get_spectral_atoms(len(first), first.device).gains), sum(lengths))
    for chunk, output in zip(chunks, pyramid.split(lengths, 1), strict=True):
        output.copy_(_stack_levels(chunk.contiguous()))
    return pyramid


def _stack_levels(bands: Tensor) -> Tensor:
    """Each level has half the rows of the one before."""
    level = bands[None, :, None].permute(0, 3, 1, 2)  # channels last is ten times faster on a CPU
    levels = [bands] if len(bands) <= _MAX_UNBINNED_BANDS else []
    while level.shape[2] > 1:
        level = functional.avg_pool2d(level, (4, 1), (2, 1), (1, 0), ceil_mode=True, divisor_override=2)
        levels.append(level[0, :, :, 0].T)
    return torch.cat(levels)


@cache
def get_spectral_atoms(band_count: int, device: torch.device) -> SpectralAtoms:
    centers, sigmas, gains = [], [], []
    kernel, stride, count = np.ones(1), 1, band_count
    while True:
        if stride > 1 or band_count <= _MAX_UNBINNED_BANDS:
            centers.append(np.arange(count) * stride + (stride - 1) / 2)
            sigmas.append(np.full(count, 0.62 * stride))
            gains.append(np.full(count, 1 / np.linalg.norm(kernel)))
        if count == 1:
            break
        kernel = np.sum([np.pad(kernel, (tap * stride, (3 - tap) * stride)) for tap in range(4)], 0) / 2
        stride, count = 2 * stride, (count + 1) // 2
    scales = np.array([0.5, 0.5**0.5, 1])
    return SpectralAtoms(
        _to_device(np.c_[np.concatenate(centers), np.concatenate(sigmas)], device),
        _to_device(np.concatenate(gains)[:, None], device),
        _to_device(_find_neighbors(centers, 1), device),
        _to_device(np.arange(float(band_count)), device),
        _to_device(np.repeat(scales, 3)[:, None], device),
        _to_device(np.outer(scales, [-0.55, 0, 0.55]).reshape(-1, 1), device),
        _to_device(np.linspace(-3, 3, 7)[:, None], device),
    )
