"""Every frame carries its Setup, which outweighs the image. On a connection it need travel only once."""

import numpy as np
from msgspec.structs import replace

from spcam.imaging.frame import Frame
from spcam.stream import Setup

_AS_BEFORE = Setup(size=0, order=np.arange(0), patterns=0, channels=0)


class Thinning:
    """Each end of a connection has one, and sees the same frames in the same order."""

    def __init__(self) -> None:
        self._setup = _AS_BEFORE

    def thin(self, frame: Frame) -> Frame:
        if frame.setup is self._setup:
            return replace(frame, setup=_AS_BEFORE)
        self._setup = frame.setup
        return frame

    def restore(self, frame: Frame) -> Frame:
        if not frame.setup.size:
            return replace(frame, setup=self._setup)
        self._setup = frame.setup
        return frame
