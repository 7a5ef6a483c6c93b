"""Fixed pictures for aligning the optics, and a readout for focusing them."""

from functools import partial

from PyQt5.QtWidgets import QProgressBar

from spcam.gui import wording
from spcam.gui.commands import Commands
from spcam.gui.widgets import Label, Section, action, button, row, set_tip
from spcam.imaging.frame import Frame
from spcam.pipeline.status import Status

_SHARPNESS_TIP = (
    "The RMS step between neighbouring pixels, as a percentage of the image's RMS. "
    "Turn the focus until it peaks. The bar is full at the best value so far."
)


class AlignmentPanel(Section):
    def __init__(self, commands: Commands) -> None:
        super().__init__("Alignment and focus")
        self._commands = commands
        self._best = 0.0
        self._conditions: object = None
        self.pictures = {
            picture: action(
                name,
                f"Hold the {picture} pattern on the mirrors, and watch the raw spectrum. Again to measure.",
                partial(self._toggle, picture),
                str(position),
                f"F{position + 4}",
                checkable=True,
            )
            for position, (picture, name) in enumerate(wording.ALIGNMENT_NAMES.items(), 1)
        }
        self.sharpness = Label(wording.NOTHING, tip=_SHARPNESS_TIP)
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        set_tip(self.bar, _SHARPNESS_TIP)
        self.reset = action("Reset", "Forget the best sharpness so far.", self._forget_best)
        self.form.addRow(row(*(button(each, wide=True) for each in self.pictures.values())))
        self.add("Sharpness", self.sharpness)
        self.form.addRow(row(self.bar, button(self.reset, "flat")))

    def show_status(self, status: Status) -> None:
        self.setVisible(not status.playback)
        for picture, each in self.pictures.items():
            each.setChecked(picture == status.settings.alignment)
            each.setEnabled(status.ready and not status.playback and not status.failure)

    def take(self, frame: Frame) -> None:
        """Only a finished frame can set the record: part of one is blocky, and so looks sharp."""
        setup, view = frame.setup, frame.view
        conditions = (setup.size, setup.patterns, setup.mode, setup.zoom, frame.method, view.band_nm)
        if conditions != self._conditions:  # under others, the values cannot be compared
            self._conditions, self._best = conditions, 0.0
        if frame.finished:
            self._best = max(self._best, 100 * frame.sharpness)

    def show_frame(self, frame: Frame) -> None:
        sharpness = 100 * frame.sharpness
        best = self._best and max(self._best, sharpness)
        self.sharpness.setText(f"{sharpness:.1f}%" + f"   best {best:.1f}%" * bool(best))
        self.bar.setValue(round(100 * sharpness / best) if best else 0)

    def _forget_best(self) -> None:
        self._best = 0.0
        if frame := self._commands.camera.frame:
            self.show_frame(frame)

    def _toggle(self, picture: str) -> None:
        held = self._commands.status.settings.alignment
        self._commands.configure(alignment=None if picture == held else picture)
