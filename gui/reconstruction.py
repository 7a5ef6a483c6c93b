"""How readings become the image. These act at once, and never change what is recorded."""

from spcam.gui import wording
from spcam.gui.commands import Commands
from spcam.gui.widgets import Choice, Count, Section
from spcam.imaging.view import MAX_AVERAGE
from spcam.pipeline.status import Status
from spcam.reconstruction import METHODS


class ReconstructionPanel(Section):
    def __init__(self, commands: Commands) -> None:
        super().__init__("Reconstruction")
        self._commands = commands
        self.method = Choice(
            {name: wording.method(name) for name in METHODS},
            "The network gives the best image. Tikhonov is linear, and the direct inverse assumes nothing.",
            lambda method: commands.configure(method=method),
        )
        self.average = Count(
            " frame(s)",
            "How many measured frames make each finished one. It lowers the noise of a still scene.",
            lambda frames: commands.configure(average=frames),
        )
        self.add("Method", self.method)
        self.add("Average", self.average)

    def show_status(self, status: Status) -> None:
        self.method.show_value(status.view.method)
        self.average.show_value(status.view.average, MAX_AVERAGE)
