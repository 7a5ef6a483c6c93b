"""Opening a file for replay."""

import re
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from PyQt5.QtWidgets import QFileDialog, QInputDialog, QWidget

from spcam.gui.commands import Commands
from spcam.gui.reading_dialog import ReadingDialog
from spcam.gui.widgets import make_keepable

# A reader that needs to be told more names the command line's option.
_NEEDS_AN_OPTION = re.compile(
    r"--(order|size|frame-patterns|basis|readings-in|variable|columns|pairing|force)\b"
)


class _OpenDialog(QFileDialog):
    """A recording is a folder, which the system's dialogs cannot offer beside files."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Open a recording or another program's readings")
        self.setOption(QFileDialog.Option.DontUseNativeDialog)
        self.setFileMode(QFileDialog.FileMode.ExistingFile)
        make_keepable(self)
        self.directoryEntered.connect(self._took_recording)

    def accept(self) -> None:
        if not any(map(self._took_recording, self.selectedFiles())):
            super().accept()

    def _took_recording(self, folder: str) -> bool:
        if recording := Path(folder, ".zmetadata").exists():
            self.fileSelected.emit(folder)
            self.reject()
        return recording


class Opening:
    def __init__(self, commands: Commands, parent: QWidget) -> None:
        self._commands, self._parent = commands, parent
        self._folder: Path | None = None

    @cached_property
    def _dialog(self) -> QFileDialog:
        dialog = _OpenDialog(self._parent)
        dialog.fileSelected.connect(lambda name: self.open(Path(name), {}))
        return dialog

    def ask(self, folder: Path) -> None:
        if self._commands.camera.local:
            self._dialog.setDirectory(str(self._folder or folder))
            self._dialog.open()
        else:
            dialog = QInputDialog(self._parent)
            dialog.setWindowTitle("Open")
            dialog.setLabelText("The name of a recording in the camera's shared directory:")
            dialog.textValueSelected.connect(lambda name: self.open(Path(name), {}))
            dialog.open()

    def open(self, path: Path, options: dict[str, Any]) -> None:
        def failed(reason: str) -> None:
            if options or _NEEDS_AN_OPTION.search(reason):
                dialog = ReadingDialog(self._parent, path, reason, options)
                dialog.accepted.connect(lambda: self.open(path, dialog.options()))
                dialog.open()
            else:
                self._commands.refused.emit(reason)

        self._folder = path.parent
        self._commands.open(partial(self._commands.camera.open_file, path, **options), failed)
