"""An image, with all that is needed to interpret and trust it."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from spcam.arrays import Array
from spcam.imaging import spectral
from spcam.imaging.view import View
from spcam.stream import Setup

if TYPE_CHECKING:
    import xarray

REFLECTANCE = "reflectance"
LIGHT_CHANGE_WARNING = (
    "The light changed while this frame was measured, so its readings do not describe one scene. "
    "Check the lamp and the shutter."
)


def compute_finite_mean(values: Array) -> float:
    """The mean of the values that are not NaN; NaN, without a RuntimeWarning, if there are none."""
    finite = values[np.isfinite(values)]
    return float(finite.mean(dtype=float)) if finite.size else math.nan


class Picture(Struct, frozen=True, eq=False):
    """One method's answer."""

    image: Array
    alpha: float  # the estimated light level
    misfit: float  # to the readings, in units of their noise


class Frame(Struct, frozen=True, kw_only=True, eq=False):
    """A finished frame, or a refresh of the live image while one is being measured."""

    image: Array  # (size, size), summed over `band`
    unit: str  # of image, colour, comparison, region_means, region_spectra and cube
    alpha: float
    misfit: float
    finished: bool  # whole, and made of verified readings alone
    number: int  # of the measured frame; the last one, if several are averaged
    progress: float  # the share of that frame measured so far
    start_s: float  # time of its first reading, since acquisition began
    time_s: float  # time of its last reading
    patterns: int  # pairs used
    averaged: int  # measured frames in it
    method: str
    model_id: str
    band: Array  # a boolean for each wavelength: summed into the image
    saturated: Array  # a boolean for each wavelength: clipped in some reading, and so left out of `band`
    warning: str  # what is amiss with this image, in plain words; usually empty
    setup: Setup
    view: View
    colour: Array | None = None  # (size, size, 3), linear sRGB
    comparison: dict[str, Picture] = {}
    region_means: Array | None = None  # (regions,), of the image
    region_spectra: Array | None = None  # (regions, wavelengths), mean per pixel
    cube: Array | None = None  # (size, size, wavelengths)
    pair_std: Array | None = None  # with `cube`: the noise of a pair's difference, for each wavelength

    def __repr__(self) -> str:
        state = "finished" if self.finished else f"{self.progress:.0%} measured"
        return (
            f"<Frame {self.number}, {state}: {len(self.image)} x {len(self.image.T)} in {self.unit}, "
            f"{self.method} on {self.patterns} pairs, alpha {self.alpha:.3g}, misfit {self.misfit:.2f}>"
        )

    @property
    def wavelengths_nm(self) -> Array | None:
        return self.setup.wavelengths_nm

    @property
    def sharpness(self) -> float:
        """RMS step between neighbouring pixels, over the image's RMS. It peaks at best focus."""
        steps = sum(compute_finite_mean(np.diff(self.image, axis=axis) ** 2) for axis in (0, 1))
        sharpness = math.sqrt(steps / 2 / (compute_finite_mean(self.image**2) or math.nan))
        return sharpness if math.isfinite(sharpness) else 0.0

    def srgb(self, white_level: float | None = None) -> Array:
        """The colour image (or else the grey one) as 8-bit sRGB (size, size, 3), for display."""
        linear = np.nan_to_num(np.dstack([self.image] * 3) if self.colour is None else self.colour)
        return spectral.encode_srgb(linear / (white_level or max(np.percentile(linear, 99.5), 1e-30)))

    def to_xarray(self) -> xarray.Dataset:
        """`image`, and whichever of `cube`, `colour` and the regions' results it has, with named axes."""
        import xarray

        measured = {
            "image": (("row", "column"), self.image),
            "cube": (("row", "column", "wavelength"), self.cube),
            "colour": (("row", "column", "primary"), self.colour),
            "region_means": (("region",), self.region_means),
            "region_spectra": (("region", "wavelength"), self.region_spectra),
        }
        variables: dict[str, Any] = {
            name: (axes, values, {"units": self.unit})
            for name, (axes, values) in measured.items()
            if values is not None
        }
        variables |= {name: ("wavelength", getattr(self, name)) for name in ("band", "saturated")}
        variables |= {"alpha": self.alpha, "misfit": self.misfit}
        axis_unit = "channel" if self.wavelengths_nm is None else "nm"
        coordinates: dict[str, Any] = {
            "wavelength": ("wavelength", spectral.axis(self.setup), {"units": axis_unit}),
            "time": ((), self.time_s, {"units": "s"}),
            "patterns": self.patterns,
            "exposure_ms": self.setup.exposure_ms or np.nan,
        }
        origin = {"method": self.method, "model": self.model_id, "simulated": int(self.setup.simulated)}
        return xarray.Dataset(variables, coordinates, origin)
