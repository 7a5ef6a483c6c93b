"""Real-time acquisition and reconstruction for a DMD single-pixel camera."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spcam.camera import Camera
    from spcam.errors import DeviceError, InputError, SpcamError
    from spcam.files.opening import open
    from spcam.imaging.view import Region
    from spcam.noise import Noise
    from spcam.reconstruction.reconstructor import Reconstructor
    from spcam.settings import Zoom
    from spcam.tracking.tracker import Tracker

__all__ = [
    "Camera",
    "DeviceError",
    "InputError",
    "Noise",
    "Reconstructor",
    "Region",
    "SpcamError",
    "Tracker",
    "Zoom",
    "open",
]

# Loaded on first use: torch and Qt are slow to import, and must never share a process on Windows.
_HOMES = {
    "Camera": "camera",
    "DeviceError": "errors",
    "InputError": "errors",
    "Noise": "noise",
    "Reconstructor": "reconstruction.reconstructor",
    "Region": "imaging.view",
    "SpcamError": "errors",
    "Tracker": "tracking.tracker",
    "Zoom": "settings",
    "open": "files.opening",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spcam' has no attribute {name!r}")
    return getattr(import_module(f"spcam.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
