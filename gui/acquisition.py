"""The settings of acquisition. Edits wait for Apply, so that their cost in time is seen first."""

import re
from typing import Any

from PyQt5.QtCore import QSignalBlocker, Qt
from PyQt5.QtGui import QKeyEvent, QValidator
from PyQt5.QtWidgets import QAbstractSpinBox, QCheckBox, QDoubleSpinBox, QSpinBox

from spcam import orders, walsh
from spcam.gui import wording
from spcam.gui.commands import Commands
from spcam.gui.widgets import Choice, Label, Section, action, button, is_enter, row, set_tip
from spcam.pipeline.status import Status

MODE_TIP = (
    "Track keeps one estimate that follows the scene, for the best video. "
    "Frames measures each image anew, for results that must be independent."
)
_OWN_ORDER = "own list"


class _DecimalBox(QDoubleSpinBox):
    """Takes a comma or a point as the decimal mark. Qt would read 1,5 as 15."""

    def validate(self, text: str, position: int) -> tuple[QValidator.State, str, int]:
        state, text, position = super().validate(re.sub("[.,]", self.locale().decimalPoint(), text), position)
        return state, text, position


class AcquisitionPanel(Section):
    def __init__(self, commands: Commands) -> None:
        super().__init__("Acquisition")
        self._commands = commands
        self._edits: dict[str, Any] = {}
        self.mode = Choice(wording.MODE_NAMES, MODE_TIP, lambda mode: self._edit("mode", mode))
        self.image_size = Choice(
            {size: wording.square(size) for size in walsh.SIZES},
            "The image's size, in pixels.",
            lambda size: self._edit("size", size),
        )
        self.order = Choice(
            {name: name.capitalize() for name in orders.NAMES},
            "Which Walsh patterns come first. Variance suits most scenes.",
            lambda order: self._edit("order", order),
        )
        self.patterns = QSpinBox()
        self.patterns.setSuffix(" pairs")
        self.patterns.setRange(1, max(walsh.SIZES) ** 2)
        self.patterns.setSingleStep(64)
        set_tip(self.patterns, "M, the pairs of patterns in a frame. More give detail, and take longer.")
        self.patterns.valueChanged.connect(lambda patterns: self._edit("patterns", patterns))
        self.exposure = _DecimalBox()
        self.exposure.setSuffix(" ms")
        self.exposure.setDecimals(3)
        self.exposure.setRange(0.001, 99_999)
        self.exposure.setStepType(QAbstractSpinBox.StepType.AdaptiveDecimalStepType)
        self.exposure.setMinimumWidth(80)
        self.exposure.valueChanged.connect(lambda exposure_ms: self._edit("exposure_ms", exposure_ms))
        self.auto = QCheckBox("Auto")
        self.auto.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        set_tip(self.auto, "Keep the all-on pattern, the brightest one, safely under saturation.")
        self.auto.clicked.connect(lambda on: self._edit("auto_exposure", on))
        self.frame_time = Label(tip="The time that one frame takes: now, and after Apply.")
        self.apply = action("Apply", "Put these settings into effect. Enter does too.", self._apply)
        self.revert = action("Revert", "Forget the changes that have not been applied.", self._revert)
        self.add("Mode", self.mode)
        self.add("Size", self.image_size)
        self.add("Order", self.order)
        self.add("Patterns M", self.patterns)
        self.add("Exposure", row(self.exposure, self.auto))
        self.add("Per frame", self.frame_time)
        self.add("", row(button(self.apply, "primary", wide=True), button(self.revert, wide=True)))

    def show_status(self, status: Status) -> None:
        self.setVisible(not status.playback)
        self.setEnabled(status.ready and not status.failure)
        now = status.settings
        wanted = {name: getattr(now, name) for name in now.__struct_fields__} | self._changes(status)
        self.mode.show_value(wanted["mode"])
        self.image_size.show_value(wanted["size"])
        named = isinstance(wanted["order"], str)
        self.order.show_value(orders.canonical_name(wanted["order"]) if named else _OWN_ORDER)
        limits = (
            ", from {:g} to {:.0f}".format(*status.exposure_limits_ms) if status.exposure_limits_ms else ""
        )
        set_tip(self.exposure, f"The exposure of each spectrum, in milliseconds{limits}.")
        self.auto.setChecked(wanted["auto_exposure"])
        self.exposure.setEnabled(not wanted["auto_exposure"])
        for box, name in ((self.patterns, "patterns"), (self.exposure, "exposure_ms")):
            if abs(box.value() - wanted[name]) > 5e-4 and not (box.hasFocus() and name in self._edits):
                with QSignalBlocker(box):
                    box.setValue(wanted[name])
        self._show_cost(status)

    def _show_cost(self, status: Status) -> None:
        changes = self._changes(status)
        text = wording.duration(status.frame_time_s(status.settings)) if status.ready else wording.NOTHING
        if changes:
            text += f"  →  {wording.duration(self._commands.camera.frame_time_s(**changes))}"
        self.frame_time.say(text, "accent" if changes else "")
        self.apply.setEnabled(bool(changes))
        self.revert.setEnabled(bool(changes))

    def _changes(self, status: Status) -> dict[str, Any]:
        now, wanted = status.settings, dict(self._edits)
        wanted["patterns"] = min(wanted.get("patterns", now.patterns), wanted.get("size", now.size) ** 2)
        if wanted.get("auto_exposure", now.auto_exposure):
            wanted.pop("exposure_ms", None)
        return {
            name: value for name, value in wanted.items() if value not in (getattr(now, name), _OWN_ORDER)
        }

    def _edit(self, name: str, value: object) -> None:
        self._edits[name] = value
        self.show_status(self._commands.status)

    def _apply(self) -> None:
        if changes := self._changes(self._commands.status):
            self._commands.configure(**changes)
        self._revert()

    def _revert(self) -> None:
        self.window().setFocus()  # so that single keys are shortcuts again
        self._edits.clear()
        self.show_status(self._commands.status)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if is_enter(event):
            self._apply()
        else:
            super().keyPressEvent(event)
