"""The image itself, and what the mouse does on it."""

import math
from typing import Any, Literal

import pyqtgraph as pg
from PyQt5.QtCore import QEvent, QPointF, QRectF, Qt, pyqtSignal
from PyQt5.QtWidgets import QGraphicsRectItem

from spcam.gui import theme
from spcam.gui.commands import Commands
from spcam.gui.drag_box import DragBox
from spcam.gui.regions import Regions
from spcam.gui.zoom import ZoomBox

type Tool = Literal["pixel", "box", "ellipse", "zoom"]


class Canvas(pg.GraphicsView):
    hovered = pyqtSignal()

    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self.box = DragBox(lockAspect=True, invertY=True, enableMouse=False)
        self.picture = pg.ImageItem()
        self.nan_backdrop = QGraphicsRectItem()  # shows through NaN pixels, which would otherwise look black
        self.nan_backdrop.setBrush(pg.mkBrush(f"{theme.ACCENT}50"))
        self.nan_backdrop.setPen(pg.mkPen(None))
        self.box.addItem(self.nan_backdrop, ignoreBounds=True)
        self.box.addItem(self.picture)
        self.setCentralItem(self.box)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.regions, self.zoom = Regions(self.box, commands), ZoomBox(self.box, commands)
        self.tool: Tool = "pixel"
        self._shape = (0, 0)
        self._dragging = self._abandoned = False
        self._cursor: QPointF | None = None
        self.box.dragged.connect(self._dragged)
        self.scene().sigMouseClicked.connect(self._clicked)
        self.scene().sigMouseMoved.connect(self._hover)

    def use(self, tool: Tool) -> None:
        self.tool = tool
        self._abandoned = self._dragging
        self.zoom.square.hide()
        self.regions.set_movable(tool != "zoom")

    def fit(self, shape: tuple[int, int]) -> None:
        if shape != self._shape:
            self._shape = shape
            self.box.setRange(QRectF(0, 0, shape[1], shape[0]), padding=0.005)
            self.nan_backdrop.setRect(0, 0, shape[1], shape[0])
            self.regions.fit(shape)

    @property
    def pixel_under_cursor(self) -> tuple[int, int] | None:
        if self._cursor is None:
            return None
        point = self.box.mapSceneToView(self._cursor)
        row, column = math.floor(point.y()), math.floor(point.x())
        return (row, column) if 0 <= row < self._shape[0] and 0 <= column < self._shape[1] else None

    def _hover(self, position: QPointF | None) -> None:
        self._cursor = position
        self.hovered.emit()

    def leaveEvent(self, event: QEvent) -> None:
        self._hover(None)
        super().leaveEvent(event)

    def _clicked(self, event: Any) -> None:
        point = self.box.mapSceneToView(event.scenePos())
        if event.button() == Qt.MouseButton.RightButton:
            self.regions.remove_at(point)
        else:
            self.regions.pick(point)

    def _dragged(self, start: QPointF, end: QPointF, ended: bool) -> None:
        self._dragging = not ended
        if self._abandoned:  # the tool was put down in the middle of this drag
            self._abandoned = not ended
            self.regions.end_drawing()
        elif self.tool == "pixel":
            self.regions.pick(end)
        elif self.tool != "zoom":
            self.regions.draw(start, end, ended, self.tool)
        elif self._shape[0]:
            self.zoom.drag(start, end, ended, self._shape[0])
