"""Recording. It asks no questions: files are named by the time, so that no moment is missed."""

import shutil
import time
from functools import partial
from pathlib import Path

from PyQt5.QtWidgets import QFileDialog, QLineEdit, QWidget

from spcam.gui import theme, wording
from spcam.gui.commands import Commands
from spcam.gui.icons import icon
from spcam.gui.widgets import action, make_keepable, set_tip
from spcam.pipeline.status import Status

_DISK_S = 5.0


class Recording:
    def __init__(self, commands: Commands, parent: QWidget) -> None:
        self._commands, self._parent = commands, parent
        self.chosen_folder: Path | None = None
        self._names: set[str] = set()
        self._free_bytes: int | None = None
        self._disk_s = 0.0
        self.note = QLineEdit()
        self.note.setPlaceholderText("Note for the next recording or saved file")
        set_tip(self.note, "Stored in each recording that you start, and in each file that you save.")
        self.note.returnPressed.connect(parent.setFocus)
        self.record = action(
            "Record", "Start or stop recording the raw spectra.", self._toggle, "Ctrl+R", checkable=True
        )
        self.record.setIcon(icon("record", theme.FAULT))
        self.keep = action(
            "Keep last 10 s", "Save the last 10 seconds as a recording.", self._keep, "K", picture="keep"
        )
        self.choose_folder = action(
            "Folder for recordings…", "Choose where recordings go.", self._choose_folder
        )

    @property
    def folder(self) -> Path:
        return self.chosen_folder or Path.cwd()

    def show_status(self, status: Status) -> None:
        state = status.recording
        active = bool(state and state.active)
        if not self._commands.busy("record"):
            self.record.setChecked(active)
        self.record.setText(f"Recording {wording.clock(state.seconds)}" if state and active else "Record")
        self.record.setEnabled(active or (status.ready and not status.failure and not status.playback))
        self.keep.setEnabled(status.ready and not status.playback)
        self.note.setEnabled(not active)
        self.choose_folder.setEnabled(self._commands.camera.local)
        if self._commands.camera.local and time.monotonic() - self._disk_s > _DISK_S:
            self._disk_s = time.monotonic()
            self._commands.run(
                "disk",
                partial(shutil.disk_usage, self.folder),
                lambda usage: setattr(self, "_free_bytes", usage.free),
                lambda _: setattr(self, "_free_bytes", None),
                kind="disk",
            )

    def free_bytes(self, status: Status) -> int:
        """The camera knows the disk of a recording under way, but not the folder chosen for the next."""
        under_way = status.recording and status.recording.active
        return status.disk_free_bytes if under_way or self._free_bytes is None else self._free_bytes

    def new_name(self, suffix: str) -> str:
        stem = name = time.strftime("spcam-%Y%m%d-%H%M%S")
        while name in self._names:
            name = f"{stem}-{sum(used.startswith(stem) for used in self._names) + 1}"
        self._names.add(name)
        return name + suffix

    def _new_path(self) -> Path:
        """A camera on another machine takes a bare name, and puts it in its own folder."""
        name = self.new_name(".zarr")
        return self.folder / name if self._commands.camera.local else Path(name)

    def _toggle(self) -> None:
        commands = self._commands
        if self.record.isChecked():
            path = self._new_path()
            start = partial(commands.camera.record, path, self.note.text())
            commands.run("record", start, lambda _: commands.said.emit(f"Recording to {path}"))
        else:
            commands.run("record", commands.camera.stop_recording)

    def _keep(self) -> None:
        commands, path = self._commands, self._new_path()
        commands.said.emit("Keeping the last 10 seconds…")
        keep = partial(commands.camera.keep_last, path, self.note.text())
        commands.run("keep", keep, lambda _: commands.said.emit(f"Kept the last 10 seconds in {path}"))

    def _choose_folder(self) -> None:
        dialog = QFileDialog(self._parent, "Folder for recordings", str(self.folder))
        dialog.setFileMode(QFileDialog.FileMode.Directory)
        dialog.setOption(QFileDialog.Option.ShowDirsOnly)
        dialog.fileSelected.connect(self._use_folder)
        make_keepable(dialog)
        dialog.open()

    def _use_folder(self, folder: str) -> None:
        self.chosen_folder, self._disk_s = Path(folder), 0.0
        self._commands.said.emit(f"Recordings now go to {folder}")
