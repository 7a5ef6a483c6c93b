"""The mean reading of every coefficient at every wavelength, kept beside a tracked scene."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from spcam.arrays import Array
from spcam.tracking.atoms import sum_bins
from spcam.tracking.light import Light, scatter
from spcam.tracking.scene import Scene
from spcam.tracking.space import UNKNOWN, Space
from spcam.tracking.spectral_change import SpectralChangeDetector
from spcam.tracking.total_variation import Uncertainty

_WEIGHTINGS_KEPT = 5  # the tracked band, three colours and one more


class Colours:
    """Bands are weights over the channels. `lead` is the one that the scene follows."""

    def __init__(self, space: Space, lead: Array, dark_variances: Array | None) -> None:
        """`dark_variances` are those of a pair, in photons squared; None if the signal is not in photons."""
        self._space, self.lead, self._dark_variances = space, lead, dark_variances
        count, channels = space.size**2, len(lead)
        self._table = np.zeros((count, channels), np.float32)  # times `_scale`, in the scene's unit
        self._scale = 1.0
        self._readings = np.zeros(count, np.float32)  # how many each row is worth
        self._written_at, self._clock, self._cuts = np.zeros(count, np.int64), 0, 0
        self._sums, self._offsets, self._scatter = np.zeros((3, channels), np.float32)
        self._summed: Callable[[bytes], tuple[Array, Array]] = lru_cache(_WEIGHTINGS_KEPT)(
            lambda _weights: (np.zeros(count, np.float32), np.zeros(count, np.int64))
        )
        self.change = SpectralChangeDetector(space)
        self._scene = Scene(space)

    def dark_variance(self) -> float | None:
        return None if self._dark_variances is None else float(self.lead**2 @ self._dark_variances)

    @property
    def _variances(self) -> Array:
        """Of a pair in each channel."""
        modelled = (
            self._scatter if self._dark_variances is None else self._sums.clip(0) + self._dark_variances
        )
        return np.asarray(modelled + 1e-12 * np.abs(self._sums).max() ** 2 + 1e-30, np.float32)

    @property
    def deviations(self) -> Array:
        """The noise of one reading of a coefficient in each channel, in the scene's unit."""
        variances = self._variances
        lead_variance = float(self.lead**2 @ variances) or float(variances.sum())
        return np.asarray(np.sqrt(variances / lead_variance * self._scene.noise) + 1e-15)

    @property
    def shares(self) -> Array:
        """Each channel's light as a share of the tracked band's."""
        totals = self._sums - self._offsets
        lead = float(totals @ self.lead)
        return totals / lead if lead else np.zeros_like(totals)

    def take(self, scene: Scene, indices: Array, pairs: Array, clipped: Array | None) -> Scene:
        """Store verified `pairs` (n, 2, channels), which `scene` has just taken.

        Returns `scene`, less certain if a band has changed: the tracked band may hide that in its noise.
        """
        sums = pairs[:, 0] + pairs[:, 1]
        fresh = not self._clock or scene.light.jumped or scene.cuts != self._cuts
        used = scene.gains > 0
        steady = sums[used] if used.any() else sums
        self._sums += (1 if fresh else 0.5) * (steady.mean(0) - self._sums)
        if 0 in indices:
            self._offsets = 2 * pairs[np.argmax(indices == 0), 1]
        elif self._scene.light.offset:
            self._offsets *= scene.light.offset / self._scene.light.offset
        if self._dark_variances is None and len(steady) > 1:
            self._scatter += (1 if fresh else 0.2) * (scatter(steady) - self._scatter)
        if scene.cuts != self._cuts:
            self._readings[:], self._cuts = 0, scene.cuts
        self._clock += 1
        self._scene = scene
        if not used.any():
            return scene

        rows = indices[used]
        unit = np.float32(self._space.size * scene.unit * self._scale)
        measured = (pairs[used, 0] - pairs[used, 1]) / unit
        if clipped is not None:
            measured = np.where(clipped[used], np.outer(measured @ self.lead, self.shares), measured)
        stored, counts = self._table[rows], self._readings[rows]
        innovations = measured - stored
        # The two halves of a pair add the same noise to its sum as to its difference.
        noise_samples = (steady[:-1:2] - steady[1::2]) / (unit * 2**0.5)
        bins = self._whiten_bins(np.concatenate([innovations, noise_samples]))
        added = self.change.update_staleness(rows, bins[:, : len(rows)], counts, bins[:, len(rows) :])
        gains = 1 - counts / (1 + counts * (1 + self.change.drift[rows]))
        gains = np.maximum.reduce([gains, scene.gains[used], self.change.get_min_gains(rows)])
        self.change.mark_read(rows, gains)
        self._table[rows] = stored + gains[:, None] * innovations
        self._readings[rows] = 1 / ((1 - gains) ** 2 / np.maximum(counts, 1) + gains**2)
        self._written_at[rows] = self._clock
        self._scene = scene.discount_readings(added)
        return self._scene

    def _whiten_bins(self, rows: Array) -> Array:
        """Bins (bins, n) of table `rows` (n, channels), less the tracked band's share, over the noise."""
        factors = np.float32(self._scale) / self.deviations
        return np.asarray(
            sum_bins(rows * factors) - sum_bins((self.shares * factors)[None]) * (rows @ self.lead)
        )

    def follow(self, lead: Array, scene: Scene) -> Scene:
        """Make `lead` the tracked band. Returns the scene in it."""
        shares, before, self.lead = self.shares, self.lead, lead
        if not self._clock or 0 < np.abs(lead - before) @ np.abs(shares) < 0.02:
            return scene
        self.change.reset_noise()
        pair_sum, offset, variance = (float(v @ lead) for v in (self._sums, self._offsets, self._variances))
        light = Light(pair_sum, offset, variance, evidence=1.0)
        share = float(shares @ lead)
        if light.dark or share <= 0:
            self._readings[:] = 0
        else:
            self._scale /= share
        self._scene = scene.reseeded(light, self.sum_channels(lead) * (self._readings > 0), self._readings)
        return self._scene

    def sum_channels(self, weights: Array) -> Array:
        """The table under `weights`. Only rows written since last time are summed again."""
        sums, summed_at = self._summed(weights.tobytes())
        stale = np.flatnonzero(summed_at != self._written_at)
        sums[stale] = np.einsum("kc,c->k", self._table[stale], weights)
        summed_at[stale] = self._written_at[stale]
        return sums * np.float32(self._scale)

    def get_rows(self, rows: Array) -> Array:
        """The coefficients `rows` at every wavelength, (n, channels), in the scene's unit."""
        selected = self._table[rows]
        selected *= self._scale
        return np.asarray(selected)

    def estimate_uncertainty(self) -> Uncertainty:
        """The errors of the table's rows, by the scene's motion and by change in any band."""
        # An obsolete value is biased, and not merely noisy, so it gets almost no weight.
        spectral = np.square(2 * np.minimum(self.change.staleness, 1e3)) * self._space.variances
        staleness = np.maximum(self._scene.uncompensated_drift(), spectral)
        return Uncertainty(
            1 / np.maximum(self._readings, 1),
            np.where(self._readings > 0, np.minimum(staleness, UNKNOWN), UNKNOWN),
        )
