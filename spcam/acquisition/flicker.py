"""Takes a lamp's ripple out of the pair sums, where it would hide a slip."""

from functools import lru_cache

import numpy as np

from spcam.arrays import Array

FREQUENCIES = np.linspace(0.3, 3.13, 500)  # radians per pair; slower changes count as drift
FEWEST_PAIRS = 16
LEAST_SHARE = 0.5  # of the sums' scatter that one frequency must explain
BLOCKS_REMEMBERED = 4
FITS = 4


class Flicker:
    """The frequency is learnt over several blocks, so that a slip cannot pass for it."""

    def __init__(self) -> None:
        self._shares = np.zeros(len(FREQUENCIES))
        self._blocks = 0

    def removed_from(self, levels: Array) -> Array:
        steps = np.diff(levels[::2] + levels[1::2])
        if len(steps) < FEWEST_PAIRS:
            return levels
        steps -= steps.mean()
        waves, tamed = _waves(len(steps)), _tamed(steps)
        shares = np.square(waves @ tamed).sum(axis=0) / max(tamed @ tamed, 1)
        self._blocks = min(self._blocks + 1, BLOCKS_REMEMBERED)
        self._shares += (shares - self._shares) / self._blocks
        if self._shares.max() < LEAST_SHARE:
            return levels
        wave, fit = waves[:, self._shares.argmax()], np.zeros_like(steps)
        for _ in range(FITS):
            fit += wave @ _tamed(steps - fit) @ wave
        return np.asarray(levels - np.append(0, fit.cumsum()).repeat(2) / 2)


def _tamed(steps: Array) -> Array:
    """Cuts and slips must not steer the fit."""
    limit = 3 * np.sort(np.abs(steps))[len(steps) // 2]
    return np.asarray(steps.clip(-limit, limit))


@lru_cache(4)
def _waves(length: int) -> Array:
    """(2, frequencies, length): cosines and sines, orthonormal and with no mean."""
    phases = np.outer(FREQUENCIES, np.arange(length) - (length - 1) / 2)
    waves = np.stack([np.cos(phases), np.sin(phases)])
    waves -= waves.mean(axis=2, keepdims=True)
    return np.asarray(waves / np.linalg.norm(waves, axis=2, keepdims=True))
