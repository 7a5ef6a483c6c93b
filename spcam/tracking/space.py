"""The prior in space: from coefficients of unequal certainty to an image."""

from functools import lru_cache

import numpy as np

from spcam import walsh
from spcam.arrays import Array
from spcam.reconstruction.prior import Prior, cosine_matrix, walsh_from_cosine, walsh_variances

UNKNOWN = np.float32(1e6)  # the variance of a coefficient about which nothing is known


class Space:
    """Constants of one size. Coefficients are orthonormal and flat, (..., size * size)."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        self.size = size = prior.size
        self.walsh = walsh.matrix(size) / np.float32(np.sqrt(size))
        self.cosine = cosine_matrix(size).astype(np.float32)
        self._change = walsh_from_cosine(size).astype(np.float32)
        self._spectrum = prior.spectrum.copy()
        self._spectrum[0, 0] = 0  # the mean is not an unknown here
        self.variances = walsh_variances(prior.spectrum).astype(np.float32)
        octaves = np.log2(np.arange(size) + 1.5)
        self._nearness = np.exp(-np.square((octaves - octaves[:, None]) / 0.8).clip(max=30)).astype(
            np.float32
        )
        self.ranks = np.argsort(prior.order)
        self.u, self.v = np.divmod(np.arange(size * size), size)

    def coefficients(self, images: Array) -> Array:
        return np.asarray(self.walsh @ images @ self.walsh).reshape(*images.shape[:-2], self.size**2)

    def _grids(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], self.size, self.size)

    def pixels(self, coefficients: Array) -> Array:
        return np.asarray(self.walsh @ self._grids(coefficients) @ self.walsh)

    def neighbourhood(self, values: Array) -> Array:
        """Sums over the coefficients within about an octave of each."""
        return np.asarray(self._nearness @ self._grids(values) @ self._nearness).reshape(values.shape)

    def _correlated(self, weights: Array) -> Array:
        cosines = self._change.T @ self._grids(weights) @ self._change * self._spectrum
        return np.asarray(self._change @ cosines @ self._change.T).reshape(weights.shape)

    def contrast(self, values: Array, variances: Array, guess: Array | float) -> Array:
        """How much stronger than the prior's the detail is, in variance; one step from `guess`."""
        weights = np.square(self.variances / (self.variances + variances / guess))
        weights[..., 0] = 1e-20
        excess = np.vecdot(weights, (values * values - variances) / self.variances)
        return np.asarray(excess / weights.sum(-1))[..., None]

    def solve(
        self, values: Array, noise_to_prior: Array, steps: int, start: Array | None = None
    ) -> tuple[Array, Array]:
        """Eq. 6 with a variance for each coefficient, by conjugate gradients.

        Returns all coefficients of the estimate, and the `start` for a next, similar problem.
        """
        weights = np.zeros_like(values) if start is None else start
        estimate = weights if start is None else self._correlated(weights)
        residual = values - estimate - noise_to_prior * weights
        scaling = 1 / (self.variances + noise_to_prior)
        direction = scaling * residual
        energy = np.vecdot(residual, direction)[..., None]
        for step in range(steps):
            if step:
                scaled = scaling * residual
                before, energy = energy, np.vecdot(residual, scaled)[..., None]
                direction = scaled + energy / (before + 1e-30) * direction
            correlated = self._correlated(direction)
            change = correlated + noise_to_prior * direction
            length = energy / (np.vecdot(direction, change)[..., None] + 1e-30)
            weights, estimate = weights + length * direction, estimate + length * correlated
            residual = residual - length * change
        # What is left unsolved goes to the coefficients that are well measured.
        return estimate + self.variances * scaling * residual, weights

    def solve_adjoint(self, weights: Array, noise_to_prior: Array, steps: int) -> Array:
        """What each of `solve`'s values adds to the sum of its estimate's coefficients under `weights`."""
        start = weights * self.variances / (self.variances + noise_to_prior)
        return self.solve(self._correlated(weights), noise_to_prior, steps, start)[1]


space_of = lru_cache(maxsize=8)(Space)
