"""Small moving objects that the Kalman filter averages away.

Such an object changes every coefficient by less than its noise, so the filter sees a still scene. But the
errors add up at the object's position. This layer back-projects the recent readings less the filter's
estimate, and keeps the regions where that exceeds the noise. It is displayed, and the filter never sees it.
"""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from spcam.arrays import Array
from spcam.tracking.atoms import blur_images, get_gaussian_profiles
from spcam.tracking.space import Space

WINDOW_TICKS = 14.0  # the time constant of the readings' weights
_PERSISTENCE = 0.87  # of the image, per tick
_PRIOR_SCALE, _PRIOR_EXPONENT = 0.3, 0.4  # small objects have a flatter spectrum than whole scenes
_SMOOTHING_SIGMA_PX, _ENERGY_SIGMA_PX = 0.7, 1.5
# The threshold on the local energy, in noise variances, falls to 1 while objects are detected.
_IDLE_THRESHOLD, _ACTIVE_PEAK, _MAX_PEAK = 2.3, 10.0, 40.0


@lru_cache(maxsize=8)
def _get_constants(space: Space) -> tuple[Array, Array]:
    """The prior variances of the coefficients, and an inverse Walsh transform that also smooths."""
    variances = _PRIOR_SCALE * space.variances**_PRIOR_EXPONENT
    variances[0] = 0
    return variances, get_gaussian_profiles(space.size, space.size, _SMOOTHING_SIGMA_PX) @ space.walsh


class Transient(NamedTuple):
    readings: Array  # the recent mean of each coefficient
    weights: Array  # the number of readings in that mean, decayed by their age
    noise_variances: Array  # of each coefficient's last reading, which may precede a change of light
    coefficients: Array  # of `image`
    image: Array  # what the filter's estimate lacks
    peak: float = 0.0  # a moving average of the largest local energy, in noise variances

    @classmethod
    def create_empty(cls, size: int) -> Self:
        zeros = np.zeros(size * size, np.float32)
        return cls(zeros, zeros, zeros, zeros, zeros.reshape(size, size))

    def shift_readings(self, change: Array) -> Self:
        """Add the `change` that motion makes to every coefficient."""
        return self._replace(readings=self.readings + change)

    def add_readings(
        self, indices: Array, measured: Array, filter_gains: Array, noise: float, ticks: float
    ) -> Self:
        """Average in the `measured` coefficients. Earlier ones lose weight by the `filter_gains`.

        `noise` is the variance of one reading.
        """
        readings, noise_variances = self.readings.copy(), self.noise_variances.copy()
        noise_variances[indices] = noise
        weights = np.maximum(self.weights * math.exp(-ticks / WINDOW_TICKS), 1e-9)
        weights[indices] = weights[indices] * (1 - filter_gains) + 1
        readings[indices] += (measured - readings[indices]) / weights[indices]
        return self._replace(readings=readings, weights=weights, noise_variances=noise_variances)

    def update_image(
        self, space: Space, estimate: Array, variances: Array, contrast: float, noise: float, ticks: float
    ) -> Self:
        """One step of iterative thresholding, from the last image.

        `estimate` and `variances` describe the filter's coefficients. `noise` is the variance of one reading.
        """
        prior, synthesis = _get_constants(space)
        # Only readings from before a clear rise of the light keep their own noise.
        noises = np.where(self.noise_variances > 2 * noise, self.noise_variances, np.float32(noise))
        signal = self.weights * prior
        gains = signal / (signal + noises / np.float32(contrast)) * np.minimum(2 * self.weights, 1)
        errors = noises / np.maximum(self.weights, 1) + variances
        pixel_variance = float(np.vecdot(gains * gains, errors)) / len(gains) + 1e-20
        persistence = _PERSISTENCE**ticks
        residuals = gains * (self.readings - estimate - persistence * self.coefficients)
        image = persistence * self.image + synthesis @ residuals.reshape(space.size, -1) @ synthesis.T
        energies = blur_images(image * image, _ENERGY_SIGMA_PX)
        peak = min(float(energies.max()) / pixel_variance, _MAX_PEAK)
        threshold = pixel_variance * min(max(_ACTIVE_PEAK / (self.peak + 1e-9), 1), _IDLE_THRESHOLD)
        excess = np.maximum(energies - threshold, 0)
        image *= excess / (excess + threshold / 2)
        peak = self.peak + (peak - self.peak) * ticks / WINDOW_TICKS
        return self._replace(coefficients=space.coefficients(image), image=image, peak=peak)
