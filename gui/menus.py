"""The menus. Every action is in one, which is also what makes its key work."""

from typing import TYPE_CHECKING

from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QAction, QDialog, QGridLayout, QWidget

from spcam.gui.widgets import Label, action

if TYPE_CHECKING:
    from spcam.gui.window import Window

_ROWS = 16


def add_menus(window: Window) -> None:
    top, image, bar, references = window.top, window.image, window.replay_bar, window.references
    menus: dict[str, list[list[QAction]]] = {
        "&File": [
            [top.open, window.replay.to_rig],
            [top.recording.record, top.recording.keep, top.recording.choose_folder],
            [top.saving.image, top.saving.cube, top.saving.spectra],
            [action("Quit", "Close the window. A recording is kept whole.", window.close, "Ctrl+Q")],
        ],
        "&Camera": [
            [top.run],
            [*window.alignment.pictures.values(), window.escape],
            [references.calibrate, references.capture_white],
            [bar.back, bar.forward, bar.rewind],
        ],
        "&Image": [
            [*image.displays.values()],
            [image.compare, image.levels.auto, window.spectrum.whole],
            [*image.tools.values()],
            [image.clear, image.full_field],
        ],
        "&Window": [
            [dock.toggleViewAction() for dock in window.arrangement.docks.values()],
            [window.arrangement.reset],
        ],
        "&Help": [[action("Keyboard shortcuts", "List every key.", lambda: _list_keys(window), "F1")]],
    }
    for title, groups in menus.items():
        menu = window.menuBar().addMenu(title)
        menu.setToolTipsVisible(True)
        for group in groups:
            menu.addSeparator()
            for each in group:
                each.setParent(each.parent() or window)
                menu.addAction(each)
                window.addAction(each)


def _list_keys(window: QWidget) -> None:
    dialog = QDialog(window)
    dialog.setWindowTitle("Keyboard shortcuts")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    grid = QGridLayout(dialog)
    grid.setContentsMargins(20, 16, 20, 16)
    grid.setHorizontalSpacing(24)
    for position, each in enumerate(each for each in window.actions() if each.shortcuts()):
        half, line = divmod(position, _ROWS)
        grid.addWidget(Label(", ".join(key.toString() for key in each.shortcuts()), "accent"), line, 2 * half)
        grid.addWidget(Label(each.text()), line, 2 * half + 1)
    dialog.show()
