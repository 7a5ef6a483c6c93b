"""Spectrometers on a USB bus, as pyusb backends. Real pyusb and real pyseabreeze run on top of them."""

import struct
import sys
from array import array
from collections import deque
from types import ModuleType, SimpleNamespace
from typing import Any

import seabreeze.pyseabreeze.protocol
import usb.backend
import usb.core

from spcam.arrays import Array
from spcam.simulators.models import SERIAL
from spcam.simulators.options import Defect
from spcam.simulators.sensor import Sensor, Unplugged

NAME = "spcam_simulator"
ENDPOINTS = (0x01, 0x81, 0x82, 0x86)
FPGA_VERSION = 0x3000


class _Descriptor(SimpleNamespace):
    def __getattr__(self, name: str) -> int:
        return 0


class _OnUsb(usb.backend.IBackend):  # type: ignore[misc]
    product: int

    def __init__(self, sensor: Sensor, wavelengths_nm: Array, defects: tuple[Defect, ...]) -> None:
        self._sensor, self._defects = sensor, defects
        self._polynomial_nm = (wavelengths_nm[0], wavelengths_nm[1] - wavelengths_nm[0], 0.0, 0.0)
        self._replies: deque[bytes] = deque()

    def _obey(self, command: bytes) -> None:
        raise NotImplementedError

    def install(self) -> None:
        module = ModuleType(f"usb.backend.{NAME}")
        vars(module)["get_backend"] = lambda: self
        sys.modules[module.__name__] = module
        # This device is ready at once, and need not be waited for at each opening.
        vars(seabreeze.pyseabreeze.protocol)["time"] = SimpleNamespace(sleep=lambda _: None)

    def enumerate_devices(self) -> list[str]:
        self._sensor.bench.listings[()] += 1
        return [SERIAL] if self._sensor.plug.present else []

    def get_device_descriptor(self, device: str) -> _Descriptor:
        return _Descriptor(idVendor=0x2457, idProduct=self.product, bNumConfigurations=1, bus=1, address=1)

    def get_configuration_descriptor(self, device: str, configuration: int) -> _Descriptor:
        return _Descriptor(bNumInterfaces=1, bConfigurationValue=1)

    def get_interface_descriptor(self, device: str, interface: int, setting: int, _: int) -> _Descriptor:
        if interface or setting:
            raise IndexError
        return _Descriptor(bNumEndpoints=len(ENDPOINTS))

    def get_endpoint_descriptor(self, device: str, endpoint: int, *_: int) -> _Descriptor:
        return _Descriptor(bEndpointAddress=ENDPOINTS[endpoint], bmAttributes=2, wMaxPacketSize=512)

    def open_device(self, device: str) -> str:
        return device

    def set_configuration(self, handle: str, configuration: int) -> None:
        if "no-permission" in self._defects:
            raise usb.core.USBError("Access denied (insufficient permissions)", errno=13)
        if not self._sensor.plug.open():
            self._replies.append(bytes(2))  # left over from an interrupted transfer

    def get_configuration(self, handle: str) -> int:
        return 1

    def is_kernel_driver_active(self, handle: str, interface: int) -> bool:
        return False

    def reset_device(self, handle: str) -> None:
        self._replies.clear()
        self._sensor.plug.close()

    def _ignore(self, *arguments: object) -> None:
        pass

    close_device = claim_interface = release_interface = _ignore

    def bulk_write(
        self, handle: str, endpoint: int, interface: int, data: array[int], timeout_ms: int
    ) -> int:
        try:
            if self._sensor.plug.broken:
                raise Unplugged
            self._obey(data.tobytes())
        except Unplugged:
            raise usb.core.USBError("No such device (it may have been disconnected)", errno=19) from None
        return len(data)

    def bulk_read(self, handle: str, endpoint: int, interface: int, buffer: Any, timeout_ms: int) -> int:
        reply = self._replies.popleft()
        if len(reply) > len(buffer):
            self._replies.appendleft(reply[len(buffer) :])
        length = min(len(reply), len(buffer))
        memoryview(buffer)[:length] = reply[:length]
        return length


class FakeFlame(_OnUsb):
    product = 0x101E
    _reads = 0

    def _obey(self, command: bytes) -> None:
        sensor, argument = self._sensor, int.from_bytes(command[1:], "little")
        match command[0]:
            case 0x02:
                sensor.set_exposure(argument / 1000)
            case 0x0A:  # the level and synchronous modes are not imitated: it runs freely in them
                sensor.set_triggered(argument == sensor.model.edge_mode)
            case 0x05:
                self._replies.append(command + self._slot(argument).ljust(15, b"\0"))
            case 0x6B:
                self._replies.append(struct.pack("<BH", argument, FPGA_VERSION))
            case 0xFE:
                self._replies.append(struct.pack("<14xBx", 0x80))
            case 0x09:
                self._reads += 1
                if self._reads == 1:  # as on some real units, the first read fails and the second comes short
                    raise usb.core.USBError("Overflow", errno=75)
                self._replies.append(bytes(64) if self._reads == 2 else sensor.take().counts.tobytes() + b"i")

    def _slot(self, number: int) -> bytes:
        model = self._sensor.model
        slots = {0: SERIAL} | {slot: f"{value:.10g}" for slot, value in enumerate(self._polynomial_nm, 1)}
        if "blank-memory" not in self._defects:
            slots |= {slot: str(value) for slot, value in enumerate(model.nonlinearity, 6)}
            slots[14] = str(len(model.nonlinearity) - 1)
        return struct.pack("<4xH", model.full_scale) if number == 17 else slots.get(number, "").encode()


class FakeQePro(_OnUsb):
    """It speaks the Ocean binary protocol: a header of 44 bytes, the data, and a footer of 20."""

    product = 0x4004

    def _obey(self, command: bytes) -> None:
        sensor, data = self._sensor, b""
        message, argument = struct.unpack_from("<L12xL", command, 8)
        match message:
            case 0x000100:
                data = SERIAL.encode()
            case 0x000101:
                data = bytes([len(SERIAL)])
            case 0x180100:
                data = bytes([len(self._polynomial_nm)])
            case 0x180101:
                data = struct.pack("<f", self._polynomial_nm[argument])
            case 0x181100:
                data = bytes([0 if "blank-memory" in self._defects else len(sensor.model.nonlinearity)])
            case 0x181101:
                data = struct.pack("<f", sensor.model.nonlinearity[argument])
            case 0x110010:
                sensor.set_exposure(argument / 1000)
            case 0x110110:
                sensor.set_triggered(argument == sensor.model.edge_mode)
            case 0x100830:
                sensor.clear()
            case 0x100928:
                data = bytes(32) + sensor.take().counts.tobytes()
        self._replies.append(command[:23] + struct.pack("<17xL", len(data) + 20) + data + command[-20:])


MODELS: dict[str, type[_OnUsb]] = {"flame": FakeFlame, "qe-pro": FakeQePro}
