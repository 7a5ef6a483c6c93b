"""Checks on the arrays and arguments that users hand to the reconstruction."""

import numpy as np
import numpy.typing as npt

from spcam.arrays import Array, as_array
from spcam.errors import InputError
from spcam.noise import Noise

_LARGEST = 1e30  # leaves float32 room for sums


def as_readings(values: npt.ArrayLike) -> Array:
    readings = as_array(values, "The readings")
    if readings.dtype.kind not in "iuf":
        raise InputError(f"The readings must be real numbers, not {readings.dtype}.")
    return readings


def check_finite(readings: Array) -> None:
    if readings.dtype.kind != "f" or not readings.size:
        return
    # Both searches stop at a NaN, and take a fraction of the time of min and max.
    if not -_LARGEST < readings.item(readings.argmin()) <= readings.item(readings.argmax()) < _LARGEST:
        place = tuple(np.argwhere(~(np.abs(readings.astype(float)) < _LARGEST))[0].tolist())
        raise InputError(
            f"The reading at {place} is {readings[place]}. "
            f"Readings must be finite (no NaN or infinity) and below {_LARGEST:g}."
        )


def check_noise(noise: Noise | None, wavelengths: int | None = None) -> None:
    if not isinstance(noise, Noise | None):
        raise InputError(f"noise must be a spcam.Noise or None, not {noise!r}.")
    if noise is not None and wavelengths is not None and noise.channels not in (1, wavelengths):
        raise InputError(
            f"The noise model describes {noise.channels} wavelengths, but the readings have {wavelengths}."
        )


def check_threads(threads: int | None) -> int:
    if threads is not None and not (isinstance(threads, int | np.integer) and 1 <= threads <= 1024):
        raise InputError(f"threads must be None or a whole number from 1 to 1024, not {threads!r}.")
    return int(threads or 1)
