"""How much of the scene is changing, and how fast, judged by how wrong the predictions were."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from spcam.arrays import Array

# Each hypothesis: this share of the scene's detail loses its likeness at this speed. The first is stillness.
_SHARES, _SPEEDS = (
    np.r_[0, grid.ravel()].astype(np.float32)[:, None]
    for grid in np.meshgrid([0.003, 0.01, 0.03, 0.1, 0.3, 1], 2.0 ** np.arange(-8, 1))
)
_PREFERENCE = -0.1 * np.log(_SHARES * _SPEEDS + 1e-6).ravel()  # where the readings cannot tell, assume less
_MEMORY = 0.88  # of the evidence, per tick
_CATCH_UP = 0.25  # per tick
_TAILS = 4  # degrees of freedom of Student's t: change is concentrated in few coefficients
_CALM_PER_TICK, _MOST_CALM = 0.03, 6.0


def _elapsed(travelled: Array) -> Array:
    """Smooth motion changes a coefficient faster than a random walk at first, so the power is 1.5."""
    return np.asarray(travelled * np.sqrt(travelled))


@dataclass(frozen=True)
class Change:
    scores: Array  # log likelihoods of the hypotheses
    # The longer stillness explains the readings, the more it is believed. Otherwise changes too small to rule
    # out would keep a still scene from sharpening.
    calm: float = 0.0

    @classmethod
    def unknown(cls) -> Self:
        return cls(np.zeros(len(_SHARES), np.float32))

    def after(
        self, errors: Array, floor: Array, power: Array, ages: Array, frequencies: Array, ticks: float
    ) -> Self:
        """`floor` is the variance of each error if nothing changes, and `power` that of the coefficient."""
        variances = floor + 2 * power * _SHARES * -np.expm1(-_elapsed(ages * frequencies * _SPEEDS))
        surprise = np.log(variances) + (_TAILS + 1) * np.log1p(errors * errors / (_TAILS * variances))
        scores = _MEMORY**ticks * self.scores - surprise.sum(1) / 2
        scores -= scores.max()
        calm = min(self.calm + ticks * (_CALM_PER_TICK + 0.1 * min(scores[0] + 1.5, 0)), _MOST_CALM)
        return type(self)(scores, max(float(calm), 0.0))

    def losses(self, lost: Array, ages: Array, frequencies: Array, ticks: float) -> Array:
        """The correlation with its last reading that each coefficient loses now, having `lost` some."""
        scores = self.scores + _PREFERENCE
        scores[0] += self.calm
        best = np.argpartition(scores, -3)[-3:]
        beliefs = np.exp(scores[best] - scores.max())
        if self.calm and beliefs[best == 0].sum() > 0.9 * beliefs.sum():
            return np.zeros_like(lost)
        elapsed = _elapsed(ages * frequencies) * _SPEEDS[best] ** 1.5
        ongoing = np.minimum(elapsed * (1.5 * ticks / ages), 0.4) * (_SHARES[best] - lost)
        # A change that comes to light late has aged the old readings already.
        overlooked = _CATCH_UP * ticks * (_SHARES[best] * (1 - np.exp(-elapsed)) - lost)
        return np.asarray(beliefs / beliefs.sum() @ np.maximum(np.maximum(ongoing, overlooked), 0))
