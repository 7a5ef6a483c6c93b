"""The small parts that every panel is made of."""

import html
from collections.abc import Callable, Mapping
from typing import Any

from PyQt5.QtCore import QSignalBlocker, QSize, Qt
from PyQt5.QtGui import QKeyEvent, QKeySequence, QPainter, QPaintEvent
from PyQt5.QtWidgets import (
    QAction,
    QBoxLayout,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QSizePolicy,
    QSpinBox,
    QToolButton,
    QWidget,
)

from spcam.gui.icons import icon


def set_tip(target: QWidget | QAction, text: str) -> None:
    """A tooltip that wraps, and in which text stays text."""
    target.setToolTip(f"<p>{html.escape(text)}</p>".replace("\n", "<br>") if text else "")


def is_enter(event: QKeyEvent) -> bool:
    return event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)


def set_role(widget: QWidget, role: str) -> None:
    """Choose among the theme's looks."""
    if widget.property("role") != role:
        widget.setProperty("role", role)
        widget.style().polish(widget)
        widget.update()


class Label(QLabel):
    """Plain text, whatever it holds."""

    def __init__(self, text: str = "", role: str = "", tip: str = "", wrap: bool = False) -> None:
        super().__init__(text)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setWordWrap(wrap)
        set_tip(self, tip)

    def say(self, text: str, role: str = "") -> None:
        self.setText(text)
        set_role(self, role)


class ShortLabel(Label):
    """One line, cut short with an ellipsis where it would otherwise widen the window."""

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, _event: QPaintEvent) -> None:
        shown = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), int(self.alignment()), shown)


class Choice(QComboBox):
    """`chosen` is called for the user's choices only."""

    def __init__(self, names: Mapping[Any, str], tip: str, chosen: Callable[[Any], object]) -> None:
        super().__init__()
        for value, name in names.items():
            self.addItem(name, value)
        set_tip(self, tip)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.activated.connect(lambda: chosen(self.currentData()))

    def show_value(self, value: object, name_if_unlisted: str = "") -> None:
        if self.view().isVisible():
            return
        if self.findData(value) < 0:
            self.addItem(name_if_unlisted or str(value), value)
        self.setCurrentIndex(self.findData(value))


class Count(QSpinBox):
    """A whole number that acts when it is entered or stepped."""

    def __init__(self, suffix: str, tip: str, chosen: Callable[[int], object]) -> None:
        super().__init__()
        self.setSuffix(suffix)
        self.setKeyboardTracking(False)
        set_tip(self, tip)
        self.valueChanged.connect(chosen)
        self._shown = (0, 0)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        super().keyPressEvent(event)
        if is_enter(event):
            self.window().setFocus()  # so that single keys are shortcuts again

    def show_value(self, value: int, most: int) -> None:
        """Leaves alone what is being typed, unless the value has changed."""
        if (value, most) != self._shown or value != self.value():
            self._shown = (value, most)
            with QSignalBlocker(self):
                self.setRange(1, most)
                self.setValue(value)


def action(
    text: str, tip: str, run: Callable[[], object], *keys: str, picture: str = "", checkable: bool = False
) -> QAction:
    made = QAction(text)
    made.setCheckable(checkable)
    made.setShortcuts([QKeySequence(key) for key in keys])
    made.setAutoRepeat(False)
    made.setStatusTip(tip)
    set_tip(made, f"{tip}\nKey: {' or '.join(keys)}" if keys else tip)
    if picture:
        made.setIcon(icon(picture))
    made.triggered.connect(lambda: run())
    return made


def button(of: QAction, role: str = "", wide: bool = False) -> QToolButton:
    made = QToolButton()
    made.setDefaultAction(of)
    made.setProperty("role", role)
    style = Qt.ToolButtonStyle
    made.setToolButtonStyle(
        style.ToolButtonTextOnly if of.icon().isNull() else style.ToolButtonTextBesideIcon
    )
    made.setIconSize(QSize(16, 16))
    if wide:
        made.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return made


def make_keepable(dialog: QFileDialog) -> None:
    """Destroying a file dialog waits for the disk, so they are kept. Its completer would linger."""
    for field in dialog.findChildren(QLineEdit):
        field.setCompleter(None)
    dialog.resize(860, 520)


def _lined_up(direction: QBoxLayout.Direction, parts: tuple[QWidget | QLayout | None, ...]) -> QBoxLayout:
    layout = QBoxLayout(direction)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(5)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part)
        else:
            layout.addWidget(part)
    return layout


def row(*parts: QWidget | QLayout | None) -> QBoxLayout:
    """None stands for a space that stretches."""
    return _lined_up(QBoxLayout.Direction.LeftToRight, parts)


def column(*parts: QWidget | QLayout | None) -> QBoxLayout:
    return _lined_up(QBoxLayout.Direction.TopToBottom, parts)


class Section(QWidget):
    """A titled group of controls in the side panel."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.form = QFormLayout(self)
        self.form.setContentsMargins(0, 0, 0, 9)
        self.form.setSpacing(5)
        self.form.addRow(Label(title, "heading"))

    def add(self, name: str, field: QWidget | QLayout) -> None:
        label = Label(name)
        label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Patterns MM"))
        self.form.addRow(label, field)
