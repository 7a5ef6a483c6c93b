"""The newest reading of each pattern, with its sums over the wavelengths."""

from functools import lru_cache

import numpy as np

from spcam.arrays import Array

_WEIGHTINGS_KEPT = 4  # a band and three colours


class Readings:
    """A table with one row for each pair of a frame. Writes are provisional until kept."""

    def __init__(self, pairs: int, channels: int) -> None:
        self.signal = np.zeros((pairs, 2, channels), np.float32)
        self.measured = np.zeros(pairs, bool)
        self._clipped = np.zeros((pairs, channels), bool)  # holds only where a row has any
        self._any_clipped = np.zeros(pairs, bool)
        self._written_at = np.zeros(pairs, np.int64)
        self._clock = 0
        self._replaced: list[tuple[Array, Array, Array | None, Array]] = []
        self._sums = lru_cache(_WEIGHTINGS_KEPT)(
            lambda _weights: (np.zeros((pairs, 2), np.float32), np.zeros(pairs, np.int64))
        )

    def write(self, rows: Array, signal: Array, clipped: Array | None, turn: int = 1) -> None:
        """Replace rows by signal (n, 2, channels), or on later turns take it into their mean."""
        before, clipped_before = self.signal[rows], self._clipped_in(rows)
        self._replaced.append((rows, before, clipped_before, self.measured[rows]))
        if turn > 1:
            # A tracker may show a pattern for the first time in any frame.
            signal = np.where(self.measured[rows, None, None], before + (signal - before) / turn, signal)
            if clipped_before is not None:
                clipped = clipped_before if clipped is None else clipped | clipped_before
        self._set(rows, signal, clipped, np.True_)

    def keep(self) -> None:
        self._replaced.clear()

    def undo(self) -> None:
        while self._replaced:
            self._set(*self._replaced.pop())

    def _set(self, rows: Array, signal: Array, clipped: Array | None, measured: Array | np.bool_) -> None:
        self._clock += 1
        self.signal[rows] = signal
        self.measured[rows] = measured
        self._written_at[rows] = self._clock
        self._any_clipped[rows] = clipped is not None and clipped.any(axis=1)
        if clipped is not None:
            self._clipped[rows] = clipped

    def _clipped_in(self, rows: Array) -> Array | None:
        flagged = self._any_clipped[rows]
        return self._clipped[rows] & flagged[:, None] if flagged.any() else None

    def saturated(self, pairs: int) -> Array:
        """Which channels are clipped anywhere in the first rows."""
        return np.asarray(self._clipped[:pairs][self._any_clipped[:pairs]].any(axis=0))

    def sums(self, weights: Array) -> Array:
        """The signal (pairs, 2) under float32 weights. Only rows written since last time are summed again."""
        sums, summed_at = self._sums(weights.tobytes())
        stale = np.flatnonzero(summed_at != self._written_at)
        rows = stale if 4 * len(stale) < len(sums) else slice(None)  # picking rows copies them
        # Unlike a matrix product, this rounds a row alike whichever rows are summed with it.
        sums[rows] = np.einsum("phc,c->ph", self.signal[rows], weights)
        summed_at[rows] = self._written_at[rows]
        return sums
