"""Asks an estimator for the pictures and spectra that a view wants."""

from typing import Any

import numpy as np

from spcam.arrays import Array
from spcam.imaging import spectral
from spcam.imaging.estimator import COMPARED, Estimator
from spcam.imaging.frame import LIGHT_CHANGE_WARNING, REFLECTANCE, Picture
from spcam.imaging.pair_statistics import PairStatistics
from spcam.imaging.view import View, average_regions
from spcam.imaging.white import White
from spcam.stream import Setup

_MAX_MISFIT = 3.0
# These fit the readings to within the noise at any light level. The others exceed it in normal bright frames,
# and a network trained on measured pairs departs from the ideal forward model by design.
_NOISE_LIMITED_METHODS = ("net", "tikhonov", "tv", "lsqr")
_HIGH_MISFIT = (
    f"The image contradicts its readings: its misfit is above {_MAX_MISFIT:g}. "
    "Compare it with the method direct, in frames mode."
)
_NO_WHITE = "No white reference fits this size and zoom, so this is not reflectance. Capture one."
_DARK_WHITE = (
    "The white reference is too dark in this band, so some or all pixels have no reflectance and are NaN. "
    "Widen the band, or capture the white with more light or a larger `average`."
)


class Painter:
    """Building one checks that the view suits the setup."""

    def __init__(self, setup: Setup, view: View, white: White | None) -> None:
        self._setup, self._view = setup, view
        self._band = spectral.band(setup, view.band_nm)
        self._matching = spectral.colour_matching(setup) if view.colour else None
        shape = (setup.size, setup.size) if setup.mask is None else setup.mask.shape
        self._regions = np.array([region.weights(*shape) for region in view.regions])
        self._is_region_visible = np.array([weights.any() for weights in self._regions])
        self._reference = white if white and white.fits(setup) else None
        self._white = self._reference if view.reflectance else None
        self._had_high_misfit = False

    def fields(
        self, estimator: Estimator, statistics: PairStatistics, *, finished: bool, with_cube: bool
    ) -> dict[str, Any]:
        """The fields of a `Frame` that show the scene."""
        view, white, origin = self._view, self._white, estimator.origin
        saturated = estimator.saturated() | white.saturated if white else estimator.saturated()
        band = self._band & ~saturated
        weights = band.astype(np.float32)
        picture = self._picture(estimator, weights, view.method)
        has_high_misfit = self._check_misfit(picture.misfit, origin.method, finished)
        fields: dict[str, Any] = {
            "image": picture.image,
            "unit": REFLECTANCE if white else origin.unit,
            "alpha": picture.alpha,
            "misfit": picture.misfit,
            "patterns": origin.patterns,
            "averaged": origin.averaged,
            "method": origin.method,
            "model_id": origin.model_id,
            "band": band,
            "saturated": saturated,
            "warning": self._compose_warning(
                picture.image, band, statistics.has_light_change, has_high_misfit
            ),
        }
        if self._matching is not None:
            fields["colour"] = self._colour(estimator, self._matching * ~saturated)
        if view.compare:
            fields["comparison"] = {
                method: picture if method == view.method else self._picture(estimator, weights, method)
                for method in COMPARED
            }
        if view.regions:
            spectra = estimator.spectra(self._as_measured(self._regions))
            spectra = white.spectra(spectra, self._regions, self._setup) if white else spectra
            fields["region_spectra"] = np.where(self._is_region_visible[:, None], spectra, np.nan)
            fields["region_means"] = average_regions(self._regions, picture.image)
        if with_cube:
            cube = self._as_shown(estimator.cube())
            fields["cube"] = white.cube(cube, self._setup) if white else cube
            fields["pair_std"] = statistics.estimate_pair_std(origin.averaged)
        return fields

    def _picture(self, estimator: Estimator, weights: Array, method: str) -> Picture:
        picture = estimator.solve(weights, method)
        image = self._as_shown(picture.image)
        if self._white:
            image = self._white.image(image, weights, self._setup)
        return Picture(image, picture.alpha, picture.misfit)

    def _as_shown(self, measured: Array) -> Array:
        """A freehand mask measures its pixels in a jumble. Put those of an image or cube in their places."""
        if (mask := self._setup.mask) is None:
            return measured
        shown: Array = measured.reshape(-1, *measured.shape[2:])[mask]
        shown[mask < 0] = 0
        return shown

    def _as_measured(self, pixel_weights: Array) -> Array:
        if (mask := self._setup.mask) is None:
            return pixel_weights
        measured = np.zeros((len(pixel_weights), self._setup.size**2), np.float32)
        measured[:, mask[mask >= 0]] = pixel_weights[:, mask >= 0]
        return measured.reshape(-1, self._setup.size, self._setup.size)

    def _colour(self, estimator: Estimator, matching: Array) -> Array:
        xyz = np.dstack([self._picture(estimator, row, self._view.method).image for row in matching])
        if self._reference and not self._white:
            xyz *= self._reference.balance(matching)
        return spectral.linear_rgb(xyz)

    def _check_misfit(self, misfit: float, method: str, finished: bool) -> bool:
        """A preview holds unverified pairs, so it only repeats the warning of the last finished frame."""
        view = self._view
        if (view.mode or self._setup.mode) == "track":  # other methods see only some of the tracked readings
            is_meaningful = method == "tikhonov" or (method == "net" and view.model is None)
        else:
            is_meaningful = method in _NOISE_LIMITED_METHODS
        is_high = is_meaningful and misfit > _MAX_MISFIT
        if finished:
            self._had_high_misfit = is_high
        return is_high and self._had_high_misfit

    def _compose_warning(
        self, image: Array, band: Array, has_light_change: bool, has_high_misfit: bool
    ) -> str:
        warnings = [LIGHT_CHANGE_WARNING] if has_light_change else []
        if has_high_misfit:
            warnings.append(_HIGH_MISFIT)
        if self._view.reflectance and not self._white:
            warnings.append(_NO_WHITE)
        elif self._white and band.any() and np.isnan(image).any():
            warnings.append(_DARK_WHITE)
        wanted, used = np.count_nonzero(self._band), np.count_nonzero(band)
        if used < wanted:
            warnings.append(
                f"{wanted - used} of the band's {wanted} wavelengths are saturated and left out, so the "
                f"image is {'dimmer' if used else 'black'}. Shorten the exposure or dim the light."
            )
        return " ".join(warnings)
