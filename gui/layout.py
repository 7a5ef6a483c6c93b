"""Where the panels lie, and the memory of it."""

from pathlib import Path
from typing import TYPE_CHECKING

from PyQt5.QtCore import QByteArray, QSettings, QSize, Qt
from PyQt5.QtWidgets import QApplication, QDockWidget, QLayout, QScrollArea, QToolBar, QWidget

from spcam.gui.widgets import Label, action, button, column, row, set_tip

if TYPE_CHECKING:
    from spcam.gui.window import Window

_VERSION = 1
_SMALLEST_SCREEN = QSize(1366, 768)
_PLOTS_SHARE = 0.27


def _holding(layout: QLayout, *margins: int) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    widget.layout().setContentsMargins(*margins)
    return widget


class Layout:
    def __init__(self, window: Window, memory: QSettings | None) -> None:
        self._window, self._memory = window, memory
        left, right = Qt.DockWidgetArea.LeftDockWidgetArea, Qt.DockWidgetArea.RightDockWidgetArea
        controls = QScrollArea()
        controls.setWidget(_holding(column(*window.sections, None), 12, 4, 8, 0))
        controls.setWidgetResizable(True)
        controls.setFrameShape(QScrollArea.Shape.NoFrame)
        controls.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        controls.setFixedWidth(controls.widget().minimumSizeHint().width() + 8)
        self.docks = {
            title: self._dock(title, widget, area)
            for title, widget, area in (
                ("Controls", controls, left),
                ("Raw spectrum", window.spectrum, right),
                ("Spectra of regions", window.region_spectra, right),
                ("Intensity over time", window.trend, right),
                ("Messages", window.messages.log, Qt.DockWidgetArea.BottomDockWidgetArea),
            )
        }
        self.docks["Controls"].setTitleBarWidget(QWidget())
        self.docks["Messages"].hide()
        window.setCentralWidget(_holding(column(window.image, window.replay_bar), 0, 2, 0, 0))
        log = self.docks["Messages"].toggleViewAction()
        set_tip(log, "Show or hide all the messages so far, with their times.")
        message = row(window.messages, button(log, "flat"))
        message.setStretch(0, 1)
        bottom = QToolBar()
        bottom.addWidget(_holding(column(message, window.health), 0, 0, 0, 2))
        for name, bar, area in (
            ("top", window.top, Qt.ToolBarArea.TopToolBarArea),
            ("bottom", bottom, Qt.ToolBarArea.BottomToolBarArea),
        ):
            bar.setObjectName(name)
            bar.setMovable(False)
            window.addToolBar(area, bar)
        window.setCorner(Qt.Corner.BottomLeftCorner, left)
        window.setCorner(Qt.Corner.BottomRightCorner, right)
        window.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self._first_size()
        self._default = window.saveState(_VERSION)
        self.reset = action("Reset the layout", "Put every panel back in its place.", self._reset)
        if memory:
            self._recall(memory)

    def _dock(self, title: str, widget: QWidget, area: Qt.DockWidgetArea) -> QDockWidget:
        dock = QDockWidget(title)
        dock.setObjectName(title)
        dock.setWidget(widget)
        heading = Label(title, "heading", "Drag to move this panel. The Window menu hides it.")
        heading.setMargin(3)
        dock.setTitleBarWidget(heading)
        self._window.addDockWidget(area, dock)
        return dock

    def _first_size(self) -> None:
        size = _SMALLEST_SCREEN
        if QApplication.platformName() != "offscreen":
            room = QApplication.primaryScreen().availableSize()
            size = size.expandedTo(room * 0.85).boundedTo(room)
            if size.height() == room.height():
                self._window.setWindowState(Qt.WindowState.WindowMaximized)  # leaves room for the title bar
        self._window.resize(size)
        self._share_out()

    def _share_out(self) -> None:
        plots = list(self.docks.values())[1:4]
        self._window.resizeDocks(
            plots[:1], [round(_PLOTS_SHARE * self._window.width())], Qt.Orientation.Horizontal
        )
        self._window.resizeDocks(plots, [230, 190, 170], Qt.Orientation.Vertical)

    def _reset(self) -> None:
        self._window.restoreState(self._default, _VERSION)
        self._share_out()

    def _recall(self, memory: QSettings) -> None:
        window = self._window
        if isinstance(geometry := memory.value("geometry"), QByteArray):
            window.restoreGeometry(geometry)
        if isinstance(panels := memory.value("panels"), QByteArray):
            window.restoreState(panels, _VERSION)
        window.image.levels.use_colour_map(str(memory.value("colour_map")))
        if (folder := memory.value("folder")) and Path(str(folder)).is_dir():
            window.top.recording.chosen_folder = Path(str(folder))

    def remember(self) -> None:
        window = self._window
        if memory := self._memory:
            memory.setValue("geometry", window.saveGeometry())
            memory.setValue("panels", window.saveState(_VERSION))
            memory.setValue("colour_map", window.image.levels.colour_map.currentData())
            memory.setValue("folder", str(window.top.recording.chosen_folder or ""))
            memory.sync()
