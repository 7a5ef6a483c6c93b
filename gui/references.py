"""The two references that give the image its units: the noise calibration and the white."""

from spcam.gui.commands import Commands
from spcam.gui.widgets import Label, Section, action, button, row
from spcam.pipeline.status import Status


class ReferencesPanel(Section):
    def __init__(self, commands: Commands) -> None:
        super().__init__("Calibration")
        self._commands = commands
        self.calibrate = action(
            "Calibrate",
            "Measure dark level, dark noise and gain at each wavelength, so that images are in photons. "
            "Keep the lamp on and the scene still.",
            self._calibrate,
            "Ctrl+K",
        )
        self.capture_white = action(
            "Capture white",
            "Take the next frame as the white reference, for reflectance and colour balance. "
            "Put a white target in the field first.",
            self._capture_white,
            "Ctrl+Shift+W",
        )
        self.state = Label(role="muted", wrap=True)
        self.form.addRow(row(button(self.calibrate, wide=True), button(self.capture_white, wide=True)))
        self.form.addRow(self.state)

    def show_status(self, status: Status) -> None:
        measuring_white = self._commands.busy("white")
        free = status.ready and not (status.failure or measuring_white or self._commands.doing("calibrate"))
        self.calibrate.setEnabled(free and not status.playback)
        self.capture_white.setEnabled(free)
        noise = "Calibrated" if status.calibrated else "Not calibrated"
        white = (
            "measuring white…"
            if measuring_white
            else "white captured"
            if status.has_white
            else "no white yet"
        )
        self.state.setText(f"{noise}; {white}" if status.ready else "")

    def _calibrate(self) -> None:
        commands = self._commands
        done = "Calibrated. Images are in photons, and recordings carry the calibration."
        commands.run(
            "source", commands.camera.calibrate, lambda _: commands.said.emit(done), kind="calibrate"
        )

    def _capture_white(self) -> None:
        commands = self._commands
        done = "The white reference is captured. Put the sample back, and choose Reflectance."
        commands.run("white", commands.camera.capture_white, lambda _: commands.said.emit(done))
