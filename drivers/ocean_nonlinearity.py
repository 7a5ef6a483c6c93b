"""Reads the nonlinearity polynomial that an Ocean spectrometer stores."""

import struct
from typing import Any

import numpy as np
from seabreeze.pyseabreeze.devices import SeaBreezeDevice
from seabreeze.pyseabreeze.features import nonlinearity
from seabreeze.pyseabreeze.protocol import OBP2Protocol, OBPProtocol, OOIProtocol
from seabreeze.spectrometers import SeaBreezeError
from usb.core import USBTimeoutError

# pyseabreeze attaches these features to four models only, but the queries depend on the protocol alone.
_FEATURE_BY_PROTOCOL = {
    OOIProtocol: nonlinearity.NonlinearityCoefficientsEEPromFeatureOOI,
    OBPProtocol: nonlinearity.NonlinearityCoefficientsFeatureOBP,
    OBP2Protocol: nonlinearity.NonlinearityCoefficientsFeatureOBP2,
}
# Blank memory fails to parse. After a negative acknowledgement, pyseabreeze's flush times out.
_NOT_STORED_ERRORS = (SeaBreezeError, ValueError, struct.error, AssertionError, USBTimeoutError)
_MAX_CORRECTION = 0.5


def read_nonlinearity(device: Any, saturation_counts: float) -> tuple[float, ...]:
    """The coefficients, lowest power first; empty if none are stored or if they are implausible.

    The polynomial is validated up to `saturation_counts` only, because a high-order fit diverges beyond it.
    """
    feature = device.f.nonlinearity_coefficients
    if feature is None and isinstance(device, SeaBreezeDevice):
        protocol = device._transport.protocol
        if feature_class := _FEATURE_BY_PROTOCOL.get(type(protocol)):
            feature = feature_class(protocol, 0)
    if feature is None:
        return ()
    try:
        coefficients = tuple(feature.get_nonlinearity_coefficients())
    except _NOT_STORED_ERRORS:
        return ()
    response = np.polyval(coefficients[::-1], np.linspace(0, saturation_counts, 32))
    return coefficients if len(coefficients) > 1 and np.all(np.abs(response - 1) < _MAX_CORRECTION) else ()
