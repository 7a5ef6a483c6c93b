"""How readings become pictures. Unlike `Settings`, a view never changes what is measured or recorded."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.reconstruction import METHODS, UNSHIPPED
from spcam.settings import Mode, Zoom
from spcam.stream import Setup

MAX_REGIONS = 32
MAX_AVERAGE = 10_000


class PixelGrid(Struct, frozen=True, forbid_unknown_fields=True):
    """Where an image's pixels lie in the full field."""

    size: int
    zoom: Zoom

    def __post_init__(self) -> None:
        if min(self.size, self.zoom.factor) < 1 or not math.isfinite(self.zoom.top + self.zoom.left):
            raise InputError(f"{self} needs a positive size and zoom factor, and a finite corner.")

    @property
    def pixels_per_field(self) -> int:
        return self.size * self.zoom.factor


class Region(Struct, frozen=True, forbid_unknown_fields=True):
    """A box of pixels, or the ellipse inside it. `Region(row, column)` is one pixel."""

    top: int
    left: int
    height: int = 1
    width: int = 1
    shape: Literal["box", "ellipse"] = "box"

    def __post_init__(self) -> None:
        if min(self.height, self.width) < 1:
            raise InputError("A region must be at least one pixel high and one wide.")

    def weights(self, rows: int, columns: int) -> Array:
        """Weights over an image that average its pixels; all zero if it lies outside the image."""
        down = np.abs(2 * (np.arange(rows)[:, None] + 0.5 - self.top) / self.height - 1)
        across = np.abs(2 * (np.arange(columns) + 0.5 - self.left) / self.width - 1)
        inside = (np.hypot(down, across) if self.shape == "ellipse" else np.maximum(down, across)) <= 1
        return np.asarray(inside / max(int(inside.sum()), 1), np.float32)

    def map_to_grid(self, source: PixelGrid, target: PixelGrid) -> Region:
        """The region on `target` that covers the same part of the scene. One pixel stays one pixel."""
        scale = target.pixels_per_field / source.pixels_per_field

        def map_span(start: int, length: int, corner_shift: float) -> tuple[int, int]:
            centre = (start + length / 2) * scale + corner_shift * target.pixels_per_field
            length = 1 if self.height == self.width == 1 else max(round(length * scale), 1)
            return math.ceil(round(centre - length / 2, 6) - 0.5), length

        top, height = map_span(self.top, self.height, source.zoom.top - target.zoom.top)
        left, width = map_span(self.left, self.width, source.zoom.left - target.zoom.left)
        return Region(top, left, height, width, self.shape)


def average_regions(weights: Array, values: Array) -> Array:
    """Means of `values` (rows, columns, ...) under `weights` (R, rows, columns), leaving out NaN pixels.

    A region with no other pixel gives NaN.
    """
    sums, shares = (
        np.tensordot(weights, values),
        weights.sum(axis=(1, 2)).reshape(-1, *[1] * (values.ndim - 2)),
    )
    if np.isnan(sums).any():
        sums = np.tensordot(weights, np.nan_to_num(values))
        shares = np.tensordot(weights, np.isfinite(values).astype(np.float32))
    return np.asarray(sums / np.where(shares, shares, np.nan))


class View(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What to reconstruct, and how. Whatever is not asked for costs nothing."""

    method: str = "net"
    model: str | None = None  # a file on the worker's machine
    first_patterns: int | None = None  # use at most this many of each frame's pairs
    mode: Mode | None = None  # overrides the mode of acquisition
    average: int = 1  # measured frames in each finished one
    band_nm: tuple[float, float] | None = None  # channel numbers, where there are no wavelengths
    colour: bool = False
    reflectance: bool = False
    regions: tuple[Region, ...] = ()
    region_grid: PixelGrid | None = None  # the pixels that `regions` count in; None for those of any image
    compare: bool = False  # also solve by the direct inverse, Tikhonov and the network

    def __post_init__(self) -> None:
        if self.method not in METHODS + UNSHIPPED:
            raise InputError(f"There is no method named {self.method!r}. Choose from: {', '.join(METHODS)}.")
        if self.first_patterns is not None and self.first_patterns < 1:
            raise InputError(f"The number of patterns must be 1 or more, not {self.first_patterns}.")
        if not 1 <= self.average <= MAX_AVERAGE:
            raise InputError(f"From 1 to {MAX_AVERAGE} frames can be averaged, not {self.average}.")
        if self.band_nm and not -math.inf <= self.band_nm[0] <= self.band_nm[1]:
            raise InputError(f"A band runs from its low end to its high end, unlike {self.band_nm}.")
        if len(self.regions) > MAX_REGIONS:
            raise InputError(f"A view has at most {MAX_REGIONS} regions, not {len(self.regions)}.")

    def map_regions(self, setup: Setup) -> View:
        """This view with its regions in the pixels of `setup`, each on the same part of the scene.

        Mapping rounds, so map the original view each time and not an earlier result.
        """
        source, target = self.region_grid, PixelGrid(setup.size, setup.zoom)
        if source is None or source == target or setup.mask is not None:
            return self
        regions = tuple(region.map_to_grid(source, target) for region in self.regions)
        return replace(self, regions=regions, region_grid=target)
