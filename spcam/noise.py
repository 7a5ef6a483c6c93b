"""The detector's noise model: counts = gain * Poisson(photons) + Normal(dark_mean, dark_std)."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from spcam.arrays import Array, as_array
from spcam.errors import InputError


@dataclass(frozen=True, init=False, eq=False)
class Noise:
    """Gain in counts per photoelectron, dark level and dark noise in counts.

    Each is a number, or one value per wavelength.
    """

    gain: Array
    dark_mean: Array
    dark_std: Array

    def __init__(
        self, gain: npt.ArrayLike = 1.0, dark_mean: npt.ArrayLike = 0.0, dark_std: npt.ArrayLike = 0.0
    ) -> None:
        for name, given in (("gain", gain), ("dark_mean", dark_mean), ("dark_std", dark_std)):
            values = as_array(given, f"The values of {name}")
            if values.dtype.kind not in "iuf" or values.ndim > 1 or not values.size:
                raise InputError(f"Noise: {name} must be a number, or one number per wavelength.")
            if not np.isfinite(values).all():
                raise InputError(f"Noise: {name} holds NaN or infinite values.")
            object.__setattr__(self, name, values.astype(np.float64))
        if np.any(self.gain <= 0) or np.any(self.dark_std < 0):
            raise InputError("Noise: gain must be above zero, and dark_std must not be negative.")
        if len({self.gain.size, self.dark_mean.size, self.dark_std.size} - {1}) > 1:
            raise InputError("Noise: gain, dark_mean and dark_std differ in their number of wavelengths.")

    @property
    def channels(self) -> int:
        """The number of wavelengths described; 1 if the same values serve all."""
        return max(self.gain.size, self.dark_mean.size, self.dark_std.size)

    @property
    def dark_variance_photons(self) -> Array:
        return np.asarray((self.dark_std / self.gain) ** 2)

    def photons(self, counts: Array) -> Array:
        """Counts (..., wavelengths) as photoelectrons, in float32."""
        above_dark = np.subtract(counts, self.dark_mean, dtype=np.float32)
        return np.asarray(above_dark / self.gain.astype(np.float32))
