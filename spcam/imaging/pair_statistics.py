"""What the verified pairs show about the light and the noise, independently of any reconstruction."""

import math
from collections import deque

import numpy as np

from spcam.arrays import Array
from spcam.imaging.pair_sums import SIGNIFICANT_STEPS, compute_median, compute_running_median

MIN_NOISE_PAIRS = 8
_NOISE_PAIRS = 128
# Pair sums also fall with a pattern's spatial frequency, so they prove only an almost complete outage.
# Acquisition detects smaller changes from its sync patterns, and marks the block's verdict.
_OUTAGE_LIGHT_SHARE = 0.1


class PairStatistics:
    """`has_light_change` describes the estimate: it holds until a frame is measured in steady light."""

    def __init__(self) -> None:
        self.has_light_change = False
        self._provisional: list[tuple[Array, Array]] = []  # pairs (n, 2, channels), and their sums
        self._provisional_all_on: list[float] | None = None
        self._recent_pairs: deque[Array] = deque(maxlen=_NOISE_PAIRS)
        self._all_on_pair: list[float] | None = None  # the newest, summed over the channels
        self.begin_frame(continues_average=False)

    def begin_frame(self, continues_average: bool) -> None:
        self._sums: list[Array] = []
        if not continues_average:
            self._lowest_sum, self._highest_sum, self._is_marked = math.inf, -math.inf, False

    def add_pairs(self, indices: Array, signal: Array) -> None:
        pairs = signal.reshape(len(indices), 2, -1)
        self._provisional.append((pairs, np.einsum("phc->p", pairs)))  # now, while `signal` is in the cache
        if np.count_nonzero(indices) < len(indices):
            self._provisional_all_on = pairs[indices.argmin()].sum(axis=1).tolist()

    def rollback_block(self) -> None:
        self._provisional, self._provisional_all_on = [], None

    def commit_block(self, is_marked: bool) -> None:
        """`is_marked` is whether acquisition found a change of light in this block."""
        for pairs, sums in self._provisional:
            self._sums.append(sums)
            self._recent_pairs.extend(pairs[-_NOISE_PAIRS:])
        self._all_on_pair = self._provisional_all_on or self._all_on_pair
        self._provisional, self._provisional_all_on = [], None
        self._is_marked |= is_marked
        self.has_light_change |= is_marked

    def end_frame(self) -> None:
        sums, self._sums = np.concatenate(self._sums), []
        if len(sums) >= MIN_NOISE_PAIRS:
            smoothed = compute_running_median(sums)
            low = self._lowest_sum = min(self._lowest_sum, float(smoothed.min()))
            high = self._highest_sum = max(self._highest_sum, float(smoothed.max()))
            if high - low > SIGNIFICANT_STEPS * compute_median(np.abs(np.diff(sums))):
                self._is_marked |= self._is_outage(low, high)
        self.has_light_change = self._is_marked

    def _is_outage(self, lowest_sum: float, highest_sum: float) -> bool:
        """Whether some pairs were dark while the all-on pair was lit, or the reverse.

        Comparing with the all-on pair ignores a rise of ambient light, which cancels in every difference.
        """
        all_on, all_off = self._all_on_pair or (max(highest_sum, lowest_sum, key=abs), 0.0)
        dimmest, brightest = sorted((lowest_sum - 2 * all_off, highest_sum - 2 * all_off), key=abs)
        if brightest < 0:  # a photomultiplier's signal falls with the light
            dimmest, brightest = -dimmest, -brightest
        light = abs(all_on - all_off)
        return dimmest < _OUTAGE_LIGHT_SHARE * light or light < _OUTAGE_LIGHT_SHARE * brightest

    def estimate_pair_std(self, averaged: int) -> Array | None:
        """The noise of a pair's difference in each channel, or None below MIN_NOISE_PAIRS pairs.

        The sums scatter by the noise plus lamp flicker, and the differences by the noise plus the scene's
        detail. Both are upper bounds, so the smaller is used.
        """
        if (pair_count := len(self._recent_pairs)) < MIN_NOISE_PAIRS:
            return None
        positive, negative = np.array(self._recent_pairs).transpose(1, 0, 2)
        from_sums = np.abs(np.diff(positive + negative, axis=0)).mean(axis=0) / math.sqrt(2)
        from_differences = np.abs(positive - negative).mean(axis=0)
        sampling_margin = 1 + MIN_NOISE_PAIRS / pair_count
        scale = math.sqrt(math.pi / 2 / averaged) * sampling_margin
        return np.asarray(np.minimum(from_sums, from_differences) * scale)
