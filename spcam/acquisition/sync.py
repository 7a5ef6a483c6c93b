"""Does each reading of a block belong to its picture? Pure logic on the readings, with no devices.

It works on levels, each reading summed over wavelength. Markers show a shift that lasts to a block's end.
One that cancels before the end shows in the sums of the pairs: the two halves of a pair cover every mirror,
so their sum follows the lamp and the scene smoothly, and a wrongly matched pair's does not.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from spcam.acquisition.devices import Readings
from spcam.acquisition.flicker import Flicker
from spcam.arrays import Array
from spcam.imaging.pair_sums import compute_median, compute_running_median, gather_neighbours

# Thresholds in standard deviations of one level, set for fewer than one false alarm in a million readings.
MARKER_SIGMAS = 14.0
CLEAR_SIGMAS = 30.0
ODD_SUM_SIGMAS = 8.5
SHIFTED_SIGMAS = 7.5
NO_LIGHT_SIGMAS = 3.0
STRETCH_EVIDENCE = 34.0  # twice the log odds
# Thresholds in fractions of the all-on light.
MARKER_SHARE = 0.35  # clipping can halve a marker's contrast
GHOST_SHARE = 0.1
ODD_SUM_SHARE = 0.002
# Nonlinearity and flicker move a pair's sum by up to this share of its difference.
UNEVEN_SHARE = 0.01

CLIPPED_CHANNELS_SHARE = 0.25

# Recordings store these words, and a replay counts its slips by them.
COUNTER_SKIPPED = "the spectrometer's counter skipped"
OFF_BEAT = "a reading was taken off the beat"
MARKER_MOVED = "a marker was not where it belongs"
SHIFTED = "some readings were shifted by one"
MISCOUNTED = "the readings did not number as many as the pictures"
SLIPS = frozenset({COUNTER_SKIPPED, OFF_BEAT, MARKER_MOVED, SHIFTED, MISCOUNTED})


@dataclass(frozen=True)
class Finding:
    fault: str = ""  # empty if nothing speaks against the block
    slipped: bool = False  # the fault is surely a loss of synchronisation
    conclusive: bool = True  # otherwise the markers prove little, and the readings must be counted


class SyncCheck:
    """Judges blocks taken at one exposure. It learns the noise and the optics' quirks as it goes."""

    def __init__(self, saturation_counts: float) -> None:
        self._saturation_counts = saturation_counts
        self._flicker = Flicker()
        self._roughness = np.empty(0)
        self._contrasts: deque[float] = deque(maxlen=4)
        self._last_residuals: dict[object, Array] = {}
        self._seemed_shifted: dict[object, bool] = {}
        self._last_steps: dict[object, Array] = {}
        self.no_light = False

    def judge(self, readings: Readings, block: object, period_s: float) -> Finding:
        """`readings` include the markers; `block` is any key that names what was shown."""
        if readings.counters is not None:
            if np.any(np.diff(readings.counters) != 1):
                return Finding(COUNTER_SKIPPED, slipped=True)
            if np.any(np.abs(np.diff(readings.times_s) - period_s) > period_s / 4):
                return Finding(OFF_BEAT, slipped=True)
        levels, clipped = self._levels(readings.counts)
        uncounted = readings.counters is None  # so only the readings themselves can show a slip
        if uncounted:
            levels = self._flicker.removed_from(levels)
        pairs = levels.reshape(-1, 2)
        sums = pairs.sum(axis=1)
        aligned, shifted = _roughness(levels)
        own = np.minimum(aligned, shifted)
        sigma = self._sigma(own)
        (head_black, head_white), (tail_white, tail_black) = pairs[0], pairs[-1]
        contrasts = (head_white - head_black, tail_white - tail_black)
        black = sorted([*pairs[0], *pairs[-1]])[1]  # not the lowest, which one stray value could set
        light = max(compute_median(sums) - 2 * black, 0.0)

        self._contrasts.extend(abs(contrast) for contrast in contrasts)
        self.no_light = not clipped and np.mean(self._contrasts).item() < NO_LIGHT_SIGMAS * sigma
        if min(contrasts) < min(MARKER_SHARE * light, light - MARKER_SIGMAS * sigma):
            inverted = min(contrasts) < -max(0.2 * light, MARKER_SIGMAS * sigma)
            return Finding(MARKER_MOVED, slipped=bool(inverted))
        if head_black - tail_black > max(GHOST_SHARE * light, MARKER_SIGMAS * sigma):
            return Finding("the black marker held light from before")
        if not clipped:
            if self._looks_shifted(aligned, shifted, block, light, sigma):
                return Finding(SHIFTED, slipped=True)
            stretch = uncounted and self._has_shifted_stretch(levels, block, sigma)
            if self._has_odd_sum(pairs, block, light, sigma):
                return Finding("the two halves of a pair did not add up")
            if stretch:
                return Finding("a stretch of readings seemed shifted by one")
        self._roughness = np.concatenate([self._roughness, own])[-512:]
        # After two extra readings the last pair stands in the markers' place, and can pass for them.
        lookalike = np.abs(np.diff(pairs[-3:-1])).max() > light / 2
        return Finding(conclusive=bool(light > CLEAR_SIGMAS * sigma and not (lookalike or clipped)))

    def _levels(self, counts: Array) -> tuple[Array, bool]:
        """Clipped channels do not add up, so they are left out, unless they are too many."""
        usable = counts.max(axis=0) < self._saturation_counts
        clipped = bool(usable.mean() < 1 - CLIPPED_CHANNELS_SHARE)
        kept = counts if clipped or usable.all() else counts[:, usable]
        return kept.sum(axis=1).astype(np.float64), clipped

    def _sigma(self, own: Array) -> float:
        """The noise of one level, erring high while there are few samples."""
        samples = np.concatenate([self._roughness, own])
        # Unit noise has a roughness below 2.7 nine times in ten. That says more about the tails than the
        # median does; this block's own median only guards against noise that has just set in.
        typical = max(np.sort(samples)[len(samples) * 9 // 10] / 2.7, compute_median(own) / 2)
        return max(float(typical) * (1 + 20 / len(samples)), 1.0)  # never below the converter's step

    def _looks_shifted(
        self, aligned: Array, shifted: Array, block: object, light: float, sigma: float
    ) -> bool:
        # Optics that lose light on fine patterns can mimic a shift, but do so alike at every playing.
        scale, floor = max(light, sigma), SHIFTED_SIGMAS * sigma
        before = self._last_steps.get(block, 0.0) * scale
        self._last_steps[block] = aligned / scale
        suspect = aligned > np.maximum(5 * shifted, floor)
        if np.count_nonzero(suspect) < 2:
            return False
        return bool(np.any(np.abs(aligned - before) > np.maximum(aligned / 2, floor * ~suspect)))

    def _has_odd_sum(self, pairs: Array, block: object, light: float, sigma: float) -> bool:
        # A running median follows drift, motion and cuts. Optics also give some patterns a sum of their
        # own, so a pair that was as odd the last time is accepted.
        sums = pairs.sum(axis=1)
        smooth = compute_running_median(sums)
        bent = UNEVEN_SHARE * gather_neighbours(np.abs(pairs[:, 0] - pairs[:, 1])).max(axis=1)
        leeway = bent + 3 * compute_median(
            np.abs(np.diff(sums))
        )  # the median also cuts off the peak of a drift
        scale = max(light, sigma)
        residuals = (sums - smooth) / scale
        before = self._last_residuals.get(block, 0.0)
        self._last_residuals[block] = residuals
        odd = (
            np.abs(residuals) > np.maximum(leeway, max(ODD_SUM_SHARE * scale, ODD_SUM_SIGMAS * sigma)) / scale
        )
        new = np.abs(residuals - before) > np.abs(residuals) / 2
        return bool(np.any((odd & new)[1:-1]))

    def _has_shifted_stretch(self, levels: Array, block: object, sigma: float) -> bool:
        """As with an odd sum, what was there the last time too comes from the optics."""
        before = self._seemed_shifted.get(block, False)
        self._seemed_shifted[block] = now = _evidence_of_a_shift(levels, sigma) > STRETCH_EVIDENCE
        return now and not before


def _roughness(levels: Array) -> tuple[Array, Array]:
    """How far each pair's sum is from the next: as labelled, and if the labels were one reading off."""
    sums = levels[:-1] + levels[1:]
    steps = sums[2:] - sums[:-2]
    steps = np.abs(steps - compute_median(steps[::2]))
    beside = np.concatenate([[np.inf], steps[1::2], [np.inf]])
    return steps[::2], np.maximum(beside[:-1], beside[1:])


def _evidence_of_a_shift(levels: Array, sigma: float) -> float:
    """Twice the log likelihood ratio, for the stretch whose sums gain most from being paired one reading off.

    This adds up small misfits that no single pair would show. Where the differences are lost in the noise, a
    shift neither shows nor harms, and the evidence shrinks to nothing.
    """
    sums = levels[:-1] + levels[1:]
    places = np.arange(len(sums)) - (len(sums) - 1) / 2
    slope = (places[::2] @ sums[::2]) / (places[::2] @ places[::2])
    misfits = np.square(sums - sums[::2].mean() - slope * places)
    labelled, evidence = misfits[2:-2:2], 0.0
    for shifted in (misfits[1:-3:2], misfits[3:-1:2]):
        running = np.append(0, np.cumsum(labelled - shifted))
        end = np.argmax(running - np.minimum.accumulate(running))
        start = np.argmin(running[: end + 1])
        if gain := running[end] - running[start]:
            noise = max(2 * sigma**2, (labelled.sum() - gain) / len(labelled))
            differences = np.square(np.diff(levels[2 * start + 1 : 2 * end + 3])).mean()
            evidence = max(evidence, gain * (1 / noise - 1 / max(differences, noise)))
    return float(evidence)
