"""Asks what a file does not say about itself."""

from pathlib import Path
from typing import Any, get_args

from PyQt5.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QSpinBox,
    QWidget,
)

from spcam import orders, walsh
from spcam.files import order_files
from spcam.files.options import Basis, Direction, Pairing
from spcam.gui import wording
from spcam.gui.widgets import Choice, Label, action, button, make_keepable, row, set_tip

_IMPLIED = "As the files imply"
_USUAL_SIZE = 64


def _choice(names: dict[Any, str], tip: str, value: object) -> Choice:
    choice = Choice({None: _IMPLIED} | names, tip, lambda _: None)
    choice.show_value(value)
    return choice


class ReadingDialog(QDialog):
    def __init__(self, parent: QWidget, path: Path, reason: str, tried: dict[str, Any]) -> None:
        """`reason` is why the file could not be read with the options `tried`."""
        super().__init__(parent)
        self.setWindowTitle("How to read this file")
        self.setMinimumWidth(560)
        self._folder = path.parent
        self.order = QComboBox()
        self.order.setEditable(True)
        self.order.addItems(order_files.NAMES)
        self.order.setEditText(tried.get("order") or "")
        self.order.lineEdit().setPlaceholderText("A name, or a file of Walsh indices")
        set_tip(self.order, "The order in which the patterns were shown.")
        self._browse = action("File…", "Choose a file of Walsh indices.", self._choose_file)
        self._size = _choice(
            {size: wording.square(size) for size in walsh.SIZES}, "In pixels.", tried.get("size")
        )
        self._pairs = QSpinBox()
        self._pairs.setRange(0, max(walsh.SIZES) ** 2)
        self._pairs.setSpecialValueText(_IMPLIED)
        self._pairs.setValue(tried.get("frame_patterns") or 0)
        set_tip(self._pairs, "The pairs of readings in each frame.")
        self._basis = _choice(
            {name: name.capitalize() for name in get_args(Basis)},
            "How the Hadamard patterns are numbered.",
            tried.get("basis"),
        )
        self._direction = _choice(
            {name: name.capitalize() for name in get_args(Direction)},
            "Whether each row or each column is a reading.",
            tried.get("readings_in"),
        )
        self._variable = QLineEdit(tried.get("variable") or "")
        self._variable.setPlaceholderText(_IMPLIED)
        set_tip(self._variable, "The array to read from a .mat or .npz file, or a spreadsheet's sheet.")
        self._columns = QLineEdit(tried.get("columns") or "")
        self._columns.setPlaceholderText(_IMPLIED)
        set_tip(self._columns, "The columns of light, by name or by number from 1, separated by commas.")
        self._pairing = _choice(
            {name: name.capitalize() for name in get_args(Pairing)},
            "How the positive and negative halves are arranged.",
            tried.get("pairing"),
        )
        self._force = QCheckBox("Read it even if it does not look like a scene")
        self._force.setChecked(bool(tried.get("force")))
        set_tip(self._force, "Skip the plausibility check.")
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Open | kinds.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.reason = Label(reason, "warning", wrap=True)
        if "Give --order" in reason:
            self.reason.say(f"{path.name} holds plain readings. In which order were the patterns shown?")
        form = QFormLayout(self)
        form.addRow(self.reason)
        order = row(self.order, button(self._browse))
        order.setStretch(0, 1)
        form.addRow("Order", order)
        form.addRow("Size", self._size)
        form.addRow("Frame patterns", self._pairs)
        form.addRow("Basis", self._basis)
        form.addRow("Readings in", self._direction)
        form.addRow("Variable", self._variable)
        form.addRow("Columns", self._columns)
        form.addRow("Pairing", self._pairing)
        form.addRow("Force", self._force)
        form.addRow(buttons)
        self.order.currentTextChanged.connect(self._offer_size)

    def options(self) -> dict[str, Any]:
        return {
            "order": self.order.currentText().strip() or None,
            "size": self._size.currentData(),
            "frame_patterns": self._pairs.value() or None,
            "basis": self._basis.currentData(),
            "readings_in": self._direction.currentData(),
            "variable": self._variable.text().strip() or None,
            "columns": self._columns.text().strip() or None,
            "pairing": self._pairing.currentData(),
            "force": self._force.isChecked(),
        }

    def _offer_size(self, order: str) -> None:
        if order in orders.NAMES and not self._size.currentData():  # a name implies none
            self._size.show_value(_USUAL_SIZE)

    def _choose_file(self) -> None:
        dialog = QFileDialog(self, "The order's file", str(self._folder))
        dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
        dialog.fileSelected.connect(self.order.setEditText)
        make_keepable(dialog)
        dialog.open()
