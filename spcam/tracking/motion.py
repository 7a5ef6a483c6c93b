"""A smooth field of velocity, from a Kalman filter, which carries old readings along with the scene."""

import copy
from typing import Self

import numpy as np

from spcam.arrays import Array
from spcam.tracking.space import Space

type Slopes = tuple[Array, Array]  # down and across

_MODES = 3  # cosines along each axis, for each of the two components
_SHAPE = np.tile(0.8 ** np.add.outer(np.arange(_MODES), np.arange(_MODES)).ravel(), 2)
_MODE_POWERS = np.tile(0.5 ** np.indices((_MODES, _MODES)).clip(max=1).sum(0).ravel(), 2)
_DEFORMS = (_SHAPE < 1).astype(int)  # the modes other than a plain shift have a strength of their own
_PERSISTENCE = 0.97  # of the velocity, per tick
_MEMORY = 0.9  # of the evidence on the strengths, per tick
_LAG_TICKS = 2.0  # how long an error in the velocity is taken to have lasted
_STRENGTHS_PX2 = 3e-5, 5e-3, 1.0  # least, first and greatest, per tick at size 64


class Motion:
    def __init__(self, space: Space) -> None:
        self._space = space
        size = space.size
        phases = np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5)
        self._modes = np.cos(phases[:_MODES]).astype(np.float32)
        # The derivative of a cosine series, damped towards the finest detail, in pixels of size 64.
        frequencies = np.pi / size * np.arange(size)
        response = frequencies * np.sqrt(np.cos(frequencies / 2)) * size / 64
        self._derivative = np.float32(-np.sqrt(2 / size) * np.sin(phases).T * response @ space.cosine)
        self._patterns = space.walsh[:, None] * self._modes
        self._stop()

    def _stop(self) -> None:
        self.velocity = np.zeros(len(_SHAPE))
        self._strengths = np.full(2, _STRENGTHS_PX2[1])
        self._covariance = np.diag(_SHAPE * _STRENGTHS_PX2[1])
        self._energy, self._determined = 0.1 * self._strengths, np.full(2, 0.1)

    def stopped(self) -> Self:
        motion = copy.copy(self)
        motion._stop()
        return motion

    @property
    def speed_px(self) -> float:
        """Root mean square over the image, per tick, in pixels of size 64."""
        return float(np.sqrt(self.velocity**2 @ _MODE_POWERS))

    def later(self, ticks: float) -> Self:
        """The prior follows the velocities found (MacKay's rule), so a still scene is not shaken."""
        motion, kept, persistence = copy.copy(self), _MEMORY**ticks, _PERSISTENCE**ticks
        determined = np.maximum(1 - self._covariance.diagonal() / (_SHAPE * self._strengths[_DEFORMS]), 0.01)
        motion._energy = kept * self._energy + (1 - kept) * np.bincount(_DEFORMS, self.velocity**2 / _SHAPE)
        motion._determined = kept * self._determined + (1 - kept) * np.bincount(_DEFORMS, determined)
        motion._strengths = (0.5 * motion._energy / motion._determined).clip(*_STRENGTHS_PX2[::2])
        shrink = persistence * np.sqrt(np.minimum(motion._strengths / self._strengths, 1))[_DEFORMS]
        renewed = (1 - persistence**2) * _SHAPE * motion._strengths[_DEFORMS]
        motion._covariance = self._covariance * shrink * shrink[:, None] + np.diag(renewed)
        motion.velocity = persistence * self.velocity
        return motion

    def _field(self, velocity: Array) -> Array:
        across = velocity.astype(np.float32).reshape(-1, _MODES) @ self._modes
        return np.asarray(self._modes.T @ across.reshape(2, _MODES, -1))

    def _slopes(self, image: Array) -> Slopes:
        return self._derivative @ image, image @ self._derivative.T

    @staticmethod
    def _flow(field: Array, slopes: Slopes) -> Array:
        return np.asarray(field[0] * slopes[0] + field[1] * slopes[1])

    def displacement(self, image: Array, ticks: float) -> tuple[Array, Slopes]:
        """What the motion adds to `image`, by the midpoint rule, and the image's slopes at that point."""
        field = self._field(self.velocity * ticks).clip(-1.5, 1.5)
        slopes = self._slopes(image + self._flow(field, self._slopes(image)) / 2)
        return self._flow(field, slopes), slopes

    def corrected(
        self, slopes: Slopes, indices: Array, errors: Array, variances: Array, ages: Array
    ) -> tuple[Self, Array]:
        """Fit the velocity to errors of prediction. Also returns what that changes in every coefficient."""
        space = self._space
        lags = -_LAG_TICKS * np.expm1(ages / -_LAG_TICKS)
        down = self._patterns[space.u[indices]].reshape(-1, space.size)
        across = self._patterns[space.v[indices]].mT
        parts = [(down @ slope).reshape(len(indices), _MODES, -1) @ across for slope in slopes]
        jacobian = np.hstack(parts).reshape(len(indices), -1) * lags[indices, None].astype(float)
        cross = jacobian @ self._covariance
        gain = np.linalg.solve(cross @ jacobian.T + np.diag(variances), cross)
        step = errors @ gain
        motion = copy.copy(self)
        motion.velocity = self.velocity + step
        covariance = self._covariance - gain.T @ cross
        motion._covariance = (covariance + covariance.T) / 2
        return motion, lags * space.coefficients(self._flow(self._field(step), slopes))
