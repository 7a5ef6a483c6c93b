"""Saving what is on show. It is taken at the click, and not when a name has been chosen."""

import re
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace
from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QFileDialog, QWidget

from spcam.files import export
from spcam.gui.commands import Commands
from spcam.gui.recording import Recording
from spcam.gui.widgets import action, make_keepable
from spcam.imaging.frame import Frame

type _Kind = Literal["image", "cube", "spectra"]
_SUFFIX = re.compile(r"\*(\.\w+)")
_VALUES = ["OME-TIFF (*.tif *.tiff)", "NumPy (*.npy)", "MATLAB (*.mat)"]
_FORMATS: dict[_Kind, list[str]] = {
    "image": [*_VALUES, "PNG, 8 bits (*.png)"],
    "cube": ["ENVI (*.hdr)", *_VALUES],
    "spectra": ["CSV (*.csv)"],
}


class _Taken(NamedTuple):
    kind: _Kind
    frame: Frame
    name: str  # to offer


class Saving:
    def __init__(
        self, commands: Commands, parent: QWidget, recording: Recording, shown: Callable[[], Frame | None]
    ) -> None:
        self._commands, self._parent, self._recording, self._shown = commands, parent, recording, shown
        self._folder: Path | None = None
        self._unnamed: deque[_Taken] = deque()  # the first has the dialog
        self.image = action(
            "Save image…", "Save the present image.", partial(self._take, "image"), "Ctrl+S", picture="image"
        )
        self.cube = action(
            "Save cube…",
            "Save the present image with a spectrum in every pixel.",
            partial(self._take, "cube"),
            "Ctrl+Shift+S",
            picture="cube",
        )
        self.spectra = action(
            "Save spectra…",
            "Save the spectrum of each region, or of the whole image, as a table.",
            partial(self._take, "spectra"),
        )

    def show_status(self) -> None:
        frame = self._shown()
        self.image.setEnabled(frame is not None)
        for each in (self.cube, self.spectra):
            each.setEnabled(bool(frame and frame.setup.channels > 1))

    def _take(self, kind: _Kind) -> None:
        def ask(frame: Frame) -> None:
            self._ask(_Taken(kind, frame, self._recording.new_name("")))

        shown = self._shown()
        if kind == "image" and shown and shown.finished:
            ask(shown)
        else:  # a live image may hold pairs that are not verified yet, and a cube never does
            self._commands.run("save", self._commands.camera.cube, ask)

    @cached_property
    def _dialog(self) -> QFileDialog:
        dialog = QFileDialog(self._parent)
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        make_keepable(dialog)
        dialog.accepted.connect(lambda: self._write(self._unnamed[0], Path(dialog.selectedFiles()[0])))
        dialog.finished.connect(self._next, Qt.ConnectionType.QueuedConnection)
        return dialog

    def _ask(self, taken: _Taken) -> None:
        self._unnamed.append(taken)
        if len(self._unnamed) == 1:
            self._show_dialog(taken)

    def _next(self) -> None:
        self._unnamed.popleft()
        if self._unnamed:
            self._show_dialog(self._unnamed[0])

    def _show_dialog(self, taken: _Taken) -> None:
        dialog = self._dialog
        dialog.setWindowTitle(f"Save the {taken.kind}")
        dialog.setDirectory(str(self._folder or self._recording.folder))
        if dialog.nameFilters() != _FORMATS[taken.kind]:  # which would forget the format last chosen
            dialog.setNameFilters(_FORMATS[taken.kind])
        dialog.selectFile(taken.name)
        dialog.open()

    def _write(self, taken: _Taken, typed: Path) -> None:
        """The extension is added here. Some systems' dialogs would add it after asking about replacing."""
        commands, kind, path = self._commands, taken.kind, typed
        if typed.suffix.lower() not in export.FORMATS:
            path = Path(f"{typed}{_SUFFIX.findall(self._dialog.selectedNameFilter())[0]}")
        self._folder = path.parent
        suffixes = _SUFFIX.findall(" ".join(_FORMATS[kind]))

        def failed(reason: str) -> None:
            commands.refused.emit(reason)
            self._ask(taken._replace(name=path.name))  # so that the moment is not lost

        if path.suffix.lower() not in suffixes:
            failed(f"{path.name} cannot hold the {kind}. End the name in one of: {', '.join(suffixes)}.")
        elif path != typed and path.exists():
            failed(f"{path.name} already exists. Choose another name, or save again to replace it.")
        else:
            frame = taken.frame
            if kind == "image":  # in a format without colour, red, green and blue become three bands
                frame = replace(frame, cube=None if export.format_of(path).holds_colour else frame.colour)
            playback = commands.status.playback
            note = self._recording.note.text() or (playback.note if playback else "")
            save = partial(export.save, frame, path, note=note, overwrite=path.exists())  # it was asked
            commands.run("save", save, lambda _: commands.said.emit(f"Saved the {kind} as {path}"), failed)
