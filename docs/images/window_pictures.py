"""Makes the pictures of docs/window.md from the simulated rig: python docs/images/window_pictures.py"""

import contextlib
import os
import tempfile
from pathlib import Path

from PIL import Image
from PyQt5.QtCore import QPointF
from PyQt5.QtTest import QTest

from spcam import Camera, Region
from spcam.gui.application import application
from spcam.gui.window import Window

HERE = Path(__file__).absolute().parent
REGIONS = [Region(12, 52), Region(52, 3, 8, 12), Region(30, 4, 13, 12, "ellipse")]


def save(window: Window, name: str, after_s: float) -> None:
    QTest.qWait(round(1000 * after_s))
    window.picture().save(str(HERE / name))
    with Image.open(HERE / name) as opened:
        picture = opened.convert("RGB")
    picture.save(HERE / name, optimize=True)


def main() -> None:
    with Camera.simulated(seed=0, mode="track", colour=True, regions=REGIONS) as camera:
        window = Window(camera)
        window.show()
        save(window, "window.png", 14)

        camera.configure(colour=False, regions=[], compare=True, band_nm=(600, 680))
        save(window, "window-compare.png", 4)

        camera.configure(compare=False, band_nm=None)
        window.acquisition.patterns.setValue(1024)
        window.image.use("zoom")
        window.image.canvas.zoom.drag(QPointF(0, 20), QPointF(22, 50), False, 64)
        save(window, "window-zoom.png", 2)

        window.escape.trigger()
        camera.configure(mode="frames")
        camera.record("harbour.zarr", "Harbour scene, lamp at full power", frames=12)
        camera.open_file("harbour.zarr")
        camera.configure(regions=REGIONS[:2])
        camera.play()
        save(window, "window-replay.png", 10)
        window.close()


if __name__ == "__main__":
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    app = application()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
