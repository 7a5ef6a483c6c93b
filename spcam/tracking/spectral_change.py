"""Detects change in any band of wavelengths, and estimates how stale it makes each stored coefficient.

An innovation is a reading less the stored mean of its coefficient. Two tests run on the innovations of every
band. An energy test finds large changes in one update. Matched filters over position accumulate for about a
frame, and find small regions whose change is below the noise of every single coefficient.
"""

import math

import numpy as np

from spcam.arrays import Array
from spcam.tracking import TICK_PAIRS
from spcam.tracking.atoms import get_gaussian_profiles, sum_bands
from spcam.tracking.space import Space

_ENERGY_LOG_ODDS = 20.0  # Laurent and Massart's bound on a false alarm, for one band and update
_MIN_Z_SCORE = 7.0  # among 150,000 filters in every update, with an estimated noise
_ATOM_COUNTS = 16, 7  # along each axis, for each scale
_RESPONSE_DECAY, _AMPLITUDE_DECAY = 0.93, 0.9  # per tick
_NOISE_MEMORY, _MIN_NOISE_SAMPLES = 512, 48  # in samples
# A change's variance is proportional to the prior's to these powers, below and above the detected frequency.
_COARSER_EXPONENT, _FINER_EXPONENT = 0.3, 0.6


class _BandVariance:
    """A running mean of squares for each band."""

    def __init__(self) -> None:
        self.values, self.sample_count = np.full(1, np.inf, np.float32), 0

    def add_samples(self, squares: Array) -> None:
        """Add `squares` (bands, n). Outliers are capped at 4 standard deviations."""
        if count := squares.shape[1]:
            means = np.minimum(squares, 16 * self.values[:, None]).mean(1) + 1e-4
            weight = count / (self.sample_count + count)
            self.values = self.values + weight * (means - self.values) if self.sample_count else means
            self.sample_count = min(self.sample_count + count, _NOISE_MEMORY)


class SpectralChangeDetector:
    """The change of each coefficient since its last reading, in the band that changed most.

    Attributes:
        drift: its variance, in units of a reading's noise variance.
        staleness: its variance relative to the size of the change. At 1, the stored value is obsolete.
        ages: the mean age in ticks of the readings in each stored value.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self.drift, self.staleness, self.ages = np.zeros((3, space.size**2), np.float32)
        self._amplitude = 0.0  # the recent peak of drift / prior variance
        profiles = np.concatenate(
            [get_gaussian_profiles(space.size, count, 0.6 * space.size / count) for count in _ATOM_COUNTS]
        )
        profiles = space.walsh @ (profiles.T / np.linalg.norm(profiles, axis=1))
        scales = np.repeat(_ATOM_COUNTS, _ATOM_COUNTS)
        self._vertical, self._horizontal = (
            profiles[:, axis] for axis in np.nonzero(scales[:, None] == scales)
        )
        self.reset_noise()

    def reset_noise(self) -> None:
        """Estimate each band's noise anew. It depends on the tracked band, whose share is subtracted."""
        self._sum_noise, self._innovation_noise = _BandVariance(), _BandVariance()
        self._reset_filters()

    def _reset_filters(self) -> None:
        self._responses = np.zeros((1, 1), np.float32)  # (bands, atoms)
        self._response_gains = self._response_variances = np.zeros(1, np.float32)  # (atoms,)

    def update_staleness(self, rows: Array, innovations: Array, counts: Array, noise_samples: Array) -> Array:
        """Test the binned `innovations` (bins, n) of `rows`, whose stored values average `counts` readings.

        `noise_samples` (bins, m) have the noise of one reading. Returns the increase in `staleness`.
        """
        ticks, before = len(rows) / TICK_PAIRS, self.staleness
        self.ages += ticks
        self._amplitude *= _AMPLITUDE_DECAY**ticks
        is_stored = counts > 0
        rows, variances = rows[is_stored], 1 + 1 / counts[is_stored]
        bands = sum_bands(np.hstack([innovations[:, is_stored], noise_samples]))
        squares, bands = np.square(bands), bands[:, : len(rows)]
        self._sum_noise.add_samples(squares[:, len(rows) :])
        # Pattern-dependent optics inflate the first estimate of the noise, and motion inflates the second.
        noise = self._sum_noise.values
        if self._innovation_noise.sample_count >= _NOISE_MEMORY / 4:
            noise = np.minimum(noise, self._innovation_noise.values)
        squares = squares[:, : len(rows)] / variances
        self._innovation_noise.add_samples(squares)
        if len(rows) and self._sum_noise.sample_count >= _MIN_NOISE_SAMPLES:
            energies = squares.sum(1) / noise
            bands = bands / np.sqrt(noise)[:, None]
            if (
                energies.max()
                > len(rows) + 2 * math.sqrt(len(rows) * _ENERGY_LOG_ODDS) + 2 * _ENERGY_LOG_ODDS
            ):
                self._add_drift(rows, float(np.mean(np.square(bands[energies.argmax()]) - variances)))
            else:
                self._filter_innovations(rows, bands, variances, _RESPONSE_DECAY**ticks)
        return np.asarray(self.staleness - before)

    def _add_drift(self, rows: Array, excess: float) -> None:
        """Extend the unpredicted part of the `excess` variance of `rows` to all coefficients."""
        self._reset_filters()
        prior = self._space.variances
        reference = float(prior[rows].mean())
        self._amplitude = max(self._amplitude, excess / reference)
        if (unpredicted := excess - float(self.drift[rows].mean())) > 0:
            ratios = prior / reference
            added = unpredicted * np.minimum(ratios**_COARSER_EXPONENT, ratios**_FINER_EXPONENT)
            added *= np.minimum(self.ages / self.ages[rows].mean(), 1)
            self.drift += added
            self.staleness = self.staleness + added / (self._amplitude * prior)

    def _filter_innovations(self, rows: Array, bands: Array, variances: Array, decay: float) -> None:
        """Accumulate the matched filters. A response larger than recent changes makes every value stale."""
        weights = (1 - self.get_min_gains(rows)) / variances  # a known change is not detected again
        atoms = self._vertical[self._space.u[rows]] * self._horizontal[self._space.v[rows]]
        powers = np.square(atoms)
        self._responses = decay * self._responses + bands @ (atoms * weights[:, None])
        self._response_gains = decay * self._response_gains + weights @ powers
        self._response_variances = decay**2 * self._response_variances + (weights**2 * variances) @ powers
        peaks = np.abs(self._responses).max(0)
        z_scores = peaks / np.sqrt(self._response_variances + 1e-12)
        if z_scores[atom := z_scores.argmax()] > _MIN_Z_SCORE:
            energy = (peaks[atom] / self._response_gains[atom]) ** 2
            amplitude = float(energy / self._space.variances[1:].sum())
            self.staleness = self.staleness + max(1 - self._amplitude / amplitude, 0)
            self._amplitude = max(self._amplitude, amplitude)
            self._reset_filters()

    def get_min_gains(self, rows: Array) -> Array:
        """The weights that new readings of `rows` need, so that no stale signal remains in their means."""
        return np.minimum(2 * self.staleness[rows], 1)

    def mark_read(self, rows: Array, gains: Array) -> None:
        """Record that readings of `rows` entered the stored means with weights `gains`."""
        self.drift[rows] = self.staleness[rows] = 0
        self.ages[rows] *= 1 - gains
