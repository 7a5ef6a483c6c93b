"""Ocean spectrometers through seabreeze, with either backend.

Reads block for as long as no trigger comes. cseabreeze cannot do otherwise, and after pyseabreeze's
time-out a late answer would satisfy the next read, so that time-out is put out of reach.

It uses the backends' own interface: seabreeze's `Spectrometer` cannot open a device whose nonlinearity
memory is blank, and keeps one that failed half-way marked as open.
"""

import gc
import importlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from seabreeze.spectrometers import SeaBreezeError

from spcam.acquisition.devices import Acquire, DetectorInfo, Readings
from spcam.acquisition.tables import parse_table
from spcam.drivers import ocean_models
from spcam.drivers.ocean_models import FREE_RUNNING, Backend
from spcam.drivers.ocean_nonlinearity import read_nonlinearity
from spcam.errors import DeviceError, InputError

ATTEMPTS = 4  # at opening and at the first reads, both of which can fail a few times
OPEN_PAUSE_S = 0.05
NEVER_MS = 2**30
BUFFER_BATCH = 15  # the most that an Ocean FX hands over at once
BUFFER_POLL_S = 0.001
SATURATION_SHARE = 0.98  # of the nominal full scale; detectors clip somewhat below it
CLEAR_BUFFER_MESSAGE = 0x00100830  # of the Ocean binary protocol
REFUSED_MODE_CODE = 12  # cseabreeze's; pyseabreeze's errors have no code


class OceanOptions(Struct, frozen=True, forbid_unknown_fields=True):
    backend: Backend = "pyseabreeze"
    serial: str | None = None
    trigger_mode: Annotated[int, Meta(ge=0, le=255)] | None = None  # overrides the table of models
    saturation_counts: Annotated[float, Meta(gt=0)] | None = None
    usb_backend: str | None = None  # pyusb's, for pyseabreeze


class OceanDetector:
    def __init__(self, table: dict[str, Any], clock: Callable[[], float] = time.perf_counter) -> None:
        options = parse_table(table, OceanOptions, "spectrometer")
        self._clock = clock
        self._device = _open(options)
        self._features = self._device.f  # built anew on each access
        self._sensor = sensor = self._features.spectrometer
        self._model = ocean_models.canonical(self._device.model)
        self._acquire: Acquire | None = None
        self._mode: int | None = None
        self._clock_offset_s: float | None = None
        self._edge_mode, limitation = ocean_models.edge_mode(self._model, options.backend)
        if options.trigger_mode is not None:
            self._edge_mode, limitation = options.trigger_mode, ""
        acquires: list[Acquire] = ["request"]
        if self._edge_mode is not None:
            acquires[:0] = ["buffered", "trigger"] if self._model == ocean_models.FX else ["trigger"]
        shortest_us, longest_us = sensor.get_integration_time_micros_limits()
        step_us = ocean_models.EXPOSURE_STEPS_US.get(self._model, 1)
        wavelengths_nm = np.array(sensor.get_wavelengths())
        full_scale = ocean_models.FULL_SCALE_COUNTS.get(self._model) or sensor.get_maximum_intensity()
        saturation_counts = options.saturation_counts or SATURATION_SHARE * full_scale
        self.info = DetectorInfo(
            model=self._device.model,
            serial=self._device.serial_number,
            channels=len(wavelengths_nm),
            saturation_counts=saturation_counts,
            min_exposure_ms=shortest_us / 1000,
            max_exposure_ms=(longest_us - step_us) / 1000,  # pyseabreeze excludes the limit itself
            exposure_step_ms=step_us / 1000,
            acquires=tuple(acquires),
            limitation=limitation or "Only the Ocean FX has that buffer, and only with cseabreeze.",
            wavelengths_nm=wavelengths_nm,
            dark_channels=tuple(sensor.get_electric_dark_pixel_indices()),
            nonlinearity=read_nonlinearity(self._device, saturation_counts),
        )

    def configure(self, exposure_ms: float, acquire: Acquire) -> None:
        self._sensor.set_integration_time_micros(round(exposure_ms * 1000))
        if self._model == ocean_models.FX:
            self._features.fast_buffer.set_buffering_enable(acquire == "buffered")
            self._features.fast_buffer.set_consecutive_sample_count(1)
        if self._acquire is None and acquire != "buffered":
            self._set_mode(FREE_RUNNING)
            self._warm_up()
        self._set_mode(FREE_RUNNING if acquire == "request" else self._edge_mode)
        self._acquire = acquire
        self.clear()

    def _set_mode(self, mode: int | None) -> None:
        if mode != self._mode:
            try:
                self._sensor.set_trigger_mode(mode)
            except SeaBreezeError as error:
                if getattr(error, "error_code", REFUSED_MODE_CODE) != REFUSED_MODE_CODE:
                    raise
                raise InputError(
                    f"seabreeze refuses trigger mode {mode} for the {self.info.model} ({error}). "
                    "Correct `trigger_mode` or `backend` under [spectrometer] in the rig file."
                ) from None
            self._mode = mode

    def _warm_up(self) -> None:
        for _ in range(ATTEMPTS - 1):
            with suppress(Exception):  # pyseabreeze lets USBError and ValueError through
                self._sensor.get_intensities()
                return
        self._sensor.get_intensities()

    def clear(self) -> None:
        if self._features.data_buffer is not None:
            self._features.data_buffer.clear()
        elif self._model == ocean_models.QE_PRO:  # pyseabreeze reads from its buffer, and cannot empty it
            self._sensor.protocol.msgs[CLEAR_BUFFER_MESSAGE] = bytes
            self._sensor.protocol.send(CLEAR_BUFFER_MESSAGE)

    def read(self, most: int) -> Readings:
        try:
            if self._acquire == "buffered":
                return self._read_buffer(most)
            if self._acquire == "request":
                self.clear()  # a QE Pro would hand out what it took long ago
            return Readings(self._sensor.get_intensities()[None], np.array([self._clock()]))
        except Exception as error:
            raise DeviceError(f"A read went wrong ({error}). Check its USB cable.") from None

    def _read_buffer(self, most: int) -> Readings:
        # Asked for more than it holds, the library would make up the rest from stale memory.
        while not (held := self._features.data_buffer.get_number_of_elements()):
            time.sleep(BUFFER_POLL_S)
        records = self._sensor.get_fast_buffer_spectrum(min(held, most, BUFFER_BATCH))
        times_s = np.array([header.microsecond_counter for header, _ in records]) / 1e6
        if self._clock_offset_s is None:
            self._clock_offset_s = self._clock() - times_s[-1]
        counts = np.array([spectrum[: self.info.channels] for _, spectrum in records])
        counters = np.array([header.spectrum_count for header, _ in records])
        return Readings(counts, times_s + self._clock_offset_s, counters)

    def close(self) -> None:
        self._device.close()


def _open(options: OceanOptions) -> Any:
    for _ in range(ATTEMPTS):
        try:
            return _open_once(options)
        except Exception as error:  # one that was left in mid-transfer raises even TypeError
            problem = f"It cannot be opened ({str(error).rstrip('.')}). {_remedy(error)}"
        # pyseabreeze resets a device whenever a handle to it is collected, so none may linger.
        gc.collect()
        time.sleep(OPEN_PAUSE_S)
    raise DeviceError(problem)


@cache
def _interface(backend: Backend, usb_backend: str | None) -> Any:
    module = importlib.import_module(f"seabreeze.{backend}")
    if backend == "cseabreeze":
        return module.SeaBreezeAPI()
    if usb_backend is None:
        import libusb_package

        libusb_package.get_libusb1_backend()  # pyusb keeps the first libusb that it is given
    # Listing would otherwise send a multicast probe to the network, and wait a second for answers.
    module.transport.IPv4Transport.list_devices = lambda **_: ()
    return module.SeaBreezeAPI(pyusb_backend=usb_backend)


def _open_once(options: OceanOptions) -> Any:
    """Devices are listed here and never again, since listing resets one that is in use."""
    free = _interface(options.backend, options.usb_backend).list_devices()
    for device in free:
        if options.serial is None or options.serial.lower() == device.serial_number.lower():
            device.open()
            if options.backend == "pyseabreeze":
                device._raw_device.pyusb_device.default_timeout = NEVER_MS
            return device
    serials = ", ".join(device.serial_number for device in free)
    raise LookupError(
        f"`serial` is {options.serial}, but the free ones are {serials}" if free else "no free one was found"
    )


def _remedy(problem: Exception) -> str:
    if isinstance(problem, ImportError) or "pyusb backend" in str(problem):
        return "Its USB library does not load. Try the other `backend` under [spectrometer]."
    if getattr(problem, "errno", None) == 13:  # on Windows, also if it is in use
        return "Run `seabreeze_os_setup` for permission, close any other program that uses it, and replug it."
    return (
        "Check its USB cable, close any other program that uses it, and replug it. "
        "On a new computer, run `seabreeze_os_setup` first."
    )
