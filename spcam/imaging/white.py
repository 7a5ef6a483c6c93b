"""Reflectance: a frame divided by the cube of a white target."""

from functools import lru_cache

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.imaging.divisors import Divisors
from spcam.imaging.frame import LIGHT_CHANGE_WARNING, REFLECTANCE, Frame
from spcam.stream import Setup


class White:
    """A white reference. Where it does not stand out from its own noise, reflectance is NaN."""

    def __init__(self, reference: Frame) -> None:
        if reference.cube is None or reference.unit == REFLECTANCE:
            raise InputError("A white reference is a frame with a cube, taken with reflectance off.")
        size, channels = reference.setup.size, reference.setup.channels
        if reference.cube.shape != (size, size, channels) or reference.setup.mask is not None:
            raise InputError("A white reference's cube must cover the whole field and all its wavelengths.")
        if LIGHT_CHANGE_WARNING in reference.warning:
            raise InputError(f"This frame cannot be the white reference. {LIGHT_CHANGE_WARNING}")
        self.saturated, self._setup = reference.saturated, reference.setup
        # The caches refer to a local and not to `self`, since a reference cycle would delay freeing the cube.
        divisors = self._divisors = Divisors(reference, reference.cube)
        self._image = lru_cache(4)(lambda weights: divisors.compute_image(np.frombuffer(weights, np.float32)))
        self._spectra = lru_cache(1)(
            lambda weights: divisors.compute_spectra(
                np.frombuffer(weights, np.float32).reshape(-1, size, size)
            )
        )

    def fits(self, setup: Setup) -> bool:
        def geometry_and_unit(of: Setup) -> tuple[object, ...]:
            return of.size, of.channels, of.zoom, of.noise is None, of.mask is None

        return geometry_and_unit(setup) == geometry_and_unit(self._setup)

    def balance(self, matching: Array) -> Array:
        """Factors for X, Y and Z that make the white target grey; ones if it lacks light in any of them."""
        xyz = self._divisors.compute_totals(matching)
        return np.asarray(xyz[1] / xyz) if np.isfinite(xyz).all() else np.ones(3)

    def image(self, image: Array, weights: Array, setup: Setup) -> Array:
        return self._scale_to_exposure(image / self._image(weights.tobytes()), setup)

    def spectra(self, spectra: Array, pixel_weights: Array, setup: Setup) -> Array:
        return self._scale_to_exposure(spectra / self._spectra(pixel_weights.tobytes()), setup)

    def cube(self, cube: Array, setup: Setup) -> Array:
        divisors = self._divisors.compute_cube()
        return self._scale_to_exposure(np.divide(cube, divisors, out=divisors), setup)

    def _scale_to_exposure(self, ratio: Array, setup: Setup) -> Array:
        if setup.exposure_ms and self._setup.exposure_ms:
            ratio *= self._setup.exposure_ms / setup.exposure_ms
        return ratio
