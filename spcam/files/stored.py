"""Reads spcam's own recordings."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import layout
from spcam.files.limits import check_frame
from spcam.files.recording import Recording
from spcam.files.zarr_store import Column, Store
from spcam.stream import Event, Gap, Pairs, Setup, Verdict


def _joined(entries: Iterator[layout.Entry], block: Column) -> Iterator[layout.Entry]:
    """A block's readings as one entry. They arrived a few at a time, which is slow to read and to image."""

    def block_of(entry: layout.Entry) -> int | None:
        return block[entry.start] if isinstance(entry, layout.Readings) else None

    for number, run in groupby(entries, block_of):
        if number is None:
            yield from run
        else:
            parts = [entry for entry in run if isinstance(entry, layout.Readings)]
            yield layout.Readings(parts[0].start, parts[-1].stop)


class StoredRecording(Recording):
    def __init__(self, path: Path) -> None:
        self._store = Store(path)
        attributes = layout.checked_attributes(self._store)
        lengths = {name: len(self._column(name)) for name in [*layout.VARIABLES, "counts"]}
        if not lengths["setup_json"]:
            raise InputError(f"{path} holds no readings: its acquisition had not begun.")
        self.path, self.note = path, attributes["note"]
        self.format = f"spcam recording, made {attributes['created']} by spcam {attributes['spcam_version']}"
        self.setup = self._setup(0)
        self.frames, self.readings = lengths["frame_event"], lengths["counts"]
        self.messages = []
        if not attributes["closed"]:
            self.messages.append("It is still being written, or its recorder was interrupted.")
        if self.frames and self._begins_in_mid_frame():
            self.messages.append("The unfinished first frame is left out.")
        if self.readings and not self._ends_with_a_frame():
            self.messages.append("The unfinished last frame is left out.")

    @cached_property
    def frame_times_s(self) -> Array:
        return self._column("frame_time_s").read()

    @property
    def gaps(self) -> list[Gap]:
        times, reasons = self._column("gap_time_s").read().tolist(), self._column("gap_reason").read()
        return [Gap(time_s=time_s, reason=reason) for time_s, reason in zip(times, reasons, strict=True)]

    def iter_verdicts(self) -> Iterator[Verdict]:
        entries = map(layout.decode_entry, self._column("event_json").values(0))
        return (entry for entry in entries if isinstance(entry, Verdict))

    def setups(self, frames: range) -> dict[int, Setup]:
        numbers = self._column("frame_setup").read()[frames.start : frames.stop : frames.step]
        used, firsts = np.unique(numbers, return_index=True)
        return {frames[first]: self._setup(number) for number, first in zip(used, firsts, strict=True)}

    def _events(self, start_frame: int, *, lead_in: bool) -> Iterator[Event]:
        first = 0
        if not lead_in:
            first = int(self._column("frame_event")[start_frame])
            yield self._setup(self._column("frame_setup")[start_frame])
        frame, pattern, counts, times = map(self._column, ("frame", "pattern", "counts", "time_s"))
        block = self._column("block")
        for entry in _joined(map(layout.decode_entry, self._column("event_json").values(first)), block):
            if isinstance(entry, layout.NewSetup):
                yield self._setup(entry.number)
            elif isinstance(entry, layout.Readings):
                yield Pairs(
                    block=int(block[entry.start]),
                    frame=int(frame[entry.start]),
                    indices=pattern.read(entry.start, entry.stop)[::2].astype(np.int64),
                    counts=counts.read(entry.start, entry.stop),
                    times_s=times.read(entry.start, entry.stop),
                )
            else:
                yield entry

    def _column(self, name: str) -> Column:
        return Column(self._store, name)

    def _setup(self, number: int) -> Setup:
        setup = layout.decode_setup(self._column("setup_json")[int(number)])
        check_frame(self.path, 2 * len(setup.order), setup.channels)
        return setup

    def _begins_in_mid_frame(self) -> bool:
        entry = layout.decode_entry(self._column("event_json")[int(self._column("frame_event")[0])])
        return isinstance(entry, layout.Readings) and entry.start > 0

    def _ends_with_a_frame(self) -> bool:
        log = self._column("event_json")
        for position in reversed(range(len(log))):
            entry = layout.decode_entry(log[position])
            if isinstance(entry, layout.Readings | Verdict):
                return isinstance(entry, Verdict) and entry.verified and entry.ends_frame
        return False
