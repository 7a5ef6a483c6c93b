"""Reconstructors, built once and kept while they are in use. The only way from imaging to torch."""

from collections import deque
from functools import lru_cache
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from spcam.arrays import Array
from spcam.noise import Noise

if TYPE_CHECKING:
    from spcam.reconstruction.reconstructor import Reconstructor
    from spcam.tracking.display import Display

_KEPT = 8  # of those built last, whether in use or not
_MANY_PATTERNS = 2048  # one for more takes up to 270 MB, and is kept only while in use


class Engines:
    """One thread may fetch what another will solve with, so that building never holds up solving."""

    def __init__(self, device: str = "auto", threads: int | None = None) -> None:
        self.device = device
        self.threads = threads
        self._alive: WeakValueDictionary[object, Reconstructor] = WeakValueDictionary()
        self._kept: deque[Reconstructor] = deque(maxlen=_KEPT)
        self.display = lru_cache(self._build_display)

    def reconstructor(
        self, order: Array, size: int, method: str, model: str | None, calibrated: bool = False
    ) -> Reconstructor:
        key = np.asarray(order, np.int64).tobytes(), size, method, model, calibrated
        if (found := self._alive.get(key)) is None:
            found = self._alive[key] = self._build(order, size, method, model, calibrated)
            if len(order) <= _MANY_PATTERNS:
                self._kept.append(found)
        return found

    def _build(
        self, order: Array, size: int, method: str, model: str | None, calibrated: bool
    ) -> Reconstructor:
        from spcam.reconstruction.reconstructor import Reconstructor

        noise = Noise() if calibrated else None  # selects the graph; callers apply `with_noise`
        return Reconstructor(order, size, method, model, noise, self.device, self.threads)

    def _build_display(self, size: int) -> Display:
        from spcam.tracking.display import Display

        return Display(size, self.device, self.threads)
