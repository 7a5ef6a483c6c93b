"""What a simulated rig really looks at, to score images against."""

import numpy as np

from spcam.acquisition.rig import Rig
from spcam.arrays import Array
from spcam.simulators import scenes
from spcam.simulators.options import checked_options
from spcam.stream import Setup


class Truth:
    def __init__(self, rig: Rig) -> None:
        self._scene = scenes.load_scene(checked_options(rig.simulator or {}))

    def image(self, setup: Setup, time_s: float = 0.0) -> Array:
        """Photons per pixel in the lit channels at a time of the stream, for a rig with no [field]."""
        spectra = self._scene.spectra
        lit = spectra if setup.lit_channels is None else spectra[:, setup.lit_channels]
        return np.asarray(self._images(setup, time_s) @ lit.sum(axis=1))

    def cube(self, setup: Setup, time_s: float = 0.0) -> Array:
        """The same for each wavelength: (size, size, channels)."""
        return np.asarray(self._images(setup, time_s) @ self._scene.spectra)

    def _images(self, setup: Setup, time_s: float) -> Array:
        images = self._scene.at(time_s + float(setup.description.get("scene_start_s", 0)))
        if (factor := setup.zoom.factor) > 1:
            top, left = (round(corner * scenes.FIELD_MIRRORS) for corner in (setup.zoom.top, setup.zoom.left))
            side = scenes.FIELD_MIRRORS // factor
            images = scenes.resampled(images, scenes.FIELD_MIRRORS)[:, top : top + side, left : left + side]
        photons = scenes.resampled(images, setup.size) * (setup.exposure_ms or 1) / (setup.size * factor) ** 2
        return np.asarray(np.moveaxis(photons, 0, -1))
