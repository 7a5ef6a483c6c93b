"""The box that zooms the DMD."""

import math
from collections.abc import Sequence

import pyqtgraph as pg
from PyQt5.QtCore import QPointF, QRectF
from PyQt5.QtWidgets import QGraphicsRectItem

from spcam.gui import theme, wording
from spcam.gui.commands import Commands
from spcam.settings import Zoom

_SMALLEST_DRAG = 0.02  # of the image; anything less is a slip of the hand


def snapped(present: Zoom, factors: Sequence[int], area: QRectF) -> tuple[Zoom, QRectF] | None:
    """The closer zoom that best fits an area, and the square that it takes in; None if there is none.

    Areas are in fractions of the present image.
    """
    closer = [factor for factor in factors if factor > present.factor]
    wanted = max(area.width(), area.height())
    if not closer or wanted < _SMALLEST_DRAG:
        return None
    factor = min(closer, key=lambda each: abs(math.log(present.factor / each / wanted)))
    side = present.factor / factor
    left, top = (
        min(max(middle - side / 2, 0), 1 - side) for middle in (area.center().x(), area.center().y())
    )
    zoom = Zoom(factor, present.top + top / present.factor, present.left + left / present.factor)
    return zoom, QRectF(left, top, side, side)


class ZoomBox:
    def __init__(self, box: pg.ViewBox, commands: Commands) -> None:
        self._commands = commands
        self.square = QGraphicsRectItem()
        self.square.setPen(pg.mkPen(theme.ACCENT, width=2))
        self.square.setBrush(pg.mkBrush(f"{theme.ACCENT}28"))
        self.label = pg.TextItem(color=theme.CANVAS, fill=theme.ACCENT)
        self.label.setParentItem(self.square)
        self.square.hide()
        box.addItem(self.square, ignoreBounds=True)
        self.square.setZValue(100)

    def drag(self, start: QPointF, end: QPointF, ended: bool, size: int) -> None:
        status = self._commands.status
        present, factors = status.settings.zoom, status.zoom_factors
        found = snapped(present, factors, QRectF(start / size, end / size).normalized())
        self.square.setVisible(bool(found) and not ended)
        if found:
            zoom, area = found
            self.square.setRect(QRectF(area.topLeft() * size, area.size() * size))
            self.label.setText(f"{wording.TIMES}{zoom.factor}")
            self.label.setPos(area.topLeft() * size)
            if ended:
                self._commands.configure(zoom=zoom)
        elif ended and present.factor >= max(factors):
            self._commands.refused.emit(
                f"{wording.TIMES}{present.factor} is the closest zoom at this size: each pixel is one mirror."
            )
