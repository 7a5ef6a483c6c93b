"""Statistics that distinguish the Walsh coefficients of a scene from the same values at wrong indices.

Evidence is in nats: the code length that a model of scenes saves, relative to a model that ignores the
indices. It is near zero for noise and for scrambled coefficients, so it is comparable between hypotheses.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from spcam import walsh
from spcam.arrays import Array
from spcam.reconstruction.prior import walsh_from_cosine

_SURROGATE_COUNT = 12
_NEIGHBOUR_OFFSETS = (((1, 0), (0, 1)), ((2, 0), (0, 2)), ((1, 1),), ((3, 0), (0, 3), (4, 0), (0, 4)))
_SEQUENCE_WINDOWS = (2, 8, 32, 128)


class SceneScore(NamedTuple):
    magnitude_evidence: float
    sign_evidence: float
    total_variation: float  # of the image, for each pixel
    cosine_norm: float  # the L1 norm of its cosine transform, which is small for a periodic scene too

    @property
    def evidence(self) -> float:
        return self.magnitude_evidence + self.sign_evidence


class SceneScorer:
    """Scores assignments of sequencies (u, v) to one frame's coefficients, given in acquisition order."""

    def __init__(self, coefficients: Array) -> None:
        self._values = (coefficients / (np.abs(coefficients).max() or 1)).astype(np.float32)
        self._scores = _compute_rank_scores(np.abs(self._values))
        # Noise may vary with time, so the null model predicts a magnitude from those just before it.
        positions, cumulative = np.arange(len(coefficients)), np.r_[0, np.cumsum(self._scores)]
        self._sequence_features = [np.ones(len(positions)), np.log1p(positions)] + [
            (cumulative[positions] - cumulative[np.maximum(positions - window, 0)]) / window
            for window in _SEQUENCE_WINDOWS
        ]
        self._null_cost = self._compute_cost(self._sequence_features)

    def score_indices(self, u: Array, v: Array, signs: Array) -> SceneScore:
        """A scene's image is sparser than surrogates with the same magnitudes and random signs."""
        grid = _fill_grid(self._values * signs.astype(np.float32), u, v)
        size = len(grid)
        grids = grid * _get_surrogate_signs(size)
        basis, to_cosine = walsh.matrix(size), walsh_from_cosine(size).astype(np.float32)
        images = basis @ grids @ basis
        variations = (
            np.sum([np.abs(np.diff(images, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2)], 0) / size**2
        )
        cosine_norms = np.abs(to_cosine.T @ grids @ to_cosine).sum(axis=(1, 2))
        sign_evidence = max(_compare_with_surrogates(norms, len(u)) for norms in (variations, cosine_norms))
        return SceneScore(
            self._compute_magnitude_evidence(u, v), sign_evidence, variations[0], cosine_norms[0]
        )

    def _compute_magnitude_evidence(self, u: Array, v: Array) -> float:
        """A scene's magnitudes decay with sequency, and resemble those of neighbouring coefficients."""
        grid = np.zeros((u.max() + 5, v.max() + 5))  # negative offsets wrap into the zero margin
        grid[u, v] = self._scores
        area = (u + 1.0) * (v + 1.0)
        features = [
            np.log(area),
            np.log1p(np.hypot(u, v)),
            area**-0.5,
            u * v == 0,
            (grid.cumsum(axis=0) - grid)[u, v] / (u + 4) + (grid.cumsum(axis=1) - grid)[u, v] / (v + 4),
            *(sum(grid[u - du, v - dv] for du, dv in offsets) for offsets in _NEIGHBOUR_OFFSETS),
        ]
        return max(self._null_cost - self._compute_cost(self._sequence_features + features), 0.0)

    def _compute_cost(self, features: list[Array]) -> float:
        """The code length of the rank scores under a linear regression, with one nat for each feature."""
        design = np.array(features, float)
        weights = np.linalg.solve(design @ design.T + 1e-6 * np.eye(len(design)), design @ self._scores)
        variance = np.mean((self._scores - weights @ design) ** 2)
        return float(len(self._scores) / 2 * np.log(variance + 0.05) + len(design))


def compute_negative_share(coefficients: Array, u: Array, v: Array, tolerance: float) -> float:
    """The share of the image's energy that lies below -`tolerance`, in the unit of the coefficients.

    It uses the largest complete square of low sequencies, which gives block means without ringing.
    """
    size = 1
    while np.count_nonzero(np.maximum(u, v) < 2 * size) == (2 * size) ** 2:
        size *= 2
    if size < 8:
        return 0.0
    inside = np.maximum(u, v) < size
    image = walsh.transform(_fill_grid(coefficients[inside], u[inside], v[inside])) / size
    return float(np.sum(np.minimum(image + tolerance, 0) ** 2) / (np.sum(image**2) or 1))


def _compare_with_surrogates(norms: Array, coefficient_count: int) -> float:
    """The evidence that `norms[0]` is below the others: a Gaussian tail, limited by a Laplace code length."""
    actual, mean = float(norms[0]), float(norms[1:].mean())
    if not 0 < actual < mean:
        return 0.0
    z_score = (mean - actual) / (float(norms[1:].std(ddof=1)) + 1e-3 * mean)
    return float(min(z_score**2 / 2, coefficient_count * np.log(mean / actual)))


def _fill_grid(values: Array, u: Array, v: Array) -> Array:
    size = 1 << int(max(u.max(), v.max())).bit_length()
    grid = np.zeros((size, size), values.dtype)
    grid[u, v] = values
    return grid


def _compute_rank_scores(magnitudes: Array) -> Array:
    """Exponential scores with mean zero, which no outlier dominates. Ties are broken at random."""
    jitter = 1e-6 * np.random.default_rng(0).random(len(magnitudes))
    scores = -np.log1p(-((magnitudes + jitter).argsort().argsort() + 0.5) / len(magnitudes))
    return np.asarray(scores - scores.mean())


@cache
def _get_surrogate_signs(size: int) -> Array:
    """(1 + surrogates, size, size); the first plane keeps every sign."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (1 + _SURROGATE_COUNT, size, size))
    signs[0] = 1
    return signs
