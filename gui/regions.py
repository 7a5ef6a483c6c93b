"""The clicked pixel and the regions drawn on the image, kept in step with the camera's view."""

import math
from typing import Any, Literal

import pyqtgraph as pg
from PyQt5.QtCore import QPointF, QRectF, Qt

from spcam.gui import theme
from spcam.gui.commands import Commands
from spcam.imaging.view import MAX_REGIONS, Region


def colour_of(position: int) -> str:
    return theme.REGIONS[position % len(theme.REGIONS)]


def _is_pixel(region: Region) -> bool:
    return region.height == region.width == 1


def name_of(region: Region, position: int) -> str:
    return f"{'Pixel' if _is_pixel(region) else region.shape.capitalize()} {position + 1}"


class Regions:
    """The camera's view holds the regions; the outlines here only show and edit them."""

    def __init__(self, box: pg.ViewBox, commands: Commands) -> None:
        self._box, self._commands = box, commands
        self._shape = (0, 0)
        self._shown: tuple[Region, ...] = ()
        self._drawing: int | None = None
        self._movable = True
        self.outlines: list[pg.ROI] = []

    @property
    def _regions(self) -> tuple[Region, ...]:
        return self._commands.status.view.regions

    def fit(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        for outline, region in zip(self.outlines, self._shown, strict=True):
            outline.maxBounds = QRectF(0, 0, shape[1], shape[0])
            self._update_appearance(outline, region)

    def set_movable(self, movable: bool) -> None:
        self._movable = movable
        for outline, region in zip(self.outlines, self._shown, strict=True):
            outline.translatable = movable and not _is_pixel(region)

    def pick(self, point: QPointF) -> None:
        """Move the one marked pixel here."""
        row, column = math.floor(point.y()), math.floor(point.x())
        if 0 <= row < self._shape[0] and 0 <= column < self._shape[1]:
            regions = self._regions
            place = next((at for at, region in enumerate(regions) if _is_pixel(region)), len(regions))
            self._put(place, Region(row, column))

    def draw(self, start: QPointF, end: QPointF, ended: bool, shape: Literal["box", "ellipse"]) -> None:
        rows, columns = self._shape
        area = QRectF(start, end).normalized().intersected(QRectF(0, 0, columns, rows)).toAlignedRect()
        if area.width() * area.height() > 1:
            if self._drawing is None:
                self._drawing = len(self._regions)
            self._put(self._drawing, Region(area.top(), area.left(), area.height(), area.width(), shape))
        if ended:
            self.end_drawing()

    def end_drawing(self) -> None:
        self._drawing = None

    def remove_at(self, point: QPointF) -> None:
        """Remove the topmost region under the point, or a marked pixel beside it."""
        regions = list(self._regions)
        for region in reversed(regions):
            area = QRectF(region.left, region.top, region.width, region.height)
            if area.adjusted(-1, -1, 1, 1).contains(point):
                regions.remove(region)
                self._send(regions)
                return

    def clear(self) -> None:
        self._send([])

    def _put(self, place: int, region: Region) -> None:
        if place >= MAX_REGIONS:
            self._commands.refused.emit(f"There can be {MAX_REGIONS} regions. Right-click one to remove it.")
        else:
            self._send([*self._regions[:place], region, *self._regions[place + 1 :]])

    def _send(self, regions: list[Region]) -> None:
        if tuple(regions) != self._regions:
            self._commands.configure(regions=tuple(regions))
            self.show(tuple(regions))

    def show(self, regions: tuple[Region, ...]) -> None:
        if regions == self._shown or any(outline.isMoving for outline in self.outlines):
            return
        names = [[name_of(region, at) for at, region in enumerate(each)] for each in (regions, self._shown)]
        while (
            len(self.outlines) > len(names[0])
            or names[0][: len(self.outlines)] != names[1][: len(self.outlines)]
        ):
            self._box.removeItem(self.outlines.pop())
        self.outlines += [self._outline(regions[at], at) for at in range(len(self.outlines), len(regions))]
        for outline, region in zip(self.outlines, regions, strict=True):
            outline.blockSignals(True)
            outline.setPos((region.left, region.top))
            outline.setSize((region.width, region.height))
            outline.blockSignals(False)
            self._update_appearance(outline, region)
        self._shown = regions
        self.set_movable(self._movable)

    def _outline(self, region: Region, position: int) -> pg.ROI:
        colour = colour_of(position)
        options: dict[str, Any] = {
            "pen": pg.mkPen(colour, width=2),
            "hoverPen": pg.mkPen(theme.TEXT, width=2),
            "handlePen": pg.mkPen(colour),
            "maxBounds": QRectF(0, 0, self._shape[1], self._shape[0]),
            "translateSnap": True,
            "scaleSnap": True,
            "rotatable": False,
        }
        outline = (pg.EllipseROI if region.shape == "ellipse" else pg.ROI)((0, 0), (1, 1), **options)
        self._box.addItem(outline, ignoreBounds=True)
        for handle in outline.getHandles():
            outline.removeHandle(handle)
        if _is_pixel(region):  # a ring that shows on black and on white, however small the pixel
            pens = [pg.mkPen(theme.CANVAS, width=4), pg.mkPen(colour, width=2)]
            pg.ScatterPlotItem([0.5, 0.5], [0.5, 0.5], pen=pens, brush=None, size=22).setParentItem(outline)
        else:
            outline.addScaleHandle((1, 1), (0, 0)).setCursor(Qt.CursorShape.SizeFDiagCursor)
        outline.label = pg.TextItem(name_of(region, position), colour, fill=f"{theme.CANVAS}b0")
        outline.label.setParentItem(outline)
        outline.sigRegionChanged.connect(lambda: self._moved(outline))
        return outline

    def _update_appearance(self, outline: pg.ROI, region: Region) -> None:
        """A region that a zoom has left outside the image is hidden until it is inside again."""
        outline.setVisible(bool(region.weights(*self._shape).any()))
        outline.label.setAnchor(self._label_anchor(region))

    def _label_anchor(self, region: Region) -> tuple[float, float]:
        """Above the region and to the right of its corner, unless the image ends there."""
        rows, columns = self._shape
        gap = 0.3 * _is_pixel(region)
        return (
            1 + gap if region.left > 0.85 * columns else -gap,
            0 if region.top < 0.06 * rows else 1 + gap / 3,
        )

    def _moved(self, outline: pg.ROI) -> None:
        place = self.outlines.index(outline)
        (left, top), (width, height) = (map(round, pair) for pair in (outline.pos(), outline.size()))
        self._put(place, Region(top, left, max(height, 2), max(width, 2), self._shown[place].shape))
