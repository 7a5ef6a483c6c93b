"""ViALUX DMDs through ALP4lib 1.1.0, as trigger master.

ALP4lib's `ProjInquire` cannot work, its `FreeSeq` only prints on failure, and on Linux it reads 32-bit
answers as 64-bit ones. Those calls go straight to the vendor's library.
"""

import ctypes
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from typing import Any, Literal

import ALP4
import numpy as np
from msgspec import Struct

from spcam.acquisition.devices import ModulatorInfo
from spcam.acquisition.tables import parse_table
from spcam.arrays import Array
from spcam.errors import DeviceError

PROJECTION_ACTIVE = 1200
OPEN_ATTEMPTS = 3
OPEN_PAUSE_S = 0.1
PULSE_US = 20
# Bytes in a packed row, and how many of them come before the first mirror.
ROW_LAYOUTS = {
    ALP4.ALP_DMDTYPE_XGA: (128, 0),
    ALP4.ALP_DMDTYPE_XGA_07A: (128, 0),
    ALP4.ALP_DMDTYPE_XGA_055A: (128, 0),
    ALP4.ALP_DMDTYPE_XGA_055X: (128, 0),
    ALP4.ALP_DMDTYPE_SXGA_PLUS: (176, 1),
    ALP4.ALP_DMDTYPE_1080P_095A: (256, 0),
    ALP4.ALP_DMDTYPE_WUXGA_096A: (256, 0),
}
_ADDED_BY_ALP4LIB = re.compile(r"[\\/]x64([\\/]\w+\.dll|[\\/])?$|/libalp\d+\.so$", re.IGNORECASE)


class AlpOptions(Struct, frozen=True, forbid_unknown_fields=True):
    api: Literal["4.1", "4.2", "4.3", "4.4", "5.0", "5.1"] = "4.3"
    library_folder: str | None = None
    serial: int | None = None


@dataclass
class _Stored:
    handle: Any  # ALP4lib matches it by identity
    pictures: int
    period_us: int = 0
    span: tuple[int, int] | None = None


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (ALP4.ALPError, KeyError) as error:  # ALPError itself fails on codes that it does not know
        text = error if isinstance(error, ALP4.ALPError) else f"The ALP library reports error {error}."
        raise DeviceError(f"{text} Check the DMD's power and USB cable.") from None


class AlpModulator:
    def __init__(self, table: dict[str, Any]) -> None:
        options = parse_table(table, AlpOptions, "dmd")
        self._alp = _load_library(options.api, options.library_folder)
        self._stored: dict[int, _Stored] = {}
        self._allocate(options.serial)
        try:
            self.info = self._describe()
        except BaseException:
            self.close()
            raise

    def _allocate(self, serial: int | None) -> None:
        for _ in range(OPEN_ATTEMPTS):
            try:
                return self._alp.Initialize(serial)  # type: ignore[no-any-return]
            except (ALP4.ALPError, KeyError) as error:
                problem = error
                self._alp._ALPLib.AlpDevFree(self._alp.ALP_ID)  # it may have failed after allocating
                time.sleep(OPEN_PAUSE_S)
        raise DeviceError(
            f"{problem} Check the DMD's power and USB cable, and close any other program that uses it. "
            "One that crashed may still hold it: then replug the DMD."
        )

    @_translated()
    def _describe(self) -> ModulatorInfo:
        alp, kind = self._alp, self._alp.DMDType.value
        if kind == ALP4.ALP_DMDTYPE_DISCONNECT:
            raise DeviceError("The controller has no DMD attached. Switch off, and check its flat cable.")
        if kind not in ROW_LAYOUTS:
            raise DeviceError(f"DMD type {kind} is not supported: only XGA, SXGA+, 1080p and WUXGA are.")
        self._row_layout = ROW_LAYOUTS[kind]
        alp.Halt()
        alp.DevControl(ALP4.ALP_DEV_DMD_MODE, ALP4.ALP_DMD_RESUME)
        alp.DevControl(ALP4.ALP_SYNCH_POLARITY, ALP4.ALP_LEVEL_HIGH)
        alp.ProjControl(ALP4.ALP_PROJ_MODE, ALP4.ALP_MASTER)
        alp.ProjControl(ALP4.ALP_PROJ_QUEUE_MODE, ALP4.ALP_PROJ_SEQUENCE_QUEUE)
        trial = self._new_sequence(1)
        alp.SetTiming(SequenceId=trial)
        shortest = alp.SeqInquire(ALP4.ALP_MIN_PICTURE_TIME, SequenceId=trial)
        longest = alp.SeqInquire(ALP4.ALP_MAX_PICTURE_TIME, SequenceId=trial)
        self._free(trial)
        return ModulatorInfo(
            model=f"ViALUX type {kind}",
            serial=str(alp.DevInquire(ALP4.ALP_DEVICE_NUMBER)),
            rows=alp.nSizeY,
            columns=alp.nSizeX,
            capacity=alp.DevInquire(ALP4.ALP_AVAIL_MEMORY),
            # One place is left for the last picture of the run before, which may still be showing.
            queue_length=max(1, self._inquire("AlpProjInquire", ALP4.ALP_PROJ_QUEUE_MAX_AVAIL) - 1),
            min_period_us=shortest,
            max_period_us=longest,
        )

    @_translated()
    def upload(self, sequence: int, bits: Array) -> None:
        # The library checks neither the length of a buffer nor its order in memory.
        if bits.dtype != np.uint8 or bits.shape[1:] != (self.info.rows, self.info.columns // 8):
            raise ValueError(f"Pictures of {bits.dtype} and shape {bits.shape} do not fit this DMD.")
        row_bytes, skipped = self._row_layout
        if row_bytes > bits.shape[2]:
            bits = np.pad(bits, [(0, 0), (0, 0), (skipped, row_bytes - skipped - bits.shape[2])])
        bits = np.ascontiguousarray(bits)
        handle = self._new_sequence(len(bits))
        self._stored[sequence] = _Stored(handle, len(bits))
        self._alp.SeqPut(bits.ctypes.data, SequenceId=handle, PicOffset=0, PicLoad=len(bits), dataFormat="C")

    @_translated()
    def forget(self, sequence: int) -> None:
        self._free(self._stored.pop(sequence).handle)

    @_translated()
    def play(self, sequences: Sequence[int], period_us: int) -> None:
        # All are made ready before the first starts, since a playing sequence cannot be changed.
        stored = [self._stored[sequence] for sequence in sequences]
        for entry in stored:
            self._ready(entry, (0, entry.pictures - 1), period_us)
        for entry in stored:
            self._alp.Run(SequenceId=entry.handle, loop=False)

    @_translated()
    def hold(self, sequence: int, picture: int, period_us: int) -> None:
        self._alp.Halt()
        entry = self._stored[sequence]
        self._ready(entry, (picture, picture), period_us)
        self._alp.Run(SequenceId=entry.handle, loop=True)

    @_translated()
    def halt(self) -> None:
        self._alp.Halt()

    @_translated()
    def busy(self) -> bool:
        return self._inquire("AlpProjInquire", ALP4.ALP_PROJ_STATE) == PROJECTION_ACTIVE

    def temperature_c(self) -> float | None:
        try:
            return self._inquire("AlpDevInquire", ALP4.ALP_DDC_FPGA_TEMPERATURE) / 256
        except ALP4.ALPError, KeyError:  # not every controller has the sensor
            return None

    @_translated()
    def close(self) -> None:
        with ExitStack() as steps:  # in reverse, and each even if the one before fails
            steps.callback(self._alp.Free)
            steps.callback(self._alp.DevControl, ALP4.ALP_DEV_DMD_MODE, ALP4.ALP_DMD_POWER_FLOAT)
            steps.callback(self._alp.Halt)

    def _new_sequence(self, pictures: int) -> Any:
        handle = self._alp.SeqAlloc(nbImg=pictures, bitDepth=1)
        self._alp.SeqControl(ALP4.ALP_DATA_FORMAT, ALP4.ALP_DATA_BINARY_TOPDOWN, SequenceId=handle)
        self._alp.SeqControl(ALP4.ALP_BIN_MODE, ALP4.ALP_BIN_UNINTERRUPTED, SequenceId=handle)
        return handle

    def _ready(self, entry: _Stored, span: tuple[int, int], period_us: int) -> None:
        alp, handle = self._alp, entry.handle
        if span != (entry.span or (0, entry.pictures - 1)):
            # In this order the first picture never lies beyond the last.
            alp.SeqControl(ALP4.ALP_FIRSTFRAME, 0, SequenceId=handle)
            alp.SeqControl(ALP4.ALP_LASTFRAME, span[1], SequenceId=handle)
            alp.SeqControl(ALP4.ALP_FIRSTFRAME, span[0], SequenceId=handle)
            entry.span = span
        if period_us != entry.period_us:
            # With no dark phase, only a short pulse gives every picture an edge.
            alp.SetTiming(
                SequenceId=handle, pictureTime=period_us, synchPulseWidth=min(PULSE_US, period_us // 2)
            )
            if (actual_us := alp.SeqInquire(ALP4.ALP_PICTURE_TIME, SequenceId=handle)) != period_us:
                raise DeviceError(f"It was asked for a picture time of {period_us} µs and took {actual_us}.")
            entry.period_us = period_us

    def _free(self, handle: Any) -> None:
        self._call("AlpSeqFree", handle)
        self._alp.Seqs.remove(handle)

    def _inquire(self, function: str, question: int) -> int:
        answer = ctypes.c_int32()
        self._call(function, question, ctypes.byref(answer))
        return answer.value

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._alp._ALPLib, function)(self._alp.ALP_ID, *arguments):
            raise ALP4.ALPError(status)


def _load_library(api: str, folder: str | None) -> Any:
    printed = StringIO()  # ALP4lib prints the path that it tries, and Windows' own error leaves it out
    try:
        with redirect_stdout(printed):
            return ALP4.ALP4(version=api, libDir=folder and _ADDED_BY_ALP4LIB.sub("", folder))
    except (OSError, ValueError) as error:
        tried = printed.getvalue().removeprefix("Loading library:").strip()
        if folder is None and " high-speed API" in tried:  # newer installers leave those words out
            return _load_library(api, tried.replace(" high-speed API", " API"))
        raise DeviceError(
            f"ViALUX's ALP-{api} library cannot be loaded{tried and ' from ' + tried} ({error}). "
            "Install it, and set `api` and `library_folder` under [dmd] in the rig file."
        ) from None
