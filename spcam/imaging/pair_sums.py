"""Robust filters for a sequence of pair sums, which follows the total light."""

import numpy as np

from spcam.arrays import Array

NEIGHBOUR_COUNT = 4  # on each side of a pair; the running median removes outliers of up to this many pairs
# A change of level is significant beyond this many median steps between consecutive sums. That is 8 standard
# deviations of the difference between two sums.
SIGNIFICANT_STEPS = 12.0


def gather_neighbours(values: Array) -> Array:
    """(n,) -> (n, 2 * NEIGHBOUR_COUNT + 1), repeating the first and last values at the edges."""
    indices = np.arange(len(values))[:, None] + np.arange(-NEIGHBOUR_COUNT, NEIGHBOUR_COUNT + 1)
    return values.take(indices, mode="clip")


def compute_running_median(values: Array) -> Array:
    return np.sort(gather_neighbours(values))[:, NEIGHBOUR_COUNT]


def compute_median(values: Array) -> float:
    return float(np.sort(values)[len(values) // 2])  # numpy.median takes ten times as long
