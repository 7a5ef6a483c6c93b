"""Works out where the readings are in a home-built rig's table.

Its length settles that if it can. Otherwise physics does: the all-on and all-off pair differs more than
any other, and its halves lie on either side of the rest.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files.arrays import Table
from spcam.files.options import Direction

_PROBED = 512  # readings
_MAX_LABELS = 7
_NANOMETRES = (100, 30_000)


@dataclass(frozen=True)
class Layout:
    direction: Direction
    header: bool = False  # numbers ahead of the first reading: wavelengths, or a count
    labels: int = 0  # leading channels that are counters or times
    wrapped: bool = False  # one channel, running on from each row or column to the next

    def oriented(self, table: Array) -> Array:
        turned = table if self.direction == "rows" else table.T
        return turned.reshape(-1, 1) if self.wrapped else turned

    def __call__(self, table: Array) -> Array:
        """The view (readings, channels)."""
        return self.oriented(table)[int(self.header) :, self.labels :]

    def describe(self, readings: int, channels: int) -> str:
        along = f"along its {self.direction}" if self.wrapped else f"one in each {self.direction[:-1]}"
        skipped = [what for what, has in (("header", self.header), ("counter or time", self.labels)) if has]
        after = f", after a {' and a '.join(skipped)}" if skipped else ""
        return f"Read as {readings} readings of {channels} channel{'s' * (channels > 1)}, {along}{after}."


def find(
    path: Path, table: Array, direction: Direction | None, fits: Callable[[int], bool], all_on: int | None
) -> Layout:
    """`fits` says if so many readings are whole frames; `all_on` is that pair's place in a frame."""
    directions: list[Direction] = [direction] if direction else ["rows", "columns"]
    if not direction and 1 in table.shape:
        directions = ["rows" if table.shape[1] == 1 else "columns"]
    layouts = [_layout(table, way, header) for way in directions for header in (False, True)]
    whole = [layout for layout in layouts if fits(len(layout(table)))]
    whole = [layout for layout in whole if len(layout(table)) > 2 * _MAX_LABELS] or whole
    if not direction and 1 not in table.shape and table.size <= 2**24 and fits(table.size):
        wrapped = [Layout(way, wrapped=True) for way in directions]
        wrapped = [layout for layout in wrapped if _do_halves_share_a_level(layout(table))]
        layouts += [
            layout for layout in wrapped if not _is_channel(Layout(layout.direction)(table)[1], all_on)
        ]
    views = {layout: layout(table) for layout in layouts}  # a wrapped one may be a copy
    likely = [layout for layout in layouts if begins_well(views[layout], all_on)]
    if all(layout.header for layout in likely):  # skipping one reading can imitate an inverted pair
        likely += [layout for layout in whole if begins_well(views[layout], all_on, sign=-1)]
    # In order of evidence: both signs; a cut-off file; readings that are not what physics expects.
    for candidates in ([layout for layout in likely if fits(len(views[layout]))], likely, whole):
        candidates = [layout for layout in candidates if not layout.wrapped] or candidates
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            break
    if len(directions) == 1:
        return layouts[0]
    raise InputError(
        f"{path} is a table of {table.shape[0]} rows and {table.shape[1]} columns, and "
        + ("either could be its readings" if candidates else "neither makes whole frames of that order")
        + ". Check the order, or give --readings-in rows or --readings-in columns."
    )


def _do_halves_share_a_level(readings: Array) -> bool:
    """A signal and another quantity, read as the two halves, differ by about the same amount throughout."""
    start = np.nan_to_num(readings[: min(len(readings) // 2 * 2, _PROBED)].astype(float), posinf=0, neginf=0)
    differences = start[::2] - start[1::2]
    return bool(abs(np.median(differences)) <= 0.6 * np.ptp(differences))


def _is_channel(line: Array, all_on: int | None) -> bool:
    """Whether a row or column has an all-on pair of its own, and so does not continue the one before it."""
    pairs = line[: len(line) // 2 * 2].reshape(-1, 2).astype(float)
    if all_on is None or len(pairs) < max(all_on + 1, 16) or not np.isfinite(pairs).all():
        return False
    contrasts = np.abs(np.diff(pairs))
    return bool(np.ptp(pairs[all_on]) == np.ptp(pairs) > 8 * np.median(contrasts) > 0)


def _rising(start: Array) -> Array:
    """Light cannot rise through every reading, since all-off follows all-on."""
    return np.asarray(np.all(start[1:] >= start[:-1], axis=0) & np.any(start[-1:] > start[:1], axis=0))


def _layout(table: Array, direction: Direction, header: bool) -> Layout:
    start = Layout(direction, header)(table)[:_PROBED, : _MAX_LABELS + 1]
    rising = _rising(start)
    rising[-1:] = False
    return Layout(direction, header, int(rising.argmin()) if len(start) >= 16 else 0)


def begins_well(
    readings: Table, all_on: int | None, sign: int = 1, rows: slice = slice(None), margin: float = 0.2
) -> bool:
    """Whether the all-on pair is where it should be in these rows; with a `sign` of -1, the wrong way up.

    Each of its halves must lie beyond the other pairs' level by `margin`, as a share of its contrast.
    """
    first, stop, _ = rows.indices(len(readings))
    if all_on is None or stop - first < max(2 * all_on + 2, 8):
        return False
    start = readings[first : min(stop, first + max(_PROBED, 2 * all_on + 2))]
    start = start[:, light_channels(start)]
    totals = sign * start.sum(axis=1, dtype=float, where=np.isfinite(start))
    pairs = totals[: len(totals) // 2 * 2].reshape(-1, 2)
    on, off = pairs[all_on]
    middle = np.median(pairs.mean(axis=1))
    widest = np.abs(pairs[:, 0] - pairs[:, 1]).max()
    return bool(on - off > 0.6 * widest and min(on - middle, middle - off) > margin * (on - off))


def light_channels(readings: Array) -> slice | Array:
    """Leaves out empty columns, and a narrow table's times, pattern numbers and flags for the halves."""
    start = readings[:_PROBED]
    other = np.isnan(start).all(axis=0)
    if len(start) >= 16 and start.shape[1] <= 2 * _MAX_LABELS:
        first, second = start[:-1:2], start[1::2]
        flags = np.all(
            (first == first[0]) & (second == second[0]) & np.isin(start[:2], (-1, 0, 1, 2)).all(0), 0
        )
        varies = np.any(start != start[0], axis=0)
        other |= _rising(start) | (varies & (flags | np.all(first == second, axis=0)))
    return np.flatnonzero(~other) if other.any() and not other.all() else slice(None)


def wavelengths(headings: Array | list[str], channels: int, live: slice | Array) -> Array | None:
    """The wavelengths of the `live` channels, if the last headings (numbers, or "450,5 nm") can be that."""
    if not channels <= len(headings) <= channels + _MAX_LABELS:
        return None
    numbers = np.asarray(headings[-channels:])[live]
    if numbers.dtype.kind == "U":
        found = [re.findall(r"\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?", name) for name in numbers]
        if any(len(digits) != 1 for digits in found):
            return None
        numbers = np.array([digits[0].replace(",", ".") for digits in found], float)
    values = numbers.astype(str).astype(float)  # keeps 514.7382 from a float32
    steps = np.diff(values)
    inside = _NANOMETRES[0] <= values.min() and values.max() <= _NANOMETRES[1]
    return values if inside and (np.all(steps > 0) or np.all(steps < 0)) else None
