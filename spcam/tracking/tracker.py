"""The public face of video reconstruction."""

import numpy as np
import numpy.typing as npt

from spcam import walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.noise import Noise
from spcam.reconstruction.readings import as_readings, check_finite, check_noise
from spcam.tracking import TICK_PAIRS
from spcam.tracking.display import Display
from spcam.tracking.planning import choose_patterns
from spcam.tracking.scene import Scene

_PROMISE_PAIRS = 8 * TICK_PAIRS  # a scheduled pattern this overdue is taken to have been dropped


class Tracker:
    """An estimate of a changing scene, which chooses the patterns that would improve it most.

    Args:
        size: the image's width: 32, 64 or 128.
        noise: the detector's noise. With it images are in photons. With None the noise is estimated from the
            readings, and images are in the readings' unit.
        device: where the network runs: "auto", "cpu", "cuda" or "cuda:N".
        threads: CPU threads for the network; by default one, which is fastest.
    """

    def __init__(
        self, size: int = 64, noise: Noise | None = None, device: str = "auto", threads: int | None = None
    ) -> None:
        self.size = walsh.check_size(size)
        check_noise(noise, 1)
        self._noise = noise
        self._dark_variance = None if noise is None else 2 * noise.dark_variance_photons.item()
        self._display = Display(self.size, device, threads)
        self._scene = Scene(self._display.space)
        self._due = np.zeros(self.size**2, np.int64)  # by which pair each scheduled pattern should be read
        self._scheduled = 0

    @property
    def device(self) -> str:
        return self._display.device

    @property
    def unit(self) -> str:
        return "counts" if self._noise is None else "photons"

    def finish_tuning(self) -> None:
        """Wait until the network runs on its fastest backend. Otherwise that happens in the background."""
        self._display.backend.finish_upgrades()

    def schedule(self, count: int = TICK_PAIRS) -> Array:
        """The next Walsh indices to show. Called again before those are read, it gives the ones to follow."""
        if not isinstance(count, int | np.integer) or not 1 <= count <= self.size**2:
            raise InputError(f"From 1 to {self.size**2} patterns can be scheduled at once, not {count!r}.")
        promised = self._due > self._scene.pairs
        indices = choose_patterns(self._scene, int(count), promised, self._scheduled)
        self._due[indices] = self._scene.pairs + count + _PROMISE_PAIRS
        self._scheduled += int(count)
        return indices

    def update(self, indices: npt.ArrayLike, counts: npt.ArrayLike) -> Array:
        """Take the counts (2n,) of any n patterns, halves interleaved. Returns the image of the scene now."""
        shown, readings = walsh.check_indices(indices, self.size, repeats=True), as_readings(counts)
        if readings.shape != (2 * len(shown),):
            raise InputError(
                f"{len(shown)} patterns need counts of shape ({2 * len(shown)},), "
                f"with the positive and negative halves interleaved, not {readings.shape}."
            )
        check_finite(readings)
        pairs = readings.reshape(-1, 2).astype(float)
        if self._noise is not None:
            pairs = (pairs - self._noise.dark_mean) / self._noise.gain
        for start in range(0, len(shown), TICK_PAIRS):
            part = slice(start, start + TICK_PAIRS)
            self._scene = self._scene.after(shown[part], pairs[part], self._dark_variance)
        self._due[shown] = 0
        return self._display(self._scene)
