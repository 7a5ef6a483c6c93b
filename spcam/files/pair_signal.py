"""Robust statistics of a sequence of pair sums, which follows the total light."""

import numpy as np

from spcam.arrays import Array


def estimate_noise_std(sums: Array) -> float:
    """The noise of one sum, from the steps between neighbours, which ignore drift."""
    steps = np.abs(np.diff(sums))
    # The second term serves counts so low that most steps are zero.
    return float(max(np.median(steps) / 0.954, np.quantile(steps, 0.9) / 2.33))


def compute_running_median(values: Array, width: int) -> Array:
    """`width` is odd. The values are mirrored at both ends."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, width // 2, "reflect"), width)
    return np.asarray(np.partition(windows, width // 2)[:, width // 2])
