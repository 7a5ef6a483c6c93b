"""What a user says about the rig that a model is for. Whatever is None is left to the method."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from spcam import walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.noise import Noise


@dataclass(frozen=True, eq=False)
class Conditions:
    size: int | None = None
    patterns: int | None = None
    order: Array | str | None = None  # indices, a name, or "fitted" for the variance order of the images
    alpha: tuple[float, float] | None = None  # photons in the brightest pixel, least and most
    dark_photons: tuple[float, float] | None = None  # a reading's dark noise, least and most

    def __post_init__(self) -> None:
        if self.size is not None:
            walsh.check_size(self.size)
        if self.alpha and not 0.01 <= self.alpha[0] <= self.alpha[1] <= 1e9:
            raise InputError(f"Give alpha as its least and its most, from 0.01 to 1e9, not as {self.alpha}.")

    @property
    def fix_frame(self) -> bool:
        return any(given is not None for given in (self.size, self.patterns, self.order))


def dark_range(noise: Noise, channels: int) -> tuple[float, float]:
    """From the quietest of so many channels to the sum of them all."""
    variances = noise.dark_variance_photons
    return math.sqrt(variances.min()), math.sqrt(variances.mean() * channels)


class Frame(NamedTuple):
    size: int
    indices: Array


class Readings(NamedTuple):
    """Measured frames, one for each training image."""

    counts: Array  # (images, 2M), above the dark level
    frame: Frame
    name: str
