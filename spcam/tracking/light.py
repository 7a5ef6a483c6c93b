"""The total light and the noise, which the sums of the pairs tell at no cost."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from spcam import walsh
from spcam.arrays import Array
from spcam.reconstruction import CAPPED_MEAN
from spcam.tracking import TICK_PAIRS

# On real rigs the sums of fine patterns are up to 37% lower than those of coarse ones. So only coarse ones
# set the level, and only a larger change in the others counts as a change of light.
COARSE_RANKS = 128
_JUMP = 0.45
_POWER_DECAY = 0.95  # per tick, of the weights of earlier differences


def scatter(sums: Array) -> Array:
    """The noise variance of successive sums (n, ...). Steps ignore drift, and their cap ignores dropouts."""
    steps = np.abs(sums[1:] - sums[:-1])
    step = np.minimum(steps, steps.sum(0) * (2 / len(steps))).sum(0) / len(steps)
    return np.asarray((step / CAPPED_MEAN) ** 2 / 2)


class _PooledPower(NamedTuple):
    """A running mean square, weighted by rank squared because fine patterns hold the least signal."""

    total: float = 0.0
    weight: float = 0.0
    squared_weight: float = 0.0

    @property
    def mean(self) -> float:
        """Infinite until it rests on enough values."""
        return self.total / self.weight if self.weight**2 > 8 * self.squared_weight else math.inf

    def add_values(self, values: Array, ranks: Array, decay: float) -> "_PooledPower":
        weights = np.square(ranks, dtype=float)
        return _PooledPower(
            decay * self.total + float(weights @ (values * values)),
            decay * self.weight + float(weights.sum()),
            decay * decay * self.squared_weight + float(weights @ weights),
        )


@dataclass(frozen=True)
class _DifferenceBound:
    """An upper bound on the noise variance that does not use the sums.

    A difference is noise plus detail. Its change since the pattern was last read is noise plus motion.
    """

    power: _PooledPower = field(default_factory=_PooledPower)
    change_power: _PooledPower = field(default_factory=_PooledPower)
    latest: Array | None = None  # the last difference at each rank, or NaN

    @property
    def variance(self) -> float:
        return min(self.power.mean, self.change_power.mean / 2)

    def add_pairs(self, ranks: Array, pairs: Array) -> "_DifferenceBound":
        differences, decay = pairs[:, 0] - pairs[:, 1], _POWER_DECAY ** (len(ranks) / TICK_PAIRS)
        latest = (
            np.full(max(walsh.SIZES) ** 2, np.nan, np.float32) if self.latest is None else self.latest.copy()
        )
        changes = differences - latest[ranks]
        is_repeat = ~np.isnan(changes)
        latest[ranks] = differences
        return _DifferenceBound(
            self.power.add_values(differences, ranks, decay),
            self.change_power.add_values(changes[is_repeat], ranks[is_repeat], decay),
            latest,
        )


@dataclass(frozen=True)
class Light:
    pair_sum: float = 0.0  # of a coarse pair
    offset: float = 0.0  # the part of a sum that is there with all mirrors off: dark level and stray light
    variance: float = 0.0  # of a pair's sum
    evidence: float = 0.0  # steps between sums that an estimated variance rests on
    last_sum: float = math.nan
    jumped: bool = False
    bound: _DifferenceBound = field(default_factory=_DifferenceBound)  # infinite with a noise model

    @property
    def noise_variance(self) -> float:
        """Of a pair's difference. Flicker and pattern-dependent sums raise `variance`, but not `bound`."""
        return min(self.variance, self.bound.variance)

    @property
    def total(self) -> float:
        """Negative if the readings fall with the light."""
        return self.pair_sum - self.offset

    @property
    def dark(self) -> bool:
        return abs(self.total) <= max(4 * math.sqrt(self.variance), 1e-30)

    def after(self, ranks: Array, pairs: Array, dark_variance: float | None) -> tuple[Self, Array]:
        """Take pairs (n, 2), in photons if `dark_variance` is given.

        Also returns which of them saw the present light, and not a dropout or the light before a change.
        """
        sums = pairs[:, 0] + pairs[:, 1]
        latest = sorted(sums[-5:].tolist())[min(len(sums), 5) // 2]
        margin = 5 * math.sqrt(self.variance)
        jumped = (
            abs(latest - self.pair_sum) > _JUMP * max(abs(latest - self.offset), abs(self.total)) + margin
        )
        if dark_variance is not None:
            margin = 5 * math.sqrt(max(latest, 0) + dark_variance)
        steady = np.abs(sums - latest) <= _JUMP * abs(latest - self.offset) + margin

        offset = self.offset
        if (all_off := pairs[steady & (ranks == 0), 1]).size:
            offset = 2 * float(all_off[-1])
        elif jumped and dark_variance is not None and self.pair_sum > 0:
            offset *= min(latest / self.pair_sum, 10)  # with the dark level removed, it is all stray light

        usable = steady & (ranks > 0) if ranks[steady].any() else steady
        variance, evidence = self._scatter(sums[usable], jumped)
        coarse = sums[usable & (ranks < COARSE_RANKS)]
        if jumped or not self.evidence:
            pair_sum = float((coarse if coarse.size else sums[usable]).mean())
        elif coarse.size:
            step = float(coarse.sum()) / coarse.size - self.pair_sum
            pair_sum = self.pair_sum + step * max(
                step**2 / (step**2 + 4 * variance / coarse.size + 1e-300), 0.1
            )
        else:
            pair_sum = self.pair_sum
        bound = _DifferenceBound() if jumped or dark_variance is not None else self.bound
        if dark_variance is None:
            bound = bound.add_pairs(ranks[usable], pairs[usable])
        else:
            variance = max(pair_sum, 0) + dark_variance
        last_sum = float(sums[usable][-1])
        return replace(
            self,
            pair_sum=pair_sum,
            offset=offset,
            variance=variance,
            evidence=evidence,
            last_sum=last_sum,
            jumped=jumped,
            bound=bound,
        ), steady

    def _scatter(self, sums: Array, jumped: bool) -> tuple[float, float]:
        """The variance that the steps between sums suggest, pooled with earlier ones."""
        if len(sums) < 4 and not jumped and self.evidence:
            sums = np.r_[self.last_sum, sums]
        earlier = 0.0 if jumped else min(self.evidence, 8.0 * TICK_PAIRS)
        if not (steps := len(sums) - 1):
            return self.variance, earlier + 1e-9
        # Deviations are pooled, since the square of the mean of a few steps would err high.
        deviation = (earlier * math.sqrt(self.variance) + steps * math.sqrt(scatter(sums))) / (
            earlier + steps
        )
        return deviation**2, earlier + steps
