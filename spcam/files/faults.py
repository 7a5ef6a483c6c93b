"""Finds failed reads, lamp dropouts and clipping in another program's readings."""

import numpy as np

from spcam.arrays import Array
from spcam.files.arrays import Table
from spcam.files.pair_signal import compute_running_median, estimate_noise_std

# The full scales of converters of 10 to 18 bits, and the count at which an Ocean QE Pro clips.
_KNOWN_CEILINGS = (*(2**bits - 1 for bits in (10, 12, 14, 15, 16, 18)), 200_000)
_MIN_PLATEAU_READINGS = 6
_DROPOUT_LIGHT_SHARE = 0.6
_MIN_DROPOUT_FRAME_PAIRS = 16


def find_failed_reads(totals: Array, lit: Array, dark_offset: bool) -> Array:
    """A zero is a true reading only where the other half of its pair holds all the light."""
    finite = np.isfinite(totals)
    halves = np.abs(np.where(finite, totals, 0)).reshape(-1, 2)
    sums = halves.sum(axis=1)
    if not sums.any():
        return np.ones_like(finite)
    # Without a dark offset zeros are common, and the margin allows for drift and shot noise.
    explained = sums >= (0.98 if dark_offset else 0.7) * np.median(sums[sums > 0])
    return np.asarray(~finite | (~lit & ~explained.repeat(2)))


def find_dropouts(pairs: Array, order: Array) -> Array:
    """Which of a frame's `pairs` (pairs, 2), summed over the channels and NaN if failed, lack light.

    The reference is the median pair, limited by the all-on contrast, so ambient light causes no dropout.
    """
    is_dropout, is_valid = np.zeros(len(pairs), bool), np.isfinite(pairs).all(axis=1)
    pairs, all_on = pairs[is_valid].astype(float), order[is_valid] == 0
    if len(pairs) < _MIN_DROPOUT_FRAME_PAIRS:
        return is_dropout
    # Without the all-off reading, the dark level is only known not to exceed zero or any reading.
    halves = pairs - pairs.min(initial=np.inf if all_on.any() else 0)
    light = halves.sum(axis=1)
    if light.min() >= _DROPOUT_LIGHT_SHARE * light.max():
        return is_dropout
    noise_std, contrast = estimate_noise_std(light), np.abs(np.diff(pairs[all_on])).sum()
    reference, smoothed = np.median(light), compute_running_median(light, 15)
    if all_on.any() and contrast < 0.1 * smoothed.max():  # either the all-on pair or the scene is dark
        largest_step = np.abs(smoothed[4:] - smoothed[:-4]).max()
        is_abrupt = largest_step > max(smoothed.max() / 2, 0.01 * abs(pairs.mean()))  # unlike a dark drift
        # Before a rise of ambient light, the dimmer pairs still respond to their patterns.
        dim_contrasts = np.abs(np.diff(pairs[smoothed < smoothed.max() / 2]))
        if not is_abrupt or np.count_nonzero(dim_contrasts > 8 * noise_std) > 4:
            return is_dropout
        reference = smoothed.max()
    elif all_on.any():
        reference = np.clip(reference, 0.6 * contrast, 1.4 * contrast)
    threshold = _DROPOUT_LIGHT_SHARE * reference
    is_low = light < min(threshold, reference - 7 * noise_std)
    is_low |= (smoothed < min(threshold, reference - 4 * noise_std)) & (light < threshold)
    # A nonlinear detector lowers the sum of a pair that has all the light in one half.
    is_dropout[is_valid] = is_low & (halves.max(axis=1) < 0.8 * max(contrast, threshold / 0.8))
    return is_dropout


def find_ceiling(table: Table, row_peaks: Array) -> float | None:
    """The value at which the detector clips, if the largest reading is a full scale or a plateau."""
    peak = row_peaks.max(initial=-np.inf, where=np.isfinite(row_peaks))
    rows = np.flatnonzero(row_peaks == peak)[:64]
    if peak in _KNOWN_CEILINGS:
        return float(peak)
    # Repeated frames and noise-free channels also tie at the peak, but with identical surroundings.
    middle = table[len(row_peaks) // 2 : len(row_peaks) // 2 + 1][0]
    contexts: set[tuple[float, float]] = set()
    for row in rows:
        pair = table[row & ~1 : (row & ~1) + 2]
        is_clipped = pair[row & 1] == peak
        contexts.update(zip(pair[~row & 1, is_clipped], middle[is_clipped], strict=True))
    next_peak = row_peaks.max(initial=-np.inf, where=row_peaks < peak)
    is_piled_up = np.count_nonzero(row_peaks == next_peak) <= max(np.count_nonzero(row_peaks == peak) / 4, 1)
    return float(peak) if len(contexts) >= _MIN_PLATEAU_READINGS and is_piled_up else None
