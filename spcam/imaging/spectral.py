"""Weightings of the wavelengths: bands and colour."""

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.stream import Setup

# The CIE 1931 observer as sums of lopsided Gaussians (Wyman, Sloan and Shirley, 2013).
# Each lobe is its height, its centre, and its widths below and above the centre in nm.
_OBSERVER = (
    ((1.056, 599.8, 37.9, 31.0), (0.362, 442.0, 16.0, 26.7), (-0.065, 501.1, 20.4, 26.2)),
    ((0.821, 568.8, 46.9, 40.5), (0.286, 530.9, 16.3, 31.1)),
    ((1.217, 437.0, 11.8, 36.0), (0.681, 459.0, 26.0, 13.8)),
)
_XYZ_TO_RGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
_FAINTEST_RESPONSE = 1e-3


def axis(setup: Setup) -> Array:
    """The wavelengths in nm, or else the channel numbers."""
    return np.arange(setup.channels) if setup.wavelengths_nm is None else setup.wavelengths_nm


def band(setup: Setup, limits: tuple[float, float] | None) -> Array:
    """Which channels lie within the limits. With no limits, those that are lit."""
    if limits is None:
        lit = setup.lit_channels
        return np.ones(setup.channels, bool) if lit is None or not lit.any() else lit
    positions = axis(setup)
    low, high = limits
    if high < positions.min() or low > positions.max():
        unit = "channels" if setup.wavelengths_nm is None else "nm"
        raise InputError(
            f"The band from {low:g} to {high:g} lies outside the detector's range: "
            f"{positions.min():g} to {positions.max():g} ({unit})."
        )
    inside: Array = (positions >= low) & (positions <= high)
    inside[np.abs(positions - np.clip(positions.mean(), low, high)).argmin()] |= not inside.any()
    return inside


def colour_matching(setup: Setup) -> Array:
    """Weights (3, channels) that take lit photons to CIE X, Y and Z."""
    if setup.wavelengths_nm is None:
        raise InputError("Colour needs the wavelength of each channel, and this source gives none.")
    nm = setup.wavelengths_nm
    observer = np.array([sum(_lobe(nm, *lobe) for lobe in lobes) for lobes in _OBSERVER])
    observer *= (observer > _FAINTEST_RESPONSE) & band(setup, None)
    if not observer.any(axis=1).all():
        raise InputError("Colour needs light across the visible range, which this detector does not see.")
    return np.asarray(observer * 555 / np.maximum(nm, 1), np.float32)  # the eye weighs energy, not photons


def _lobe(nm: Array, height: float, centre: float, below: float, above: float) -> Array:
    return np.asarray(height * np.exp(-0.5 * ((nm - centre) / np.where(nm < centre, below, above)) ** 2))


def linear_rgb(xyz: Array) -> Array:
    """(..., 3) as linear sRGB, balanced so that equal X, Y and Z give that same grey."""
    return np.asarray(xyz @ (_XYZ_TO_RGB / _XYZ_TO_RGB.sum(axis=1, keepdims=True)).T, np.float32)


def encode_srgb(linear: Array) -> Array:
    clipped = np.clip(linear, 0, 1)
    encoded = np.where(clipped < 0.0031308, 12.92 * clipped, 1.055 * clipped ** (1 / 2.4) - 0.055)
    return np.asarray(np.round(255 * encoded), np.uint8)
