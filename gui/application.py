"""The Qt application around the window."""

import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs
from PyQt5.QtCore import QLoggingCategory, QSettings, Qt, QTimer
from PyQt5.QtWidgets import QApplication

from spcam.camera import Camera
from spcam.errors import SpcamError
from spcam.gui import theme
from spcam.gui.window import Window

_WATCH_MS = 50


def application() -> QApplication:
    app = QApplication.instance()
    if not isinstance(app, QApplication):
        on_screen = os.environ.get("QT_QPA_PLATFORM") != "offscreen"
        if not on_screen:  # that platform complains of each window feature that it lacks
            QLoggingCategory.setFilterRules("default.warning=false")
        QApplication.setAttribute(Qt.ApplicationAttribute.AA_EnableHighDpiScaling, on_screen)
        QApplication.setAttribute(Qt.ApplicationAttribute.AA_UseHighDpiPixmaps)
        QApplication.setHighDpiScaleFactorRoundingPolicy(Qt.HighDpiScaleFactorRoundingPolicy.PassThrough)
        # PyQt5 5.15.12 and .13 leave argc dangling. Given both names, X11 windows are made without it.
        os.environ.setdefault("RESOURCE_NAME", "spcam")
        QApplication.setApplicationName("spcam")
        app = QApplication(["spcam"])
    theme.apply(app)
    # Every call into Qt gives up the interpreter, and a busy thread would keep it for this long each time.
    sys.setswitchinterval(1e-4)
    return app


def settle() -> None:
    """Call it once the window is built, or each full collection would walk all that and stall the picture."""
    gc.freeze()


def run(camera: Camera, until: Callable[[], bool], screenshot: Path | None) -> None:
    app = application()
    memory = None  # nobody arranges a window that is off screen
    if app.platformName() != "offscreen":
        path = platformdirs.user_config_path("spcam", False) / "window.ini"
        memory = QSettings(str(path), QSettings.Format.IniFormat)
    window = Window(camera, memory)
    errors: list[BaseException] = []

    def watch() -> None:
        if until():
            window.close()

    def end_on(_kind: object, error: BaseException, _trace: object) -> None:
        errors.append(error)
        app.quit()

    def take_screenshot() -> None:
        if screenshot and not window.picture().save(str(screenshot), "PNG"):
            errors.append(SpcamError(f"Cannot write {screenshot}. Choose a folder that you can write to."))

    window.closing.connect(take_screenshot)
    timer = QTimer()
    timer.timeout.connect(watch)
    timer.start(_WATCH_MS)
    window.show()
    settle()
    hook, sys.excepthook = sys.excepthook, end_on  # PyQt aborts on an exception in a slot, Ctrl-C included
    try:
        app.exec()
    finally:
        sys.excepthook = hook
        timer.stop()
        window.close()
    if errors and not isinstance(errors[0], KeyboardInterrupt):
        raise errors[0]
