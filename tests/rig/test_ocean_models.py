import struct
from types import SimpleNamespace

import numpy as np
import pytest
from seabreeze.pyseabreeze import devices
from seabreeze.pyseabreeze.protocol import OBP2Protocol, OBPProtocol, OOIProtocol
from seabreeze.pyseabreeze.transport import USBTransport
from usb.core import USBError, USBTimeoutError

from spcam.acquisition.hardware import Hardware
from spcam.drivers.ocean_nonlinearity import read_nonlinearity
from spcam.files import layout
from spcam.simulators.models import MODELS
from spcam.stream import Setup

COEFFICIENTS = (0.9, 2e-6, -3e-11)
# seabreeze documents no coefficients for the ADC1000, and pyseabreeze reaches the FX only over Ethernet.
USB_MODELS = {
    name: model for name, model in devices._model_class_registry.items() if name not in ("ADC1000-USB", "FX")
}


def build_device(protocol_class, coefficients=COEFFICIENTS, error=None):
    """A pyseabreeze device with no nonlinearity feature, whose protocol answers as the firmware does."""

    class FakeProtocol:
        def send(self, _command, slot):
            self.slot = slot

        def receive(self, **_):
            text = dict(enumerate(coefficients, 6)) | {14: len(coefficients) - 1}
            return bytes([5, self.slot]) + str(text[self.slot]).encode().ljust(15, b"\0")

        def query(self, message, index=0):
            if error:
                raise error
            return {
                (OBPProtocol, 0x181100): bytes([len(coefficients)]),
                (OBPProtocol, 0x181101): struct.pack("<f", coefficients[index]),
                (OBP2Protocol, 0x1200): struct.pack(f"<{len(coefficients) + 1}f", 2, *coefficients),
            }[protocol_class, message]

    protocol, fake = object.__new__(protocol_class), FakeProtocol()
    protocol.send, protocol.receive, protocol.query = fake.send, fake.receive, fake.query
    device = object.__new__(devices.QEPRO)
    device._transport = SimpleNamespace(protocol=protocol)
    device._cached_features = {"nonlinearity_coefficients": []}
    return device


@pytest.mark.parametrize("name", USB_MODELS)
def test_nonlinearity_is_read_from_every_model(name):
    (transport,) = (each for each in USB_MODELS[name]._transport_classes if issubclass(each, USBTransport))
    device = build_device(vars(transport)["__init__"].keywords["usb_protocol"])
    assert read_nonlinearity(device, 60_000) == pytest.approx(COEFFICIENTS, rel=1e-6, abs=0)


def test_a_polynomial_is_validated_only_below_saturation():
    device = build_device(OOIProtocol, (1.0, 0.0, 0.0, 0.0, -2e-22))
    assert read_nonlinearity(device, 196_000) and not read_nonlinearity(device, 2**18)


def test_a_refused_query_gives_no_coefficients_but_a_usb_error_is_raised():
    assert read_nonlinearity(build_device(OBP2Protocol, error=USBTimeoutError("timeout")), 60_000) == ()
    with pytest.raises(USBError):
        read_nonlinearity(build_device(OBP2Protocol, error=USBError("no such device")), 60_000)


@pytest.mark.parametrize("backend", ["pyseabreeze", "cseabreeze"])
def test_a_qe_pro_clips_at_200000_counts_and_supplies_its_nonlinearity(start, backend):
    run = start({"patterns": 4}, model="qe-pro", light=2, spectrometer={"backend": backend})
    setup, _, counts = run.frames()[0]
    assert counts.max() == 200_000 > setup.saturation_counts > 190_000
    assert setup.nonlinearity == pytest.approx(MODELS["qe-pro"].nonlinearity, rel=1e-6, abs=0)


def test_a_qe_pro_with_blank_memory_opens(make_rig):
    with Hardware(make_rig(model="qe-pro", defects=["blank-memory"])) as hardware:
        assert not hardware.try_to_open(dmd=False) and hardware.detector_info.nonlinearity == ()


@pytest.mark.parametrize(("simulated", "expected"), [(False, 196_000), (True, 256_900.14)])
def test_an_earlier_recording_of_a_qe_pro_gets_its_true_saturation_level(simulated, expected):
    fields = {"size": 32, "order": np.arange(4), "patterns": 4, "channels": 1044, "simulated": simulated}
    stored = Setup(**fields, saturation_counts=0.98 * (2**18 - 1), description={"spectrometer": "QEPRO Q1"})
    assert layout.decode_setup(layout.encode(stored)).saturation_counts == pytest.approx(expected)
