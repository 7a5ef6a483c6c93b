"""The operator's window."""

from collections.abc import Callable
from pathlib import Path

from spcam.camera import Camera
from spcam.gui.libraries import load_qt


def show(
    camera: Camera, *, until: Callable[[], bool] = lambda: False, screenshot: Path | None = None
) -> None:
    """Show a camera until the window is closed or `until` says so. `screenshot` saves its last state."""
    load_qt()
    from spcam.gui.application import run

    run(camera, until, screenshot)
