"""Colours and styles. The surround is dark and neutral, for a darkened laboratory and for judging colour."""

import pyqtgraph as pg
from PyQt5.QtGui import QColor, QPalette, QPen
from PyQt5.QtWidgets import QApplication

CANVAS, PANEL, RAISED, LINE = "#121417", "#1d2025", "#2b3037", "#3b424b"
TEXT, MUTED, DISABLED = "#e4e7eb", "#9ba4b0", "#626a75"
ACCENT, GOOD, WARNING, FAULT = "#5aa9f0", "#62c98d", "#f2b84b", "#f47067"
REGIONS = ("#f5d742", "#4fd1e8", "#f78ad0", "#8ee06b", "#ff9d54", "#b49cff", "#6f9dff", "#d9c7a3")

_STYLE = f"""
QToolTip {{ background: {RAISED}; color: {TEXT}; border: 1px solid {LINE}; padding: 4px; }}
QMainWindow::separator {{ background: {PANEL}; width: 5px; height: 5px; }}
QMainWindow::separator:hover {{ background: {LINE}; }}
QToolBar {{ border: none; spacing: 5px; padding: 3px 6px; background: {PANEL}; }}
QToolBar::separator {{ background: {LINE}; width: 1px; margin: 4px 5px; }}
QToolButton {{ background: {RAISED}; border: 1px solid {RAISED}; border-radius: 4px; padding: 3px 5px; }}
QToolButton[role="flat"] {{ background: transparent; border-color: transparent; padding: 3px 1px; }}
QToolButton:hover, QToolButton:focus {{ border-color: {DISABLED}; }}
QToolButton:pressed {{ background: {LINE}; }}
QToolButton:checked {{ background: #21405e; border-color: {ACCENT}; }}
QToolButton[role="primary"]:enabled {{ background: {ACCENT}; color: {CANVAS}; }}
QToolButton[role="record"]:checked {{ background: #6e2320; border-color: {FAULT}; }}
QToolButton:disabled {{ color: {DISABLED}; }}
QCheckBox::indicator {{ width: 12px; height: 12px; border: 1px solid {MUTED}; border-radius: 3px; }}
QCheckBox::indicator:checked {{ background: {ACCENT}; border-color: {ACCENT}; }}
QProgressBar {{ background: {LINE}; border: none; border-radius: 3px; max-height: 6px; }}
QProgressBar::chunk {{ background: {ACCENT}; border-radius: 3px; }}
QLabel[role="heading"] {{ color: {MUTED}; font-weight: bold; }}
QLabel[role="muted"] {{ color: {MUTED}; }}
QLabel[role="caption"] {{ color: {MUTED}; font-size: 11px; }}
QLabel[role="title"] {{ font-size: 19px; }}
QLabel[role="accent"] {{ color: {ACCENT}; }}
QLabel[role="good"] {{ color: {GOOD}; }}
QLabel[role="warning"] {{ color: {WARNING}; }}
QLabel[role="fault"] {{ color: {FAULT}; }}
QLabel[role="simulated"], QLabel[role="replay"] {{
    color: {CANVAS}; background: {WARNING}; font-weight: bold; border-radius: 4px; padding: 4px 10px;
}}
QLabel[role="replay"] {{ background: {ACCENT}; }}
QLabel#message {{ color: {MUTED}; border-radius: 4px; padding: 5px 6px; }}
QLabel#message[role="news"] {{ color: {TEXT}; background: {RAISED}; }}
QLabel#message[role="warning"] {{ color: #ffe2a8; background: #54400f; }}
QLabel#message[role="fault"] {{ color: #ffd9d6; background: #6e2320; }}
QFrame#card {{ background: {PANEL}; border: 1px solid {LINE}; border-radius: 8px; }}
QFrame#veil {{ background: rgba(18, 20, 23, 150); }}
QFrame#veil[role="opaque"] {{ background: {CANVAS}; }}
"""


def grip() -> QPen:
    """For a line under the mouse. Its width is also how near the mouse must come."""
    return pg.mkPen(f"{TEXT}70", width=9)


def apply(app: QApplication) -> None:
    app.setStyle("Fusion")
    font = app.font()
    font.setPixelSize(12)  # logical pixels, so the layout scales with the screen as a whole
    app.setFont(font)
    palette, role = QPalette(QColor(RAISED), QColor(PANEL)), QPalette.ColorRole
    for roles, colour in (
        ((role.Base, role.HighlightedText), CANVAS),
        ((role.Text, role.WindowText, role.ButtonText), TEXT),
        ((role.Highlight, role.Link), ACCENT),
        ((role.PlaceholderText,), MUTED),
    ):
        for each in roles:
            palette.setColor(each, QColor(colour))
    for each in (role.Text, role.WindowText, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(DISABLED))
    app.setPalette(palette)
    app.setStyleSheet(_STYLE)
    pg.setConfigOptions(background=CANVAS, foreground=MUTED, imageAxisOrder="row-major")
