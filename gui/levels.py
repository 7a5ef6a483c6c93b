"""The histogram, the colour map and the levels: how values become brightness."""

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import pyqtSignal

from spcam.arrays import Array
from spcam.gui import theme, wording
from spcam.gui.plots import style_axis
from spcam.gui.widgets import Choice, action, set_tip
from spcam.imaging.frame import Frame
from spcam.imaging.spectral import encode_srgb

_COLOUR_MAPS = ("grey", "viridis", "inferno", "magma", "turbo")
_BINS = 64
_STEADY = 0.08  # automatic levels ignore changes under this share, so that the picture does not flicker


def _values(frame: Frame) -> Array:
    """The finite values, flattened. Reflectance is NaN where the white reference is too dark."""
    values = frame.image if frame.colour is None else frame.colour
    finite: Array = values[np.isfinite(values)]
    return finite if finite.size else np.zeros(1)


class Levels(pg.HistogramLUTWidget):
    """It is given frames instead of an ImageItem, which would have it count every refresh."""

    changed = pyqtSignal()  # by the user

    def __init__(self) -> None:
        super().__init__()
        self.low, self.high = 0.0, 1.0
        self._unit, self._coloured, self._moving = "", False, False
        self.colour_map = Choice(
            {name: name.capitalize() for name in _COLOUR_MAPS}, "The colour map.", self.use_colour_map
        )
        self.auto = action(
            "Auto levels",
            "Black at zero, and white at the brightest pixels. Drag the histogram's lines to set your own.",
            self.changed.emit,
            "L",
            checkable=True,
        )
        self.auto.setChecked(True)
        set_tip(self, "How many pixels have each value. Drag the two lines to set the levels.")
        self.setFixedWidth(124)
        item = self.item
        item.layout.setContentsMargins(0, 10, 6, 10)
        style_axis(item.axis)
        item.vb.setMinimumWidth(38)
        item.vb.setMouseEnabled(False, False)
        item.vb.setMenuEnabled(False)
        item.gradient.setEnabled(False)
        item.fillHistogram(True, color=theme.DISABLED)
        item.plot.setPen(None)
        item.region.setBrush(f"{theme.ACCENT}22")
        item.region.setHoverBrush(f"{theme.ACCENT}44")
        for line in item.region.lines:
            line.setPen(theme.ACCENT, width=2)
            line.setHoverPen(theme.grip())
            line.clearMarkers()
        item.region.sigRegionChanged.connect(self._dragged)
        self.use_colour_map("grey")

    def use_colour_map(self, name: str) -> None:
        self.colour_map.show_value(name if name in _COLOUR_MAPS else "grey")
        name = "grey" if self._coloured else self.colour_map.currentData()
        colours = pg.ColorMap([0, 1], ["#000", "#fff"]) if name == "grey" else pg.colormap.get(name)
        self.table = colours.getLookupTable(nPts=256, alpha=False)
        stops = np.linspace(0, 1, 9)
        self.item.gradient.setColorMap(pg.ColorMap(stops, colours.map(stops)))
        self.item.gradient.showTicks(False)
        self.changed.emit()

    def follow(self, frame: Frame) -> None:
        """Set the levels for this frame, unless the user has set them."""
        if frame.unit != self._unit:
            self._unit = frame.unit
            self.auto.setChecked(True)
            self.item.axis.setLabel(wording.per_pixel(frame.unit))
        if self._coloured != (frame.colour is not None):
            self._coloured = not self._coloured
            self.auto.setChecked(True)
            self.colour_map.setEnabled(not self._coloured)
            self.use_colour_map(self.colour_map.currentData())
        if self.auto.isChecked():
            values = _values(frame)
            rank = len(values) - 1 - len(values) // 500
            # A lone spot must not be clipped, though it is among the few brightest pixels.
            high = max(float(np.partition(values, rank)[rank]), float(values.max()) / 2)
            if self.low or not (1 - _STEADY) * self.high <= high <= self.high:
                self.low, self.high = 0.0, (1 + _STEADY / 2) * high if high > 0 else 1.0

    def paint_into(self, item: pg.ImageItem, values: Array) -> None:
        if values.ndim == 2:
            item.setImage(values, levels=(self.low, self.high), lut=self.table, autoLevels=False)
        else:
            shown = encode_srgb(np.nan_to_num(values - self.low) / (self.high - self.low))
            item.setImage(shown, levels=None, lut=None, autoLevels=False)

    def show_frame(self, frame: Frame) -> None:
        region = self.item.region
        if region.moving or any(line.moving for line in region.lines):
            return
        span = (
            min(self.low, 0.0),
            1.2 * max(self.high, 0.0 if self.auto.isChecked() else float(_values(frame).max())),
        )
        if not span[1] > span[0]:
            return
        counts, edges = np.histogram(_values(frame), _BINS, span)
        self.item.plot.setData((edges[1:] + edges[:-1]) / 2, np.sqrt(counts))
        self.item.setHistogramRange(*span, padding=0.02)
        self._moving = True
        region.setRegion((self.low, self.high))
        self._moving = False

    def _dragged(self) -> None:
        low, high = self.item.region.getRegion()
        if not self._moving and high > low:
            self.low, self.high = low, high
            self.auto.setChecked(False)
            self.changed.emit()
