"""Covers the image whenever it is not live, and says why."""

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QFrame, QProgressBar

from spcam.camera import Camera
from spcam.gui import wording
from spcam.gui.commands import Commands
from spcam.gui.health import peak_share
from spcam.gui.widgets import Label, action, button, column, row, set_role
from spcam.pipeline.status import Status


def _reason(status: Status, camera: Camera, opening: bool) -> tuple[str, str, float | None] | None:
    """A title, an explanation, and how full the bar is if there is one."""
    problem = next(iter(status.problems), "")
    if not camera.connected:
        return "Out of reach", f"The camera at {camera.address} does not answer. Still trying.", None
    if opening:
        return "Opening", "", None
    match status.state:
        case "failed":
            return "The replay has failed" if status.playback else "The rig has stopped", status.failure, None
        case "recovering":
            return "Trying to recover", problem, None
        case "uploading":
            return "Uploading patterns", f"{status.progress or 0:.0%} are in the DMD.", status.progress or 0
        case "calibrating":
            return "Calibrating", "Keep the lamp on and the scene still.", status.progress or 0
        case "starting":
            return "Starting", "Getting the source and the reconstruction ready.", None
        case "aligning" if status.settings.alignment:
            share = peak_share(camera)
            level = "" if share is None else f"The brightest wavelength is at {share:.1%} of saturation.\n"
            name = wording.ALIGNMENT_NAMES[status.settings.alignment]
            return f"Mirrors held: {name.lower()}", f"{level}Press Esc to measure again.", share
        case "running" if status.no_light:
            return "No light", problem, None
    if (at := status.playback) and at.ended and not at.frames and not at.time_s:
        return "No readings", "Nothing was measured while this file was recorded.", None
    frame, setup = camera.frame, camera.setup
    if frame and not (setup and (setup.size, setup.zoom) != (frame.setup.size, frame.setup.zoom)):
        return None
    if status.state == "running":
        return "Getting ready", "A frame of thousands of patterns can take a few seconds.", None
    return "No image yet", "Press Space to start.", None


class Veil(QFrame):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self.setObjectName("veil")
        self._commands = commands
        self.title, self.text = Label(role="title"), Label(wrap=True)
        for label in (self.title, self.text):
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.retry = action(
            "Open the rig again",
            "Start the devices afresh, once the cause is put right.",
            lambda: commands.open(commands.camera.use_rig),
        )
        self._retry_button = button(self.retry, "primary")
        card = QFrame()
        card.setObjectName("card")
        card.setFixedWidth(370)
        inside = column(self.title, self.text, self.bar, row(None, self._retry_button, None))
        inside.setContentsMargins(16, 16, 16, 16)
        inside.setSpacing(10)
        card.setLayout(inside)
        self.setLayout(column(None, row(None, card, None), None))

    def show_status(self, status: Status) -> None:
        opening = self._commands.doing("open") and status.state != "uploading"
        reason = _reason(status, self._commands.camera, opening)
        self.setVisible(reason is not None)
        if reason:
            title, text, filled = reason
            self.title.setText(title)
            set_role(self, "opaque" if status.no_light else "")  # stretched noise could pass for a scene
            self.text.setText(text)
            self.text.setVisible(bool(text))
            self.bar.setVisible(filled is not None)
            self.bar.setValue(round(100 * min(max(filled or 0, 0), 1)))
            self._retry_button.setVisible(bool(status.failure) and status.has_rig and not opening)
