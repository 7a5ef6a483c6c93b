"""Numeric arrays in NumPy files, loaded without pickle and with their size checked first."""

import math
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Protocol

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import limits

_VALUES_PER_READ = 2**19
_ALL = slice(None)


class Table(Protocol):
    """Rows of readings (readings, channels), which need not be in memory."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


class MappedTable:
    """Maps its file for one read at a time, so that it holds neither memory nor a lock."""

    def __init__(
        self, mapped: Callable[[], Array], channels: slice | Array = _ALL, swap_halves: bool = False
    ) -> None:
        self._mapped, self._channels, self._rows = mapped, channels, len(mapped())
        self._swap_halves = swap_halves

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: slice, /) -> Array:
        chosen: slice | Array = rows
        if self._swap_halves:
            chosen = np.minimum(np.arange(*rows.indices(self._rows)) ^ 1, self._rows - 1)
        # Copied as it lies first: to transpose straight out of the file defeats the cache.
        return np.ascontiguousarray(np.array(self._mapped()[chosen][:, self._channels], np.float32))


class ReadAhead:
    """A table for many small reads in a row, each of which would otherwise map the file again."""

    def __init__(self, table: Table) -> None:
        self._table, self._step = table, _rows_per_read(table)
        self._start, self._held = 0, table[:0]

    def __getitem__(self, rows: slice, /) -> Array:
        if not self._start <= rows.start <= rows.stop <= self._start + len(self._held):
            self._start = rows.start
            self._held = self._table[rows.start : max(rows.stop, rows.start + self._step)]
        return self._held[rows.start - self._start : rows.stop - self._start]


class Unpacked:
    """An array in a .npz file. That cannot be read out of order, so it is unpacked to a temporary file."""

    def __init__(self, path: Path, name: str) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            self._shape, self._by_columns, self._dtype = _header(path, member)
            size_bytes = math.prod(self._shape) * self._dtype.itemsize
            limits.check_unpacked(path, size_bytes, shutil.disk_usage(tempfile.gettempdir()).free)
            while self._file.tell() <= size_bytes and (piece := member.read(_VALUES_PER_READ)):
                self._file.write(piece)
        self._file.flush()
        if self._file.tell() != size_bytes:
            raise EOFError(f"{name} is not as long as its header says")

    def map(self) -> Array:
        order: Literal["C", "F"] = "F" if self._by_columns else "C"
        return np.asarray(np.memmap(self._file, self._dtype, "r", 0, self._shape, order))


def _rows_per_read(table: Table) -> int:
    return max(_VALUES_PER_READ // table[:1].size, 1)


class TableSummary(NamedTuple):
    totals: Array  # each row's sum
    is_nonzero: Array  # whether any of the row's values differs from zero
    row_peaks: Array
    channel_peaks: Array


def summarise_table(table: Table, row_count: int) -> TableSummary:
    """Statistics of the first `row_count` rows, read in pieces. The peaks ignore NaN."""
    step = _rows_per_read(table)
    totals, row_peaks = np.empty((2, row_count), np.float32)
    is_nonzero, channel_peaks = np.empty(row_count, bool), np.full(table[:1].size, -np.inf, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, row_count, step):
            span = slice(start, min(start + step, row_count))
            values = table[span]
            totals[span], is_nonzero[span] = values.sum(axis=1, dtype=np.float32), values.any(axis=1)
            row_peaks[span] = np.fmax.reduce(values, axis=1)
            channel_peaks = np.fmax(channel_peaks, np.fmax.reduce(values, axis=0))
    return TableSummary(totals, is_nonzero, row_peaks, channel_peaks)


def map_npy(path: Path) -> Array:
    with path.open("rb") as file:
        shape, _, dtype = _header(path, file)
        if path.stat().st_size < file.tell() + math.prod(shape) * dtype.itemsize:
            raise EOFError("it is shorter than its header says")
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def list_npz_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """The shapes of a .npz file's numeric arrays."""
    return {name: shape for name, shape, dtype in _members(path) if dtype.kind in "iuf"}


def _members(path: Path) -> Iterator[tuple[str, tuple[int, ...], np.dtype[Any]]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                shape, _, dtype = _header(path, file)
            yield member.removesuffix(".npy"), shape, dtype


def _header(path: Path, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read(file)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled objects, which spcam never loads. Save plain arrays.")
    return shape, by_columns, dtype
