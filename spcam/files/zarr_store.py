"""Zarr 2 arrays that grow along their first axis, and are a valid store at every instant.

Every file is replaced atomically, and chunks before the metadata that makes them visible. The zarr library
promises no such order, reads a missing chunk as zeros, and costs milliseconds a call.
"""

import json
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import CRC32, Blosc, VLenUTF8, blosc

from spcam.arrays import Array
from spcam.errors import InputError, SpcamError

CONSOLIDATED = ".zmetadata"
LOCK_PATIENCE_S = 30.0
TEXT = "|O"
_LZ4 = Blosc("lz4", shuffle=Blosc.BITSHUFFLE)  # a third of the size for integer counts, at 2 GB/s
_CRC32 = CRC32()  # applied last, so that a damaged chunk never reaches the decompressor
_HEADER_CHECKSUM_KEY = "spcam_header_crc32"
blosc.use_threads = False


class StoreMovedError(SpcamError):
    """The path no longer holds the store that was being written."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was moved, deleted or replaced while it was being recorded.")


def _patiently[T](action: Callable[[], T], patience_s: float) -> T:
    """Windows denies access to a file while another process reads or replaces it."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return action()
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.005)


def _is_metadata(key: str) -> bool:
    return key.rpartition("/")[2].startswith(".")


def _compute_header_checksum(metadata: dict[str, Any]) -> int:
    """The CRC-32 of the arrays' shapes, types and codecs. Attributes such as the note are excluded."""
    headers = {key: document for key, document in metadata.items() if key.endswith(".zarray")}
    return zlib.crc32(json.dumps(headers, sort_keys=True).encode())


class Store:
    """A folder of arrays, as its consolidated metadata described it when it was opened."""

    def __init__(self, path: Path, metadata: dict[str, Any] | None = None) -> None:
        self.path = path
        self.on_sync: Callable[[], None] = lambda: None  # called after each wait for the disk
        self._published: dict[str, bytes] = {}
        self._locked: dict[str, tuple[bytes, float]] = {}  # content still to write, and since when
        self.metadata: dict[str, Any] = metadata or self._load_metadata()

    def _load_metadata(self) -> dict[str, Any]:
        self._published[CONSOLIDATED] = self.read(CONSOLIDATED)
        document = json.loads(self._published[CONSOLIDATED])
        metadata: dict[str, Any] = document["metadata"]
        if document.get(_HEADER_CHECKSUM_KEY) not in (None, _compute_header_checksum(metadata)):
            raise InputError(
                f"{self.path} is damaged: its file {CONSOLIDATED} fails its checksum. "
                "If this is a copy, copy the whole directory again."
            )
        return metadata

    @contextmanager
    def _guard_location(self) -> Iterator[None]:
        """Raise StoreMovedError unless the path holds this store, as it was last published.

        It compares content, because inode numbers are not stable on FAT and network file systems.
        """
        if CONSOLIDATED not in self._published:  # still being created
            yield
            return
        try:
            if _patiently((self.path / CONSOLIDATED).read_bytes, 1.0) != self._published[CONSOLIDATED]:
                raise StoreMovedError(self.path)
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise StoreMovedError(self.path) from error

    def read(self, key: str) -> bytes:
        if key in self._locked:
            return self._locked[key][0]
        return _patiently((self.path / key).read_bytes, 1.0)

    def write(self, key: str, content: bytes) -> None:
        with self._guard_location():
            self._replace(key, content, self._stage(key, content))

    def create_directory(self, name: str) -> None:
        with self._guard_location():
            (self.path / name).mkdir(exist_ok=True)

    def move_to(self, path: Path) -> None:
        self.path = _patiently(lambda: self.path.rename(path), 2.0)

    def publish(self, *, wait: bool = False) -> bool:
        """Show readers what has been written. False if a file is locked, so that it must be tried again."""
        with self._guard_location():
            while not (done := self._publish()) and wait:
                time.sleep(0.05)
        return done

    def _publish(self) -> bool:
        waiting = [key for key in self._locked if not _is_metadata(key)]
        for key in waiting:
            self.write(key, self._locked[key][0])
        if any(key in self._locked for key in waiting):
            return False
        consolidated = {
            "zarr_consolidated_format": 1,
            "metadata": self.metadata,
            _HEADER_CHECKSUM_KEY: _compute_header_checksum(self.metadata),
        }
        documents = self.metadata | {CONSOLIDATED: consolidated}
        encoded = {key: json.dumps(document).encode() for key, document in documents.items()}
        changed = {key: content for key, content in encoded.items() if content != self._published.get(key)}
        # All are staged first: a disk that fills up half-way must not leave arrays of unequal length.
        staged = {key: self._stage(key, content) for key, content in changed.items()}
        for key, content in changed.items():
            self._replace(key, content, staged[key])
        self._published |= {key: content for key, content in changed.items() if key not in self._locked}
        if changed:
            self._sync_directory()
        return not self._locked

    def _sync_directory(self) -> None:
        """Make the renames durable. Windows and some network file systems cannot open or sync a directory."""
        with suppress(OSError):
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        self.on_sync()

    def _stage(self, key: str, content: bytes) -> Path:
        staged = self.path / f"{key}.partial"
        try:
            with _patiently(lambda: staged.open("wb"), 1.0) as file:
                file.write(content)
                # A chunk replaces one that holds older rows too, so a power cut must find one or the other.
                if key == CONSOLIDATED or not _is_metadata(key):
                    file.flush()
                    os.fsync(file.fileno())
                    self.on_sync()
        except OSError:
            with suppress(OSError):
                staged.unlink()
            raise
        return staged

    def _replace(self, key: str, content: bytes, staged: Path) -> None:
        since_s = self._locked.pop(key, (b"", time.monotonic()))[1]
        try:
            _patiently(lambda: staged.replace(self.path / key), 0.02)
        except PermissionError:
            if time.monotonic() - since_s > LOCK_PATIENCE_S:
                raise
            self._locked[key] = content, since_s


class Column:
    """Reads one array of a store, keeping the latest chunk at hand."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._header = store.metadata[f"{name}/.zarray"]
        self._chunk_rows: int = self._header["chunks"][0]
        self._dtype = np.dtype(self._header["dtype"])
        self._has_checksum = self._header["compressor"] == _CRC32.get_config()  # false in format version 1
        self._latest = (-1, np.empty(0))

    def __len__(self) -> int:
        return int(self._header["shape"][0])

    def __getitem__(self, row: int) -> Any:
        return self._chunk(row // self._chunk_rows)[row % self._chunk_rows]

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        spans = self._spans(start, len(self) if stop is None else stop)
        parts = [self._chunk(number)[rows] for number, rows in spans]
        return np.concatenate(parts) if parts else np.empty((0, *self._header["shape"][1:]), self._dtype)

    def values(self, start: int) -> Iterator[Any]:
        for number, rows in self._spans(start, len(self)):
            yield from self._chunk(number)[rows]

    def _spans(self, start: int, stop: int) -> list[tuple[int, slice]]:
        """The chunks that hold these rows, each with its part of them."""
        step = self._chunk_rows
        numbers = range(start // step, -(-stop // step)) if stop > start else ()
        return [(n, slice(max(start - n * step, 0), min(stop - n * step, step))) for n in numbers]

    def _key(self, number: int) -> str:
        return f"{self._name}/{number}" + ".0" * (len(self._header["shape"]) - 1)

    def _chunk(self, number: int) -> Array:
        latest = self._latest
        if latest[0] != number:
            self._latest = latest = number, self._load(number)
        return latest[1]

    def _load(self, number: int) -> Array:
        try:
            packed = self._store.read(self._key(number))
            if self._has_checksum:
                packed = _CRC32.decode(packed).data
            if len(packed) < 16 or int.from_bytes(packed[12:16], "little") != len(packed):
                raise ValueError("cut off")  # Blosc trusts the length in its header
            raw = _LZ4.decode(packed)
            values = VLenUTF8().decode(raw) if self._dtype.hasobject else np.frombuffer(raw, self._dtype)
            return np.asarray(values).reshape(self._header["chunks"])
        except (FileNotFoundError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{self._store.path} cannot be read: its file {self._key(number)} is missing or damaged. "
                "If this is a copy, copy the whole directory again."
            ) from error


class GrowingColumn(Column):
    """Appends to one array. Its last chunk stays in memory, and is written again on every flush."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name)
        if len(self) % self._chunk_rows:
            self._tail = self._load(len(self) // self._chunk_rows).copy()
        else:
            self._tail = np.full(self._header["chunks"], self._blank, self._dtype)
        self._unsaved = False

    @classmethod
    def create(
        cls, store: Store, name: str, dtype: str, chunks: tuple[int, ...], attributes: dict[str, Any]
    ) -> GrowingColumn:
        store.create_directory(name)
        store.metadata[f"{name}/.zattrs"] = attributes
        store.metadata[f"{name}/.zarray"] = {
            "zarr_format": 2,
            "shape": [0, *chunks[1:]],
            "chunks": [max(length, 1) for length in chunks],
            "dtype": dtype,
            "order": "C",
            "fill_value": None,  # xarray would mask the readings that equal one
            "filters": [codec.get_config() for codec in ([VLenUTF8(), _LZ4] if dtype == TEXT else [_LZ4])],
            "compressor": _CRC32.get_config(),
        }
        return cls(store, name)

    def append(self, value: Any) -> None:
        self.extend(value, 1)

    def extend(self, values: Any, rows: int) -> None:
        """Add rows from an array, or from one value for all of them."""
        done = 0
        while done < rows:
            number, filled = divmod(len(self), self._chunk_rows)
            take = min(rows - done, self._chunk_rows - filled)
            self._tail[filled : filled + take] = (
                values[done : done + take] if isinstance(values, np.ndarray) else values
            )
            done += take
            self._header["shape"][0] += take
            self._unsaved = filled + take < self._chunk_rows
            if not self._unsaved:
                self._save(number, self._tail)
                self._tail[:] = self._blank

    def overwrite(self, start: int, stop: int, value: int) -> None:
        for number, rows in self._spans(start, stop):
            if number == len(self) // self._chunk_rows:
                self._tail[rows] = value
                self._unsaved = True
            else:
                chunk = self._load(number).copy()
                chunk[rows] = value
                self._save(number, chunk)

    def flush(self) -> None:
        if self._unsaved:
            self._save(len(self) // self._chunk_rows, self._tail)
            self._unsaved = False

    @property
    def _blank(self) -> Any:
        return "" if self._dtype.hasobject else 0

    def _save(self, number: int, chunk: Array) -> None:
        raw = VLenUTF8().encode(chunk) if self._dtype.hasobject else chunk
        packed = _LZ4.encode(raw)
        self._store.write(self._key(number), _CRC32.encode(packed).data if self._has_checksum else packed)
