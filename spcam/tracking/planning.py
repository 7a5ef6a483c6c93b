"""Which patterns to show next: those whose reading would remove the most error for the longest time."""

import numpy as np

from spcam.arrays import Array
from spcam.tracking import TICK_PAIRS
from spcam.tracking.light import COARSE_RANKS
from spcam.tracking.scene import Scene
from spcam.tracking.spectral_change import SpectralChangeDetector
from spcam.tracking.transient import WINDOW_TICKS

_HORIZON_TICKS, _SPECTRAL_HORIZON_TICKS = 200, 32
_TOTAL_TICKS = 24  # between readings of pattern 0, which tells the dark level and stray light from the scene
# Coarse patterns are shown again even when they seem known, or a change would go unseen. A new scene gets
# fewer, since any pattern is then worth much, and at first none if the last one stood still.
_PROBE_SHARE, _EARLY_PROBE_SHARE, _EARLY_TICKS = 1 / 8, 1 / 32, 16
_PRIOR_EVIDENCE = 6.0  # coefficients that it takes to be believed as much as the prior
_PROBE_RANKS = 1024
_PROBE_BLOCK_TICKS = 5
_TRANSIENT_WEIGHT, _SPECTRAL_WEIGHT = 3.0, 2.0


def _emphasis(scene: Scene) -> Array:
    """How much stronger than the prior the scene has proved at neighbouring frequencies and orientations."""
    space = scene.space
    prior = scene.contrast * space.variances
    weights = np.square(prior / (prior + scene.variances))
    weights[0] = 0
    excess = (scene.values * scene.values - scene.variances) / prior - 1
    evidence, amount = space.neighbourhood(np.stack([weights * excess, weights]))
    return np.asarray(np.maximum(1 + evidence / (amount + _PRIOR_EVIDENCE), 0.1))


def worth(scene: Scene) -> Array:
    """What a reading of each coefficient is worth now."""
    if scene.light.dark or not scene.ticks:
        return scene.space.variances.copy()
    prior = scene.contrast * scene.space.variances * _emphasis(scene)
    uncertain = prior * scene.variances / (prior + scene.variances)
    # The filter's variances leave out small moving objects, whose readings are obsolete after about a frame.
    transient = scene.transient.coefficients
    strength = _TRANSIENT_WEIGHT * np.vecdot(transient, transient) / scene.space.variances[1:].sum()
    uncertain += strength * scene.space.variances * np.minimum(scene.ages / WINDOW_TICKS, 1)
    lifetime = uncertain / np.maximum(scene.drift, uncertain / _HORIZON_TICKS)
    return np.asarray(uncertain * uncertain / (uncertain + scene.noise) * np.sqrt(lifetime))


def _wants_total(scene: Scene) -> bool:
    return not scene.pairs or scene.light.jumped or bool(scene.ages[0] >= _TOTAL_TICKS)


def choose_patterns(scene: Scene, count: int, promised: Array, shown: int) -> Array:
    """`count` indices, coarse first. Those `promised` are on their way already; `shown` counts all so far."""
    space, values = scene.space, worth(scene)
    share = _PROBE_SHARE if scene.ticks >= _EARLY_TICKS else _EARLY_PROBE_SHARE * (not scene.was_still)
    probes = min(int((shown + count) * share) - int(shown * share), COARSE_RANKS)
    coarse = space.prior.order[1:_PROBE_RANKS]
    overdue = (
        space.variances[coarse] ** 0.4
        * scene.ages[coarse]
        * (scene.variances[coarse] < space.variances[coarse])
    )
    overdue[promised[coarse]] = 0
    chosen = np.argpartition(-overdue, probes)[:probes]
    values[coarse[chosen[overdue[chosen] > 0]]] = np.inf
    values[0] = np.inf if _wants_total(scene) else 0
    values[promised] = -1 / space.variances[promised]
    best = np.argpartition(-values, count - 1)[:count]
    return np.asarray(best[np.argsort(space.ranks[best])])


def _compute_spectral_worth(scene: Scene, change: SpectralChangeDetector) -> Array:
    """As `worth`, for the bands that have changed. A change counts as if it had the scene's contrast."""
    errors = scene.contrast * scene.space.variances * _SPECTRAL_WEIGHT * np.minimum(change.staleness, 1)
    errors[0] = 0
    return np.asarray(errors * np.sqrt(np.minimum(change.ages, _SPECTRAL_HORIZON_TICKS)))


def choose_blocks(
    scene: Scene, blocks: Array, count: int, change: SpectralChangeDetector | None = None
) -> list[int]:
    """The next `count` of the resident `blocks` (number, pairs), best first.

    `change` adds the coefficients that are stale at some wavelengths.
    """
    values, details = worth(scene), blocks != 0
    values[0] = 0
    worths = values[blocks].sum(1)
    regrowth = worths * scene.drift[blocks].sum(1) / scene.uncertainties()[blocks].sum(1)
    if change:
        worths += _compute_spectral_worth(scene, change)[blocks].sum(1)
    ages = np.where(details, scene.ages[blocks], np.inf).min(1)
    strengths = np.where(details, scene.space.variances[blocks], 0).sum(1)
    probes = np.argsort(-strengths)[: COARSE_RANKS // TICK_PAIRS]
    if _wants_total(scene) or scene.light.dark:
        worths[~details.all(1)] = np.inf
    plan = []
    for _ in range(count):
        overdue = ages[probes].min() >= _PROBE_BLOCK_TICKS and scene.ticks >= _EARLY_TICKS
        block = probes[(strengths[probes] ** 0.4 * ages[probes]).argmax()] if overdue else worths.argmax()
        plan.append(int(block))
        ages += 1
        worths += regrowth
        worths[block] = ages[block] = 0
    return plan
