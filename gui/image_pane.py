"""The middle of the window: the image, with its display options, tools and readout."""

from functools import partial

from PyQt5.QtCore import QSize, Qt
from PyQt5.QtWidgets import QAction, QSizePolicy, QToolButton, QWidget

from spcam.gui import wording
from spcam.gui.canvas import Canvas, Tool
from spcam.gui.commands import Commands
from spcam.gui.comparison import Comparison
from spcam.gui.levels import Levels
from spcam.gui.veil import Veil
from spcam.gui.widgets import ShortLabel, action, button, column, row
from spcam.imaging.frame import REFLECTANCE, Frame
from spcam.pipeline.status import Status
from spcam.settings import Zoom

_DISPLAYS = {
    "grey": ("G", "The light in the band. Drag across the raw spectrum to choose one."),
    "colour": ("C", "True colour, from the spectrum of each pixel."),
    "reflectance": ("R", "The band divided by the white reference, so that 1 is as bright as the white."),
}
_TOOLS: dict[Tool, tuple[str, str]] = {
    "pixel": ("P", "Click a pixel for its spectrum."),
    "box": ("B", "Drag to draw a box. Right-click removes it."),
    "ellipse": ("E", "Drag to draw an ellipse. Right-click removes it."),
    "zoom": ("Z", "Drag a box to zoom the DMD onto it."),
}


def _tool_button(of: QAction) -> QToolButton:
    made = button(of, "flat")
    made.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
    made.setIconSize(QSize(20, 20))
    made.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
    return made


def _caption(frame: Frame) -> str:
    rows, columns = frame.image.shape
    facts = [
        f"{columns} {wording.TIMES} {rows}",
        f"zoom {wording.TIMES}{frame.setup.zoom.factor}" * (frame.setup.zoom.factor > 1),
        f"{frame.patterns} pairs",
        f"mean of {frame.averaged}" * (frame.averaged > 1),
        wording.method(frame.method),
    ]
    return " · ".join(filter(None, facts))


class ImagePane(QWidget):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self._commands = commands
        self.frame: Frame | None = None  # the one on show
        self.canvas, self.levels, self.veil = Canvas(commands), Levels(), Veil(commands)
        self.comparison = Comparison(self.levels)
        self.readout, self.caption = ShortLabel(), ShortLabel(role="muted")
        self.displays = {
            name: action(name.capitalize(), tip, partial(self._display, name), key, checkable=True)
            for name, (key, tip) in _DISPLAYS.items()
        }
        self.tools = {
            tool: action(tool.capitalize(), tip, partial(self.use, tool), key, picture=tool, checkable=True)
            for tool, (key, tip) in _TOOLS.items()
        }
        self.compare = action(
            "Compare methods",
            "Show the direct inverse, Tikhonov and the network side by side, each with its misfit.",
            self._compare,
            "M",
            checkable=True,
        )
        self.clear = action(
            "Clear",
            "Remove the marked pixel and all regions.",
            self.canvas.regions.clear,
            "Del",
            picture="clear",
        )
        self.full_field = action(
            "Full field",
            "Zoom the DMD back out.",
            lambda: commands.configure(zoom=Zoom()),
            "F",
            picture="full",
        )
        self._lay_out()
        self.use("pixel")
        self.canvas.hovered.connect(self._show_readout)
        self.levels.changed.connect(self._redraw)

    def _lay_out(self) -> None:
        self.canvas.setLayout(row(self.veil))
        self.canvas.setMinimumSize(380, 180)
        self.caption.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        header = row(
            *map(button, self.displays.values()), None, self.levels.colour_map, button(self.levels.auto)
        )
        header.insertSpacing(len(self.displays), 12)
        header.insertWidget(len(self.displays) + 1, button(self.compare))
        *drawing, zoom = self.tools.values()
        tools = column(*map(_tool_button, (*drawing, self.clear, zoom, self.full_field)), None)
        tools.insertSpacing(len(drawing) + 1, 16)
        images = row(self.canvas, self.levels)
        images.setSpacing(0)
        middle = column()
        middle.addLayout(images, 6)
        middle.addWidget(self.comparison, 5)
        middle.addLayout(row(self.readout, None, self.caption))
        self.setLayout(row(tools, column(header, middle)))

    def use(self, tool: Tool) -> None:
        self.canvas.use(tool)
        for name, each in self.tools.items():
            each.setChecked(name == tool)
        self._show_readout()

    def _display(self, name: str) -> None:
        self._commands.configure(colour=name == "colour", reflectance=name == "reflectance")

    def _compare(self) -> None:
        # The three are compared on the band, so the main image must show it too.
        self._commands.configure(
            **{"compare": True, "colour": False} if self.compare.isChecked() else {"compare": False}
        )

    def show_status(self, status: Status) -> None:
        view, setup = status.view, self._commands.camera.setup
        shown = "reflectance" if view.reflectance else "colour" if view.colour else "grey"
        for name, each in self.displays.items():
            each.setChecked(name == shown)
        self.displays["colour"].setEnabled(
            bool(setup and setup.wavelengths_nm is not None and not view.compare)
        )
        self.compare.setChecked(view.compare)
        self.comparison.setVisible(view.compare)
        self.clear.setEnabled(bool(view.regions))
        self.tools["zoom"].setEnabled(not status.playback)
        self.full_field.setEnabled(not status.playback and status.settings.zoom.factor > 1)
        if status.playback and self.canvas.tool == "zoom":
            self.use("pixel")
        self.canvas.regions.show(view.regions)
        self.veil.show_status(status)
        if self.frame and self.frame.view.method != view.method:  # its first use can take seconds
            self.caption.setText(f"Getting ready: {wording.method(view.method)}…")
        elif self.frame:
            self.caption.setText(_caption(self.frame))

    def draw(self, frame: Frame) -> None:
        """All that is done for every refresh."""
        self.frame = frame
        self.canvas.fit(frame.image.shape)
        self.canvas.nan_backdrop.setVisible(frame.unit == REFLECTANCE)
        self.levels.follow(frame)
        self.levels.paint_into(self.canvas.picture, frame.image if frame.colour is None else frame.colour)
        self.comparison.draw(frame)

    def show_frame(self, frame: Frame) -> None:
        self.levels.show_frame(frame)
        self.comparison.show_frame(frame)
        self._show_readout()

    def _redraw(self) -> None:
        if self.frame:
            self.draw(self.frame)
            self.levels.show_frame(self.frame)

    def _show_readout(self) -> None:
        frame, pixel = self.frame, self.canvas.pixel_under_cursor
        if frame and pixel:
            value = wording.number(float(frame.image[pixel]))
            if frame.colour is not None:
                channels = zip("RGB", frame.colour[pixel], strict=True)
                value = ", ".join(f"{name} {wording.number(level)}" for name, level in channels)
            self.readout.say(f"Row {pixel[0]}, column {pixel[1]}:  {value} {frame.unit}")
        else:
            self.readout.say(_TOOLS[self.canvas.tool][1], "muted")
