"""Writes the stream of events to a recording."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from spcam.errors import InputError, SpcamError
from spcam.files import layout
from spcam.files.zarr_store import GrowingColumn, Store, StoreMovedError
from spcam.stream import Event, Gap, Pairs, Setup, Verdict

FLUSH_EVERY_S = 0.4
_VALUES_PER_CHUNK = 2**20
_PROGRESS = "event_json/.zattrs"
_LABELS = [name for name, variable in layout.VARIABLES.items() if variable.dimension == "reading"]


class _Progress(msgspec.Struct):
    """Saved with every flush, so that another process can carry on from exactly there."""

    recording_id: str = ""
    events: int = 0
    block: int | None = None  # awaits its verdict
    block_start: int = 0
    frame: int | None = None  # being measured
    frame_event: int = 0
    frame_pairs: int = 0
    saw_frame_end: bool = False
    time_s: float = 0.0


class Recorder:
    """Records events at `path`, which must not exist unless `resume` carries on after a crash.

    `write` makes them visible every FLUSH_EVERY_S; call `flush` when no event has come for that long.
    `events` counts those that are safely on disk.

    `resume` accepts only a recording that was created with the same `recording_id`; without an id, only one
    that is not closed. It raises StoreMovedError if fewer than `acknowledged_event_count` events are found.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        note: str = "",
        resume: bool = False,
        recording_id: str = "",
        acknowledged_event_count: int = 0,
    ) -> None:
        self.path = Path(path)
        self.events = 0
        self._closed = False
        self._setup: Setup | None = None
        self._at = _Progress(recording_id)
        self._flushed_at_s = 0.0
        with self._ending_on_failure():
            if resume and self._resume(acknowledged_event_count):
                return
            if acknowledged_event_count:
                raise StoreMovedError(self.path)
            if os.path.lexists(self.path):
                raise InputError(
                    f"{self.path} already exists, and spcam never records over it. Choose a new name."
                )
            self._create(note)

    def call_after_each_sync(self, callback: Callable[[], None]) -> None:
        """A flush waits for the disk a dozen times, which on a busy one takes seconds."""
        self._store.on_sync = callback

    def write(self, event: Event) -> None:
        if self._closed:
            raise SpcamError(f"The recording {self.path} has ended. Start a new one.")
        with self._ending_on_failure():
            if isinstance(event, Setup):
                self._write_setup(event)
            elif self._setup is None:
                raise InputError(f"A recording must begin with a Setup, not with {type(event).__name__}.")
            elif isinstance(event, Pairs):
                self._write_pairs(event, self._setup)
            elif isinstance(event, Verdict):
                self._write_verdict(event, self._setup)
            else:
                self._mark_gap(event)
                self._log(event)
                self._at.block = None
        self._at.events += 1
        if time.monotonic() - self._flushed_at_s >= FLUSH_EVERY_S:
            self.flush()

    def flush(self) -> None:
        if not self._closed:
            self._flush(wait=False)

    def close(self) -> None:
        if not self._closed:
            self._store.metadata[".zattrs"]["closed"] = True
            self._flush(wait=True)
            self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _flush(self, *, wait: bool) -> None:
        with self._ending_on_failure():
            for column in self._columns.values():
                column.flush()
            self._store.metadata[_PROGRESS]["progress"] = msgspec.to_builtins(self._at)
            if self._store.publish(wait=wait):
                self.events = self._at.events
        self._flushed_at_s = time.monotonic()  # from its end, or a slow disk would do nothing but flush

    @contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except OSError as error:
            self._closed = True
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                cause = "the disk is full. Free some space, or record to another disk"
            else:
                cause = f"{error.strerror or error}. Choose a folder that you can write to"
            kept = " What was recorded until now can be read." if self.path.exists() else ""
            raise SpcamError(f"Cannot write the recording {self.path}: {cause}.{kept}") from error
        except BaseException:
            self._closed = True  # an event may be half written, so the last flush must stay the last
            raise

    def _create(self, note: str) -> None:
        attributes = {
            "spcam_format": layout.FORMAT_VERSION,
            "spcam_version": version("spcam"),
            "created": datetime.now().astimezone().isoformat(timespec="seconds"),
            "note": note,
            "closed": False,
        }
        # Built under another name, so that the path never holds anything but a valid store.
        draft = self.path.with_name(f".{uuid.uuid4().hex[:8]}.partial")
        draft.mkdir(parents=True)
        try:
            self._store = Store(draft, {".zgroup": {"zarr_format": 2}, ".zattrs": attributes})
            self._columns = {
                name: self._new_column(name, dtype, {dimension: layout.CHUNK_ROWS[dimension]}, meaning)
                for name, (dimension, dtype, meaning) in layout.VARIABLES.items()
            }
            self._create_counts(channels=0)
            self._flush(wait=True)
            self._store.move_to(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _resume(self, acknowledged_event_count: int) -> bool:
        """False unless the path holds this recording, with every acknowledged event."""
        try:
            self._store = Store(self.path)
            attributes = layout.checked_attributes(self._store)
            progress = msgspec.convert(self._store.metadata[_PROGRESS]["progress"], _Progress)
        except OSError, ValueError, KeyError:
            return False
        if (
            progress.recording_id != self._at.recording_id
            or progress.events < acknowledged_event_count
            or (attributes["closed"] and not progress.recording_id)
        ):
            return False
        self._at, attributes["closed"] = progress, False
        self._columns = {name: GrowingColumn(self._store, name) for name in [*layout.VARIABLES, "counts"]}
        if len(setups := self._columns["setup_json"]):
            self._setup = layout.decode_setup(setups[len(setups) - 1])
            gap = Gap(time_s=self._at.time_s, reason="recorder restarted")
            self._mark_gap(gap)
            if self._at.block is None:  # within a block it would void pairs whose remainder may yet come
                self._log(gap)
        self._flush(wait=True)
        return True

    def _new_column(
        self, name: str, dtype: str, chunks: dict[str, int], meaning: str, **attributes: str
    ) -> GrowingColumn:
        described = {"_ARRAY_DIMENSIONS": list(chunks), "long_name": meaning, **attributes}
        return GrowingColumn.create(self._store, name, dtype, tuple(chunks.values()), described)

    def _create_counts(self, channels: int) -> None:
        rows = int(np.clip(_VALUES_PER_CHUNK // max(channels, 1), 2, layout.CHUNK_ROWS["reading"]))
        chunks = {"reading": rows, "wavelength": channels}
        self._columns["counts"] = self._new_column(
            "counts", "<f4", chunks, "raw detector counts", coordinates=" ".join(_LABELS)
        )

    def _log(self, entry: layout.Entry) -> None:
        self._columns["event_json"].append(layout.encode(entry))

    def _write_setup(self, setup: Setup) -> None:
        if self._setup is None:
            self._create_counts(setup.channels)
            if setup.wavelengths_nm is not None:
                chunks = {"wavelength": setup.channels}
                wavelengths = self._new_column("wavelength", "<f8", chunks, "wavelength", units="nm")
                wavelengths.extend(setup.wavelengths_nm, setup.channels)
        elif setup.channels != self._setup.channels:
            self.close()
            raise SpcamError(
                f"The recording {self.path} has ended, because the detector now has {setup.channels} "
                f"channels, not {self._setup.channels}. Start a new one."
            )
        self._setup, self._at.block, self._at.frame = setup, None, None
        self._log(layout.NewSetup(len(self._columns["setup_json"])))
        self._columns["setup_json"].append(layout.encode(setup))

    def _write_pairs(self, pairs: Pairs, setup: Setup) -> None:
        at, rows, start = self._at, 2 * len(pairs.indices), len(self._columns["counts"])
        if pairs.counts.shape != (rows, setup.channels) or pairs.times_s.shape != (rows,):
            raise InputError(
                f"{rows // 2} pairs need {rows} times and counts of shape {rows, setup.channels}, "
                f"not {len(pairs.times_s)} and {pairs.counts.shape}."
            )
        if not rows:
            return
        if pairs.block != at.block:
            at.block, at.block_start = int(pairs.block), start
        if pairs.frame != at.frame:
            at.frame, at.frame_event, at.frame_pairs = int(pairs.frame), len(self._columns["event_json"]), 0
        values = {
            "counts": pairs.counts,
            "time_s": pairs.times_s,
            "pattern": pairs.indices.repeat(2),
            "half": np.arange(rows) & 1,
            "frame": pairs.frame,
            "block": pairs.block,
            "status": layout.PENDING,
            "setup": len(self._columns["setup_json"]) - 1,
        }
        for name, value in values.items():
            self._columns[name].extend(value, rows)
        self._log(layout.Readings(start, start + rows))
        at.time_s = float(pairs.times_s[-1])

    def _write_verdict(self, verdict: Verdict, setup: Setup) -> None:
        at, stop = self._at, len(self._columns["status"])
        start = at.block_start if verdict.block == at.block else stop
        good = verdict.verified and stop - start == 2 * verdict.pairs > 0
        if good or not verdict.verified:
            self._columns["status"].overwrite(start, stop, layout.VERIFIED if good else layout.REJECTED)
        at.block = None
        at.frame_pairs += int(verdict.pairs) if good else 0
        if verdict.ends_frame and verdict.verified:
            # A tracker's frames need not be equally long: only the one that we joined can lack its start.
            if good and (at.frame_pairs >= setup.patterns or (setup.mode == "track" and at.saw_frame_end)):
                self._columns["frame_number"].append(verdict.frame)
                self._columns["frame_time_s"].append(at.time_s)
                self._columns["frame_setup"].append(len(self._columns["setup_json"]) - 1)
                self._columns["frame_event"].append(at.frame_event)
            else:
                verdict = msgspec.structs.replace(verdict, ends_frame=False)
            at.frame, at.saw_frame_end = None, True
        self._log(verdict)

    def _mark_gap(self, gap: Gap) -> None:
        self._columns["gap_time_s"].append(gap.time_s)
        self._columns["gap_reason"].append(gap.reason)
