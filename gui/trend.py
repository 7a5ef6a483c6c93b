"""The intensity of each region over time."""

from collections import deque

import numpy as np
import pyqtgraph as pg

from spcam.gui import theme, wording
from spcam.gui.plots import Plot
from spcam.gui.regions import colour_of
from spcam.gui.widgets import set_tip
from spcam.imaging.frame import Frame, compute_finite_mean
from spcam.imaging.view import Region
from spcam.pipeline.status import Status

_SPAN_S = 60.0
_SHORTEST_SPAN_S = 10.0
_STEP_S = 0.05
_FEWEST_POINTS = 100  # kept however old, for a rig whose frames are slow


class Trend(Plot):
    """With no region, it follows the whole image."""

    most_dots = 1

    def __init__(self) -> None:
        super().__init__()
        set_tip(
            self, "The image's mean over each region, or over all of it, against the time of acquisition."
        )
        self._series: dict[Region | None, deque[tuple[float, float]]] = {}
        self._meaning: object = None
        self._source = ""
        self._legend = pg.TextItem("whole image", theme.MUTED)
        self._legend.setParentItem(self.getViewBox())
        self._legend.setPos(4, -6)
        self.explain("No image yet.")

    def show_status(self, status: Status) -> None:
        self._source = status.playback.path if status.playback else ""

    def take(self, frame: Frame) -> None:
        meaning = (self._source, frame.unit, frame.view.band_nm, frame.setup.zoom, frame.image.shape)
        if meaning != self._meaning:
            self._meaning, self._series = meaning, {}
        means: dict[Region | None, float] = {None: compute_finite_mean(frame.image)}
        if frame.region_means is not None:
            means = dict(zip(frame.view.regions, frame.region_means.tolist(), strict=True))
        self._series = {region: self._series.get(region, deque()) for region in means}
        for region, points in self._series.items():
            while points and points[-1][0] >= frame.time_s:  # a replay has gone back
                points.pop()
            if len(points) > 1 and points[-1][0] - points[-2][0] < _STEP_S:
                points.pop()
            points.append((frame.time_s, means[region]))
            while len(points) > _FEWEST_POINTS and points[0][0] < frame.time_s - _SPAN_S:
                points.popleft()

    def show_frame(self, frame: Frame) -> None:
        self.explain("")
        self._legend.setVisible(None in self._series)
        self.name_axes("time (s)", wording.per_pixel(frame.unit))
        series = {region: np.array(points).T for region, points in self._series.items()}
        colours = {region: colour_of(at) for at, region in enumerate(frame.view.regions)}
        self.show_curves(
            [
                (points[0], points[1], colours[region] if region else theme.TEXT)
                for region, points in series.items()
            ]
        )
        self.reach(max(float(np.nanmax(points[1], initial=0)) for points in series.values()))
        first_s = min(points[0, 0] for points in series.values())
        # Moving the axis in steps keeps it readable, and spares drawing it anew.
        last_s = max(frame.time_s, first_s + _SHORTEST_SPAN_S)
        self.setXRange(5 * np.floor(first_s / 5), 5 * np.ceil(last_s / 5), padding=0)
