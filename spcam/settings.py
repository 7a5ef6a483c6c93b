"""What an operator can change while the camera runs."""

from typing import Literal

from msgspec import Struct

Mode = Literal["frames", "track"]
Alignment = Literal["all-on", "all-off", "cross-hair"]


class Zoom(Struct, frozen=True, forbid_unknown_fields=True):
    """The square of mirrors in use: 1 / factor of the full field, placed by its top-left corner.

    The corner is in fractions of the full field, as the image shows it.
    """

    factor: int = 1
    top: float = 0.0
    left: float = 0.0


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to acquire."""

    size: int = 64
    patterns: int = 512  # pairs in a frame
    order: str | tuple[int, ...] = "variance"
    mode: Mode = "frames"
    exposure_ms: float = 1.0
    auto_exposure: bool = False
    zoom: Zoom = Zoom()
    alignment: Alignment | None = None  # hold one picture instead of measuring
    running: bool = True
