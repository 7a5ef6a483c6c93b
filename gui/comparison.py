"""The direct inverse, Tikhonov and the network side by side, on the same readings and the same levels."""

import pyqtgraph as pg
from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QWidget

from spcam.gui import wording
from spcam.gui.levels import Levels
from spcam.gui.widgets import Label, column, row
from spcam.imaging.frame import Frame

MISFIT_TIP = (
    "How far the image is from the readings, in units of their noise. Up to about 1 is within the noise; "
    "well above it, the image shows what was not measured. The direct inverse fits even the noise."
)


class Comparison(QWidget):
    def __init__(self, levels: Levels) -> None:
        super().__init__()
        self._levels = levels
        self.images: dict[str, pg.ImageItem] = {}
        self.captions: dict[str, Label] = {}
        layout = row()
        for method in ("direct", "tikhonov", "net"):
            self.images[method], self.captions[method] = pg.ImageItem(), Label(tip=MISFIT_TIP)
            self.captions[method].setAlignment(Qt.AlignmentFlag.AlignCenter)
            box = pg.ViewBox(
                lockAspect=True, invertY=True, enableMouse=False, enableMenu=False, defaultPadding=0
            )
            box.addItem(self.images[method])
            view = pg.GraphicsView()
            view.setCentralItem(box)
            layout.addLayout(column(view, self.captions[method]), 1)
        self.setLayout(layout)

    def draw(self, frame: Frame) -> None:
        for method, picture in frame.comparison.items():
            item = self.images[method]
            resized = item.image is None or item.image.shape != picture.image.shape
            self._levels.paint_into(item, picture.image)
            if resized:
                item.getViewBox().setRange(item.boundingRect())

    def show_frame(self, frame: Frame) -> None:
        for method, caption in self.captions.items():
            picture = frame.comparison.get(method)
            self.images[method].setVisible(picture is not None)
            verdict = f"misfit {picture.misfit:.2f}" if picture else "…"
            caption.setText(f"{wording.method(method)}: {verdict}")
