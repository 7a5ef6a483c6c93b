"""The strip that says whether the image can be trusted."""

import math

from PyQt5.QtWidgets import QWidget

from spcam.camera import Camera
from spcam.gui import wording
from spcam.gui.comparison import MISFIT_TIP
from spcam.gui.widgets import Label, ShortLabel, column, row, set_tip
from spcam.pipeline.status import Status

_CELLS = {
    "State": "What the camera is doing.",
    "Synchronisation": "Whether each spectrum is proven to belong to its pattern, and the slips so far. "
    "Pairs near a slip are left out and measured again.",
    "Saturation": "The all-on reading's peak, in percent of saturation, or how many wavelengths are clipped.",
    "Alpha": "The light level: the estimated photons from a white pixel in one reading.",
    "Misfit": MISFIT_TIP,
    "Spectra": "Spectra read in a second, markers included.",
    "Refreshes": "Images drawn from new readings in a second. Successive ones share most of their readings.",
    "Independent frames": "Frames finished in a second. These share no readings.",
    "Latency": "From reading an image's last spectrum to publishing the image, in milliseconds (median).",
    "Compute": "The device that reconstructs.",
    "DMD": "The DMD's temperature, in degrees Celsius.",
    "Disk": "Space left where recordings go, in gigabytes.",
}
_STATE_ROLES = {"running": "good", "recovering": "fault", "failed": "fault", "stopped": ""}
_NEARLY_SATURATED = 0.95
_LOW_DISK_GB, _FULL_DISK_GB = 5, 1


def peak_share(camera: Camera) -> float | None:
    """The raw spectrum's peak, as a share of saturation."""
    setup, counts = camera.setup, camera.raw_spectrum
    if counts is None or not setup or not setup.saturation_counts:
        return None
    return float(counts.max()) / setup.saturation_counts


def _state(status: Status) -> tuple[str, str]:
    if status.playback and not status.failure:
        return "Playing" if status.playback.playing else "Paused", "accent"
    return status.state.capitalize(), _STATE_ROLES.get(status.state, "accent")


def _synchronisation(status: Status) -> tuple[str, str]:
    slips = f"{status.sync_losses} slip{'s' * (status.sync_losses != 1)}"
    if status.playback:
        return f"{slips} in file" if status.sync_losses else wording.NOTHING, ""
    if status.state in ("recovering", "failed"):
        return "Lost", "fault"
    if status.no_light:
        return "No light", "warning"
    if status.sync_losses:
        return f"{slips} caught", "warning"
    return ("Verified", "good") if status.totals.spectra else (wording.NOTHING, "")


def _saturation(status: Status, share: float | None) -> tuple[str, str]:
    if status.saturated_wavelengths and status.state != "aligning":
        return f"{status.saturated_wavelengths} clipped", "fault"
    if share is None:
        return wording.NOTHING, ""
    return f"peak {share:.0%}", "fault" if share >= 1 else "warning" if share > _NEARLY_SATURATED else "good"


class HealthStrip(QWidget):
    def __init__(self, camera: Camera) -> None:
        super().__init__()
        self._camera = camera
        self.values = {name: ShortLabel(wording.NOTHING) for name in _CELLS}
        layout = row()
        layout.setContentsMargins(6, 0, 6, 0)
        for name, tip in _CELLS.items():
            cell, inside = QWidget(), column(Label(name, "caption"), self.values[name])
            inside.setSpacing(1)
            cell.setLayout(inside)
            set_tip(cell, tip)
            # A width that does not follow the text, so that nothing shifts as the figures change.
            width = {"Synchronisation": 105, "Independent frames": 120, "Compute": 120}.get(name, 72)
            cell.setMinimumWidth(width * 5 // 6)
            layout.addWidget(cell, width)
        self.setLayout(layout)

    def show_status(self, status: Status, free_bytes: int) -> None:
        frame, free_gb = self._camera.frame, free_bytes / 1e9
        disk = "fault" if free_gb < _FULL_DISK_GB else "warning" if free_gb < _LOW_DISK_GB else ""

        def figure(value: float | None, unit: str = "", digits: int | None = None) -> tuple[str, str]:
            if value is None or not math.isfinite(value):
                return wording.NOTHING, ""
            return f"{wording.number(value) if digits is None else format(value, f'.{digits}f')} {unit}", ""

        cells = {
            "State": _state(status),
            "Synchronisation": _synchronisation(status),
            "Saturation": _saturation(status, peak_share(self._camera)),
            "Alpha": figure(frame.alpha if frame else None),
            "Misfit": figure(frame.misfit if frame else None, digits=2),
            "Spectra": figure(status.spectra_per_s, "/s", 0),
            "Refreshes": figure(status.refreshes_per_s, "/s", 0),
            "Independent frames": figure(status.frames_per_s, "/s", 2),
            "Latency": figure(status.latency_ms if status.state == "running" else None, "ms", 1),
            "Compute": (status.device or wording.NOTHING, ""),
            "DMD": figure(status.dmd_temperature_c, "°C", 0),
            "Disk": (f"{wording.number(free_gb)} GB free", disk) if status.ready else figure(None),
        }
        if not self._camera.connected:
            cells = dict.fromkeys(cells, figure(None)) | {"State": ("No answer", "fault")}
        for name, (text, role) in cells.items():
            self.values[name].say(text, role)
