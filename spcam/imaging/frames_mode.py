"""Frames mode: the estimate rests on the newest reading of each of a frame's patterns."""

from typing import TYPE_CHECKING

import numpy as np

from spcam.arrays import Array
from spcam.imaging.detector import signal_noise
from spcam.imaging.engines import Engines
from spcam.imaging.estimator import COMPARED, Origin
from spcam.imaging.frame import Picture
from spcam.imaging.readings import Readings
from spcam.imaging.view import View
from spcam.stream import Setup

if TYPE_CHECKING:
    from spcam.reconstruction.reconstructor import Reconstructor

_TUNED_KEPT = 16


class FrameEstimator:
    """An `Estimator`. While a frame is measured, the previous one stands in for its missing pairs."""

    def __init__(self, setup: Setup, view: View, engines: Engines) -> None:
        self._setup, self._view, self._engines = setup, view, engines
        self._row_of = np.full(setup.size**2, -1)
        self._row_of[setup.order] = np.arange(len(setup.order))
        self._readings = Readings(len(setup.order), setup.channels)
        self._verified = np.zeros(len(setup.order), bool)  # in this frame
        self._provisional: list[Array] = []
        self._turn = 1  # this frame's place among those being averaged
        self._in_mean = 0  # whole frames in the table that the next one is to join
        self._averaged = 1
        self.use(view)

    def use(self, view: View) -> None:
        order = self._setup.order[: view.first_patterns]
        self._solvers = {
            method: self._engines.reconstructor(
                order, self._setup.size, method, view.model, self._setup.noise is not None
            )
            for method in {view.method, *(COMPARED if view.compare else ())}
        }
        if view.average != self._view.average:
            self._verified[:] = False  # gives up this frame, so that the new mean starts with the next
            self._provisional.clear()
            self._in_mean = 0
        self._view, self._pairs = view, len(order)
        self._tuned: dict[tuple[str, int, bytes], tuple[Reconstructor, float]] = {}

    @property
    def origin(self) -> Origin:
        solver, _ = self._solver(self._view.method)
        return Origin(solver.unit, solver.model_id, solver.device, self._pairs, self._averaged, solver.method)

    @property
    def empty(self) -> bool:
        return not self._readings.measured[: self._pairs].any()

    @property
    def starts_afresh(self) -> bool:
        return self._turn == 1

    def begin_frame(self) -> None:
        self._verified[:] = False
        self._turn, self._averaged, self._in_mean = self._in_mean + 1, max(self._in_mean, 1), 0

    def add(self, indices: Array, signal: Array, clipped: Array | None) -> None:
        rows, pairs = self._row_of[indices], signal.reshape(len(indices), 2, -1)
        flags = None if clipped is None else clipped[::2] | clipped[1::2]
        if not (known := rows >= 0).all():
            rows, pairs, flags = rows[known], pairs[known], None if flags is None else flags[known]
        self._readings.write(rows, pairs, flags, self._turn)
        self._provisional.append(rows)

    def keep(self) -> None:
        self._readings.keep()
        while self._provisional:
            self._verified[self._provisional.pop()] = True

    def undo(self) -> None:
        self._readings.undo()
        self._provisional.clear()

    def end_frame(self) -> bool:
        # A tracker's frame is a number of pairs, not a list of patterns.
        if self._setup.mode == "frames" and not self._verified[: self._pairs].all():
            return False
        self._averaged = self._turn
        self._in_mean = self._turn if self._turn < self._view.average else 0
        return self._turn == self._view.average

    def saturated(self) -> Array:
        return self._readings.saturated(self._pairs)

    def solve(self, weights: Array, method: str) -> Picture:
        solver, gain = self._solver(method, weights)
        solution = solver.solve(self._completed(self._readings.sums(weights)))
        return Picture(solution.image * gain, float(solution.alpha) * gain, float(solution.misfit))

    def spectra(self, pixel_weights: Array) -> Array:
        solver, gain = self._solver(self._view.method)
        return solver.spectra(self._completed(self._readings.signal), pixel_weights) * gain

    def cube(self) -> Array:
        solver, gain = self._solver(self._view.method)
        cube = solver.cube(self._completed(self._readings.signal))
        return cube if gain == 1 else np.multiply(cube, gain, out=cube)

    def schedule(self) -> None:
        return None

    def _solver(self, method: str, weights: Array | None = None) -> tuple[Reconstructor, float]:
        """A reconstructor for the noise of a sum or of each channel, and the gain that it divides by."""
        key = method, self._averaged, b"" if weights is None else weights.tobytes()
        if key not in self._tuned:
            if len(self._tuned) == _TUNED_KEPT:
                self._tuned.clear()
            noise = signal_noise(self._setup, self._averaged, weights)
            self._tuned[key] = self._solvers[method].with_noise(noise), float(noise.gain) if noise else 1.0
        return self._tuned[key]

    def _completed(self, table: Array) -> Array:
        """The rows in use, as readings (2M, ...). Those not yet measured get a coefficient of zero."""
        pairs, measured = table[: self._pairs], self._readings.measured[: self._pairs]
        if not measured.all():
            shares = (measured / np.count_nonzero(measured)).astype(np.float32)
            pairs[~measured] = np.tensordot(shares, pairs, 1).mean(axis=0)  # in place: a table can be 500 MB
        return pairs.reshape(2 * self._pairs, *table.shape[2:])
