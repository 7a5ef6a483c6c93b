"""A pyqtgraph view in which a drag with the left button selects, instead of panning."""

from typing import Any

import pyqtgraph as pg
from PyQt5.QtCore import QPointF, Qt, pyqtSignal


class DragBox(pg.ViewBox):
    dragged = pyqtSignal(QPointF, QPointF, bool)  # from, to, and whether it has ended

    def __init__(self, **options: Any) -> None:
        super().__init__(enableMenu=False, **options)

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        if event.button() != Qt.MouseButton.LeftButton or axis is not None:
            super().mouseDragEvent(event, axis)
            return
        event.accept()
        self.dragged.emit(
            self.mapToView(event.buttonDownPos()), self.mapToView(event.pos()), event.isFinish()
        )
