"""What the readings so far say about the scene now."""

import copy
from typing import Self

import numpy as np

from spcam.arrays import Array
from spcam.tracking import MEAN, TICK_PAIRS
from spcam.tracking.change import Change
from spcam.tracking.light import Light
from spcam.tracking.motion import Motion, Slopes
from spcam.tracking.space import UNKNOWN, Space
from spcam.tracking.transient import Transient

_CUT_EVIDENCE = 8.0  # log odds for a new scene against the tracked one
_SAME_SCENE = 0.05  # the share of its detail that a scene may change at once and still be the same
_LEAST_CONTRAST = 1e-3
_LEAST_NOISE = 1e-9
_ECHO_TICKS = np.array([2.0, 6.0, 24.0], np.float32)[:, None, None]
# The network averages what its shorter echoes hold, and the transient layer is an average already.
_ECHO_TRANSIENT_SHARES = np.array([0.0, 0.3, 1.0], np.float32)[:, None, None]
_STALE_NOISE_FACTOR = 5.0  # the variance that a stale value gains, in units of a reading's


class Scene:
    """A Kalman filter for each coefficient, joined by the prior in space and by a common motion.

    `values` and `variances` sum up the readings alone; `image` is the estimate that the prior makes of them.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.light = Light()
        self.pairs = 0
        self.cuts = 0
        self.was_still = False  # before the last cut
        self.noise = 1.0  # the variance of one reading of a coefficient
        self.gains = np.zeros(0, np.float32)  # the weight that each pair of the last update was given
        self._frequencies = np.hypot(space.u, space.v, dtype=np.float32).clip(0.5) / 16
        self._motion = Motion(space)
        self._forget()

    def _forget(self) -> None:
        nothing = np.zeros(self.space.size**2, np.float32)
        self.values = self.ages = self._lost = self._weights = self._estimate = nothing
        self.variances = self._when_read = nothing + UNKNOWN
        self.drift = 1e-3 * self.space.variances  # the variance that a coefficient gains in a tick
        self.contrast = 1.0
        self.ticks = 0.0  # since the last cut
        self.image = nothing.reshape(self.space.size, -1)  # less its mean
        self.echoes = np.stack([self.image] * len(_ECHO_TICKS))  # the image, averaged over the recent past
        self.transient = Transient.create_empty(self.space.size)
        self._change, self._motion, self._doubt = Change.unknown(), self._motion.stopped(), 0.0

    @property
    def unit(self) -> float:
        """The light that a pixel's value of 1 stands for."""
        return 0.0 if self.light.dark else self.light.total / (MEAN * self.space.size**2)

    @property
    def speed_px(self) -> float:
        return self._motion.speed_px

    def uncertainties(self, indices: Array | slice = slice(None)) -> Array:
        """The variance of each coefficient's estimate, if it had no neighbours."""
        prior, variances = self.contrast * self.space.variances[indices], self.variances[indices]
        return np.asarray(prior * variances / (prior + variances))

    def drifted(self, indices: Array | slice = slice(None)) -> Array:
        """The variance that each coefficient has gained since it was read, relative to the prior's scale."""
        when_read = self._when_read[indices]
        gained = np.maximum(self.variances[indices] - when_read, 0) / np.float32(self.contrast)
        return np.where(when_read < UNKNOWN, gained, UNKNOWN)

    def fresh(self) -> Array:
        """Which coefficients' readings still say more than the prior does."""
        return self.drifted() < self.space.variances

    def uncompensated_drift(self) -> Array:
        """The same for a reading that is not carried along with the motion."""
        phases = self.ages * self._frequencies * np.float32(np.pi / 4 * self.speed_px)
        return np.asarray(self.drifted() + self.space.variances * phases * phases / 4)

    def misfit(self, image: Array) -> float:
        """How far `image` is from the readings that still count, in their standard deviations."""
        counts = self.fresh()
        if not self.unit or not counts.any():
            return 0.0
        errors = self.space.coefficients(image / np.float32(self.unit)) - self.values
        return float(np.sqrt(np.vecdot(errors * errors / self.variances, counts) / np.count_nonzero(counts)))

    def discount_readings(self, staleness: Array) -> Self:
        """This scene with more uncertain `values`. A `staleness` of 1 lets the next reading replace one."""
        if not staleness.any():
            return self
        scene, added = copy.copy(self), _STALE_NOISE_FACTOR * self.noise * np.minimum(staleness, 1)
        scene.variances = np.minimum(self.variances + added, UNKNOWN)
        return scene

    def reseeded(self, light: Light, values: Array, readings: Array) -> Self:
        """Follow other wavelengths, whose coefficients are `values`, each the mean of so many `readings`."""
        scene = copy.copy(self)
        scene.light = light
        scene._forget()
        if not light.dark:
            scene.noise = scene._noise_of(light)
            aged = np.minimum(self.uncompensated_drift() * self.contrast, UNKNOWN)
            scene.variances = np.where(readings > 0, aged + scene.noise / np.maximum(readings, 1), UNKNOWN)
            scene.values, scene.ages, scene._when_read = values, self.ages, scene.variances
            scene._solve(8)
            scene.echoes = np.stack([scene.image] * len(_ECHO_TICKS))
            scene.ticks = self.ticks
        return scene

    def _noise_of(self, light: Light) -> float:
        return max(light.noise_variance * (MEAN * self.space.size / light.total) ** 2, _LEAST_NOISE)

    def after(self, indices: Array, pairs: Array, dark_variance: float | None) -> Self:
        """The scene after up to a tick of pairs (n, 2), in photons if a pair's `dark_variance` is given."""
        scene, ticks = copy.copy(self), len(indices) / TICK_PAIRS
        scene.ages = self.ages + np.float32(ticks)
        used, measured = scene._read(indices, pairs, dark_variance)
        if scene.light.dark:
            return scene
        scene._predict(indices[used], measured, ticks)
        scene.gains[used] = scene._correct(indices[used], measured)
        scene._solve(1 if scene.ticks else 6)  # the last solution is a close start
        transient = scene.transient.add_readings(
            indices[used], measured, scene.gains[used], scene.noise, ticks
        )
        scene.transient = transient.update_image(
            self.space, scene._estimate, scene.uncertainties(), scene.contrast, scene.noise, ticks
        )
        scene.ticks += ticks
        # Early echoes are plain means, so that they hold nothing from before the first pair.
        shares = ticks / np.minimum(_ECHO_TICKS, scene.ticks)
        targets = scene.image + _ECHO_TRANSIENT_SHARES * scene.transient.image
        scene.echoes = scene.echoes + shares * (targets - scene.echoes)
        return scene

    def expected(self, ticks: float) -> Self:
        """The scene as it should be after `ticks`, ready for a `glimpse`."""
        scene = copy.copy(self)
        scene.ages = self.ages + np.float32(ticks)
        scene._fade(scene._move(ticks)[0], ticks)
        if scene.ticks:
            scene._solve(1)
        return scene

    def glimpse(self, indices: Array, pairs: Array, dark_variance: float | None) -> Self:
        """A quick `after` for showing only: it learns nothing about motion, change or cuts.

        Once there is a picture, each reading moves only its own coefficient, and not its neighbours.
        """
        scene = copy.copy(self)
        used, measured = scene._read(indices, pairs, dark_variance)
        if scene.light.dark:
            return scene
        read = indices[used]
        scene._correct(read, measured)
        if not scene.ticks:
            scene._solve(1)
            return scene
        uncertain = self.uncertainties(read)
        scene._estimate = self._estimate.copy()
        scene._estimate[read] += uncertain / (uncertain + scene.noise) * (measured - self._estimate[read])
        scene.image = self.space.pixels(scene._estimate)
        return scene

    def _read(self, indices: Array, pairs: Array, dark_variance: float | None) -> tuple[Array, Array]:
        """Take the light from the pairs. Returns which of them measure detail, and their coefficients."""
        self.light, steady = self.light.after(self.space.ranks[indices], pairs, dark_variance)
        self.pairs += len(indices)
        self.gains = np.zeros(len(indices), np.float32)
        if 0 in indices[steady]:
            self.ages = np.r_[np.float32(0), self.ages[1:]]
        used = steady & (indices > 0)
        if self.light.dark:
            return used, self.gains
        self.noise = self._noise_of(self.light)
        return used, ((pairs[used, 0] - pairs[used, 1]) / (self.space.size * self.unit)).astype(np.float32)

    def _move(self, ticks: float) -> tuple[Array, Slopes]:
        """What motion adds to the coefficients, and the image's slopes."""
        self._motion = self._motion.later(ticks)
        displacement, slopes = self._motion.displacement(self.image, ticks)
        return self.space.coefficients(displacement), slopes

    def _fade(self, moved: Array, ticks: float) -> None:
        prior, predicted = self.contrast * self.space.variances, self._estimate + moved
        losses = self._change.losses(self._lost, np.maximum(self.ages, ticks), self._frequencies, ticks)
        fading = np.minimum(2 * losses / (1.001 - self._lost), 0.9)
        self._lost = self._lost + losses
        # Strong coefficients change more than the prior alone would have them.
        self.drift = fading * (0.7 * prior + 0.3 * (predicted * predicted + self.uncertainties())) / ticks
        self.variances = np.minimum((self.variances + ticks * self.drift) / (1 - fading), UNKNOWN)
        informative = self.variances < 1e3 * prior
        self.values = (self.values + moved) / np.sqrt(1 - fading) * informative
        self._weights = self._weights * informative

    def _predict(self, indices: Array, measured: Array, ticks: float) -> None:
        """Bring the coefficients up to date, with what those read before say about motion and change."""
        moved, slopes = self._move(ticks)
        again = self._when_read[indices] < UNKNOWN
        known, measured = indices[again], measured[again]
        errors = measured - self._estimate[known] - moved[known]
        prior, uncertain = self.contrast * self.space.variances[known], self.uncertainties(known) + self.noise
        if self._is_cut(measured, errors, uncertain + self.drift[known], prior + self.noise):
            self.cuts += 1
            self.was_still = self._change.calm > 0.5
            self._forget()
            return
        # Judged against the last readings, not the estimate, which a hypothesis would bend in its own favour.
        changes = measured - self.values[known] * (1 - self._lost[known]) - moved[known]
        floor, ages = self._when_read[known] + self.noise, self.ages[known]
        self._change = self._change.after(changes, floor, prior, ages, self._frequencies[known], ticks)
        self._fade(moved, ticks)
        if known.size:
            variances = uncertain + self.drift[known]
            self._motion, revision = self._motion.corrected(slopes, known, errors, variances, self.ages)
            self.values = self.values + revision * (self.values != 0)
            moved = moved + revision
        self.transient = self.transient.shift_readings(moved)

    def _is_cut(self, measured: Array, errors: Array, if_tracked: Array, if_new: Array) -> bool:
        """A cumulative-sum test of a new scene against one that is mostly the same."""
        if_tracked = if_tracked + _SAME_SCENE * if_new
        new, stale = measured * measured, errors * errors
        odds = float((np.log(if_tracked / if_new) + stale / if_tracked - new / if_new).sum()) / 2
        self._doubt = max(0.7 * self._doubt + odds, 0.0)
        return self._doubt > _CUT_EVIDENCE and bool((stale / if_new).sum() > 0.8 * (new / if_new).sum())

    def _correct(self, indices: Array, measured: Array) -> Array:
        self.values, self.variances = self.values.copy(), self.variances.copy()
        self._when_read, self.ages, self._lost = self._when_read.copy(), self.ages.copy(), self._lost.copy()
        gains = self.variances[indices] / (self.variances[indices] + np.float32(self.noise))
        self.values[indices] += gains * (measured - self.values[indices])
        self.variances[indices] = self._when_read[indices] = gains * self.noise
        self.ages[indices] = self._lost[indices] = self.values[0] = 0
        return np.asarray(gains)

    def _solve(self, steps: int) -> None:
        contrast = self.space.contrast(self.values, self.variances, self.contrast).item()
        self.contrast = min(max(contrast, 0.3 * self.contrast, _LEAST_CONTRAST), 1e5)
        noise_to_prior = self.variances / np.float32(self.contrast)
        self._estimate, self._weights = self.space.solve(self.values, noise_to_prior, steps, self._weights)
        self.image = self.space.pixels(self._estimate)
