"""Judges the values of a white reference against their own noise."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.imaging import spectral
from spcam.imaging.frame import Frame
from spcam.imaging.pair_statistics import MIN_NOISE_PAIRS

_MIN_SNR = 10.0  # of a divisor, and of the reference's total light
_MIN_DIRECT_SNR = 5.0  # suffices against the noise of the direct inverse, which is an upper bound
_MIN_SAMPLE_SNR = 3.0  # of a linear region spectrum of a sample that is as bright as the reference
_MIN_PEAK_SHARE = 0.01  # of a band's brightest pixel; below it, values are reconstruction artefacts
_ROUNDING_SHARE = 1e-6  # of the largest total: the noise that float32 leaves in noiseless readings


class _BandFit(NamedTuple):
    """One value for each band."""

    factors: Array  # least-squares factors from the broadband image to the band
    thresholds: Array  # the lowest divisor, given the noise of one pixel
    floors: Array  # the lowest divisor, however many pixels are averaged


class Divisors:
    """Weighted sums of a reference's cube, with NaN in place of each that is too noisy to divide by.

    A white target has about the same shape at every wavelength. That shape is taken from the broadband image,
    and predicts each band. Both a value and its prediction must be significant, so that no value passes
    merely because noise has raised it.
    """

    def __init__(self, reference: Frame, cube: Array) -> None:
        if reference.pair_std is None or reference.pair_std.shape != cube.shape[2:]:
            raise InputError(
                f"The white reference has no `pair_std`: estimating its noise takes {MIN_NOISE_PAIRS} pairs. "
                "Capture it with a larger `patterns` or `average`."
            )
        self._cube, self._pattern_count, self._pixel_count = cube, reference.patterns, len(cube) ** 2
        self._totals = cube.sum(axis=1).sum(axis=0)
        self._pair_std = np.maximum(reference.pair_std, max(_ROUNDING_SHARE * self._totals.max(), 1e-18))
        weights = self._select_broadband(reference).astype(np.float32)
        self._broadband = cube @ weights
        direct_std = self._compute_direct_std(self._sum_std(weights), self._pattern_count)
        self._broadband_std = min(float(direct_std), float(self._broadband.std()))

    def _select_broadband(self, reference: Frame) -> Array:
        """The lit channels, or the significant ones if their sum is less noisy, as under a line source."""
        lit, significant = (
            spectral.band(reference.setup, None),
            self._totals > _MIN_DIRECT_SNR * self._pair_std,
        )
        candidates = np.array([lit, significant]) & ~reference.saturated
        snrs = candidates @ self._totals / np.maximum(self._sum_std(candidates), 1e-30)
        if snrs.max() > _MIN_SNR:
            return np.asarray(candidates[snrs.argmax()])
        if reference.saturated[lit].mean() > 0.5:
            raise InputError("The white reference is saturated. Shorten the exposure or dim the light.")
        raise InputError(
            f"The white reference is too dark: its total light is under {_MIN_SNR:g} standard "
            "deviations of its noise. Light a white target, or lengthen the exposure."
        )

    def compute_totals(self, weights: Array) -> Array:
        """The total light under each row of channel `weights`."""
        totals = weights @ self._totals
        return np.asarray(np.where(totals > _MIN_SNR * self._sum_std(weights), totals, np.nan))

    def compute_image(self, weights: Array) -> Array:
        band = (self._cube @ weights)[..., None]
        return _mask_noisy_values(band, self._broadband, self._fit_bands(band, self._sum_std(weights)))[
            ..., 0
        ]

    def compute_cube(self) -> Array:
        return _mask_noisy_values(self._cube, self._broadband, self._channel_fit)

    def compute_spectra(self, pixel_weights: Array) -> Array:
        """For regions (R, size, size). A mean of n pixels has the noise of size ** 2 / n coefficients."""
        fit = self._channel_fit
        coefficient_counts = self._pixel_count * np.square(pixel_weights).sum(axis=(1, 2))[:, None]
        std = self._compute_direct_std(self._pair_std, np.minimum(coefficient_counts, self._pattern_count))
        thresholds = np.clip(fit.thresholds, _MIN_SAMPLE_SNR * std, _MIN_DIRECT_SNR * std)
        spectra, broadband = (np.tensordot(pixel_weights, each) for each in (self._cube, self._broadband))
        return _mask_noisy_values(spectra, broadband, fit._replace(thresholds=thresholds))

    @cached_property
    def _channel_fit(self) -> _BandFit:
        return self._fit_bands(self._cube, self._pair_std)

    def _fit_bands(self, bands: Array, pair_std: Array) -> _BandFit:
        """`bands` is (size, size, n).

        No method is noisier than the direct inverse. A denoising one is bounded more tightly by its residual
        from the prediction, plus the noise of that prediction.
        """
        shape, pixels = self._broadband.ravel(), bands.reshape(self._pixel_count, -1)
        factors = shape @ pixels / (shape @ shape)
        residual_energy = np.einsum("pb,pb->b", pixels, pixels) - factors**2 * (shape @ shape)
        variance = np.maximum(residual_energy, 0) / self._pixel_count + (factors * self._broadband_std) ** 2
        direct_std = self._compute_direct_std(pair_std, self._pattern_count)
        thresholds = np.minimum(_MIN_SNR * np.sqrt(variance), _MIN_DIRECT_SNR * direct_std)
        mean_std = self._compute_direct_std(pair_std, 1)  # no method can reduce it
        return _BandFit(factors, thresholds, np.maximum(_MIN_SNR * mean_std, _MIN_PEAK_SHARE * pixels.max(0)))

    def _sum_std(self, weights: Array) -> Array:
        return np.asarray(np.linalg.norm(weights * self._pair_std, axis=-1))

    def _compute_direct_std(self, pair_std: Array, coefficient_count: Array | int) -> Array:
        return np.asarray(pair_std * coefficient_count**0.5 / self._pixel_count)


def _mask_noisy_values(values: Array, broadband: Array, fit: _BandFit) -> Array:
    threshold = np.maximum(fit.thresholds, fit.floors)
    divisors: Array = np.multiply.outer(broadband, fit.factors)
    is_noisy = (divisors <= threshold) | (values <= threshold)
    divisors[:] = values
    divisors[is_noisy] = np.nan
    return divisors
