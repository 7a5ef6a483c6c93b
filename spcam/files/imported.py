"""Another program's table of readings, as the same stream that a rig gives."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import faults
from spcam.files.arrays import ReadAhead, Table, TableSummary, summarise_table
from spcam.files.limits import check_frame
from spcam.files.options import ReadOptions
from spcam.files.plausibility import Interpretation, check_plausibility
from spcam.files.recording import Recording
from spcam.stream import LIGHT_CHANGED, Event, Pairs, Setup, Verdict

NOMINAL_PERIOD_MS = 1000 / 700  # paces the replay of a file that has no times
_NOMINAL_TIMES = "not recorded; 700 readings a second are assumed"
_LISTED = 5


class ImportedRecording(Recording):
    """`table` holds frame after frame of `setup.order`, halves interleaved.

    A pair with a failed read or in a lamp dropout is left out of its frame, whose Setup then omits that
    pattern. With `dark_offset`, no true reading is zero. `interpretation` is checked for plausibility.
    """

    def __init__(
        self,
        path: Path,
        format: str,
        setup: Setup,
        table: Table,
        options: ReadOptions,
        *,
        dark_offset: bool,
        messages: list[str],
        times_s: Array | None = None,
        note: str = "",
        interpretation: Interpretation | None = None,
    ) -> None:
        self.path, self.format, self.setup, self.note, self.messages = path, format, setup, note, messages
        self.readings, self._table, self._times_s = len(table), table, times_s
        if times_s is None and setup.period_ms is None:
            self.setup = replace(setup, description=setup.description | {"times": _NOMINAL_TIMES})
        self._frame_rows = 2 * len(setup.order)
        check_frame(path, self._frame_rows, setup.channels)
        whole, spare = divmod(self.readings, self._frame_rows)
        if not whole:
            raise InputError(
                f"{path} is cut off: it holds {self.readings} readings, and a frame needs {self._frame_rows}."
            )
        if spare:
            messages.append(
                f"The unfinished last frame ({spare} of {self._frame_rows} readings) is left out."
            )
        summary = summarise_table(table, whole * self._frame_rows)
        failed = faults.find_failed_reads(summary.totals, summary.is_nonzero, dark_offset)
        pairs = np.where(failed, np.nan, summary.totals).reshape(whole, -1, 2)
        self._good = np.isfinite(pairs).all(axis=2)
        self._kept = self._usable_frames()
        self.frames = len(self._kept)
        if failed.any():
            self._report(np.flatnonzero(failed), whole)
        self._frame_warnings: dict[int, str] = {}
        self._add_warnings(
            np.count_nonzero(~self._good, axis=1), "Failed reads: {} of its {pairs} pairs are left out."
        )
        is_dropout = np.array([faults.find_dropouts(frame, setup.order) for frame in pairs])
        is_dropout &= (self._good & ~is_dropout).any(axis=1, keepdims=True)
        self._good &= ~is_dropout
        self._dropout_counts = np.count_nonzero(is_dropout, axis=1)
        self._add_warnings(self._dropout_counts, "Lamp dropout: {} of its {pairs} pairs are left out.")
        self._mark_saturation(summary, options.saturation)
        if interpretation and not options.force:
            pairs[~self._good] = np.nan
            check_plausibility(path, pairs, interpretation)

    @property
    def frame_warnings(self) -> dict[int, str]:
        return self._frame_warnings

    @property
    def frame_times_s(self) -> Array:
        return self._times((self._kept + 1) * self._frame_rows - 1)

    def setups(self, frames: range) -> dict[int, Setup]:
        return dict.fromkeys(frames[:1], self.setup)

    def _events(self, start_frame: int, *, lead_in: bool) -> Iterator[Event]:
        step, announced, table = self.setup.block_pairs, None, ReadAhead(self._table)
        for frame in range(start_frame, self.frames):
            position = int(self._kept[frame])
            good = np.flatnonzero(self._good[position])
            if announced is None or not np.array_equal(good, announced):
                yield replace(self.setup, order=self.setup.order[good], patterns=len(good))
                announced = good
            for start in range(0, len(good), step):
                pairs = good[start : start + step]
                rows = position * self._frame_rows + (2 * pairs[:, None] + [0, 1]).ravel()
                counts = table[rows[0] : rows[-1] + 1]
                block = (frame * -(-self.setup.patterns // step)) + start // step
                yield Pairs(
                    block=block,
                    frame=frame,
                    indices=self.setup.order[pairs],
                    counts=np.ascontiguousarray(
                        counts if len(counts) == len(rows) else counts[rows - rows[0]], np.float32
                    ),
                    times_s=self._times(rows),
                )
                last = start + step >= len(good)
                reason = LIGHT_CHANGED if last and self._dropout_counts[position] else ""
                yield Verdict(
                    block=block, frame=frame, pairs=len(pairs), verified=True, ends_frame=last, reason=reason
                )

    def _add_warnings(self, counts: Array, template: str, **fields: object) -> None:
        """`counts` has a number for each frame of the table. Those above zero fill in `template`."""
        for frame in np.flatnonzero(counts[self._kept]).tolist():
            warning = template.format(counts[self._kept[frame]], pairs=self.setup.patterns, **fields)
            self._frame_warnings[frame] = f"{self._frame_warnings.get(frame, '')} {warning}".strip()

    def _mark_saturation(self, summary: TableSummary, given: float | None) -> None:
        stated = self.setup.saturation_counts
        ceiling = given or stated or faults.find_ceiling(self._table, summary.row_peaks)
        if ceiling is None:
            return
        if not (given or stated):
            self.messages.append(f"Its readings clip at {ceiling:g}; --saturation overrides that.")
        # Images leave out saturated channels, so marking every channel would make them black.
        is_any_channel_usable = np.any(summary.channel_peaks < ceiling)
        self.setup = replace(self.setup, saturation_counts=ceiling if is_any_channel_usable else None)
        if not is_any_channel_usable:
            counts = np.count_nonzero((summary.row_peaks >= ceiling).reshape(-1, self._frame_rows), axis=1)
            self.fully_saturated_frames = frozenset(np.flatnonzero(counts[self._kept]).tolist())
            template = "{} of its readings are saturated at {ceiling:g}, so the image is distorted."
            self._add_warnings(counts, template, ceiling=ceiling)

    def _times(self, rows: Array) -> Array:
        if self._times_s is not None:
            return np.asarray(self._times_s[rows])
        return rows * ((self.setup.period_ms or NOMINAL_PERIOD_MS) / 1000)

    def _usable_frames(self) -> Array:
        """Those with any good pair, less a last one that stops early while there are others."""
        kept = np.flatnonzero(self._good.any(axis=1))
        if not len(kept):
            raise InputError(f"{self.path} holds no usable pair: its readings are zero or not numbers.")
        return kept[:-1] if len(kept) > 1 and not self._good[kept[-1], -2:].any() else kept

    def _report(self, rows: Array, whole: int) -> None:
        listed = ", ".join(map(str, rows[:_LISTED])) + (", ..." if len(rows) > _LISTED else "")
        self.messages.append(
            f"Failed reads (all zero, or not numbers): {len(rows)}, at rows {listed} counted from 0. "
            "Their pairs are left out."
        )
        if self.frames < whole:
            self.messages.append(
                f"Unfinished frames left out for that reason: {whole - self.frames} of {whole}."
            )
        if not self._good[np.ix_(self._kept, self.setup.order == 0)].all():
            self.messages.append(
                "The all-on pair is among them, so the mean level of its frame is uncertain."
            )
