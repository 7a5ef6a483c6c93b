"""What an imager needs from a way of estimating the scene. Each mode has one."""

from typing import NamedTuple, Protocol

from spcam.arrays import Array
from spcam.imaging.frame import Picture
from spcam.imaging.view import View

COMPARED = ("direct", "tikhonov", "net")


class Origin(NamedTuple):
    """What produces an estimator's pictures."""

    unit: str
    model_id: str
    device: str
    patterns: int
    averaged: int
    method: str  # under a user's model, "net" stands for the network that it holds


class Estimator(Protocol):
    """Built as `Kind(setup, view, engines)`. That may be slow, and may happen in any thread."""

    @property
    def origin(self) -> Origin: ...

    @property
    def empty(self) -> bool:
        """Whether it has nothing to show yet."""

    @property
    def starts_afresh(self) -> bool:
        """Whether the frame being measured is the first of those that will make up a finished one."""

    def use(self, view: View) -> None:
        """Keep the readings, and follow another view of the same mode."""

    def begin_frame(self) -> None: ...

    def add(self, indices: Array, signal: Array, clipped: Array | None) -> None:
        """Take provisional pairs: signal (2n, channels), and which of those values are saturated, if any."""

    def keep(self) -> None:
        """The provisional pairs are verified."""

    def undo(self) -> None:
        """Forget the provisional pairs."""

    def end_frame(self) -> bool:
        """Whether the estimate is now a finished frame."""

    def saturated(self) -> Array:
        """A boolean for each channel: clipped in a reading that the estimate uses."""

    def solve(self, weights: Array, method: str) -> Picture:
        """The picture of a weighted sum of the channels. The weights are not negative."""

    def spectra(self, pixel_weights: Array) -> Array:
        """Sums of the cube over its pixels: (regions, size, size) -> (regions, channels)."""

    def cube(self) -> Array: ...

    def schedule(self) -> tuple[int, ...] | None:
        """The resident blocks to play next, if it has a wish. Asked after each verdict."""
