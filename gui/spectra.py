"""The raw spectrum with the band, and the spectra of the regions."""

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QPointF, Qt
from PyQt5.QtWidgets import QWidget

from spcam.arrays import Array
from spcam.gui import theme, wording
from spcam.gui.commands import Commands
from spcam.gui.drag_box import DragBox
from spcam.gui.plots import Plot
from spcam.gui.regions import colour_of
from spcam.gui.widgets import ShortLabel, action, button, column, row, set_tip
from spcam.imaging import spectral
from spcam.imaging.frame import REFLECTANCE, Frame
from spcam.pipeline.status import Status
from spcam.stream import Setup

_ONE_CHANNEL = "These readings have one channel, so there is no spectrum."


class _SpectrumPlot(Plot):
    """The wheel zooms in on wavelengths, as far out as the detector's range."""

    def __init__(self, box: pg.ViewBox | None = None) -> None:
        super().__init__(box)
        self.span = (0.0, 1.0)
        self.setMouseEnabled(x=True, y=False)

    def lay_out(self, setup: Setup, unit: str) -> Array:
        """Returns the position of each channel."""
        positions = spectral.axis(setup)
        self.name_axes("channel" if setup.wavelengths_nm is None else "wavelength (nm)", unit)
        if (span := (float(positions.min()), float(positions.max()))) != self.span:
            self.span = span
            self.setLimits(xMin=span[0], xMax=span[1])
            self.setXRange(*span, padding=0)
        return positions


class RawSpectrum(QWidget):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self._commands = commands
        self._counts: Array | None = None
        box = DragBox()
        self.plot = _SpectrumPlot(box)
        set_tip(self.plot, "The all-on reading, in counts. Drag to choose a band; the wheel zooms in.")
        self.saturation = pg.InfiniteLine(
            angle=0,
            pen=pg.mkPen(theme.FAULT, style=Qt.PenStyle.DashLine),
            label="saturation",
            labelOpts={"position": 0.01, "color": theme.FAULT, "anchors": [(0, 0.85), (0, 0.85)]},
        )
        self.clipped = pg.PlotCurveItem(pen=pg.mkPen(theme.FAULT, width=4), connect="finite")
        self.band = pg.LinearRegionItem(
            brush=f"{theme.ACCENT}30", hoverBrush=f"{theme.ACCENT}50", pen=theme.ACCENT, hoverPen=theme.grip()
        )
        self.clipped.setZValue(1)
        for item in (self.band, self.saturation, self.clipped):
            self.plot.addItem(item)
        self.caption = ShortLabel(role="muted")
        self.whole = action("Whole spectrum", "Sum all lit wavelengths again.", self._use_whole, "W")
        self.setLayout(column(self.plot, row(self.caption, None, button(self.whole, "flat"))))
        box.dragged.connect(self._dragged)
        self.band.sigRegionChanged.connect(lambda: self._choose(*self.band.getRegion()))

    def show_status(self, status: Status) -> None:
        setup, band = self._commands.camera.setup, status.view.band_nm
        self.whole.setEnabled(band is not None)
        self.band.setVisible(band is not None)
        if band and not (self.band.moving or any(line.moving for line in self.band.lines)):
            self.band.blockSignals(True)
            self.band.setRegion(band)
            self.band.blockSignals(False)
        if not setup or setup.channels == 1:
            self.caption.setText("")
        elif not band:
            self.caption.setText("Drag across it to choose a band.")
        elif setup.wavelengths_nm is None:
            self.caption.setText(f"Band: channels {band[0]:.0f} to {band[1]:.0f}")
        else:
            self.caption.setText(f"Band: {band[0]:.1f} to {band[1]:.1f} nm")

    def refresh(self) -> None:
        setup, counts = self._commands.camera.setup, self._commands.camera.raw_spectrum
        if setup and setup.channels == 1:
            self.plot.explain(_ONE_CHANNEL)
        elif not setup or counts is None or len(counts) != setup.channels:
            self.plot.explain("No reading yet.")
        elif counts is not self._counts:
            self._counts, ceiling = counts, setup.saturation_counts
            self.plot.explain("")
            positions = self.plot.lay_out(setup, "counts")
            self.plot.show_curves([(positions, counts, theme.TEXT)])
            self.plot.reach(ceiling if ceiling else float(counts.max()))
            self.saturation.setVisible(bool(ceiling))
            self.saturation.setValue(ceiling or 0)
            self.clipped.setVisible(bool(ceiling and counts.max() >= ceiling))
            if self.clipped.isVisible():
                self.clipped.setData(positions, np.where(counts >= ceiling, counts, np.nan))

    def _dragged(self, start: QPointF, end: QPointF, _ended: bool) -> None:
        self._choose(*sorted((start.x(), end.x())))

    def _choose(self, low: float, high: float) -> None:
        low, high = (round(float(np.clip(edge, *self.plot.span)), 1) for edge in (low, high))
        if low < high:
            self._commands.configure(band_nm=(low, high), colour=False)

    def _use_whole(self) -> None:
        self.plot.setXRange(*self.plot.span, padding=0)
        self._commands.configure(band_nm=None)


class RegionSpectra(_SpectrumPlot):
    def __init__(self) -> None:
        super().__init__()
        set_tip(
            self,
            "The mean spectrum of each region, per pixel and channel. Saturated wavelengths are left out.",
        )
        self.explain("Click a pixel of the image, or draw a region on it, to see its spectrum.")
        self._invitation = self.hint.text()

    def show_frame(self, frame: Frame) -> None:
        if frame.setup.channels == 1 or frame.region_spectra is None:
            self.explain(_ONE_CHANNEL if frame.setup.channels == 1 else self._invitation)
            return
        self.explain("")
        positions = self.lay_out(frame.setup, wording.per_pixel(frame.unit))
        usable = ~frame.saturated & spectral.band(frame.setup, None)
        spectra = np.where(usable, frame.region_spectra, np.nan)
        self.show_curves([(positions, spectrum, colour_of(at)) for at, spectrum in enumerate(spectra)])
        highest = float(spectra.max(initial=0, where=np.isfinite(spectra)))
        # Where the white is dim, a ratio is mostly noise.
        self.reach(min(highest, 1.2) if frame.unit == REFLECTANCE else highest)
