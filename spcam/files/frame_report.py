"""Groups the faults of many frames into a few lines."""

import re
from collections.abc import Iterable

import numpy as np

from spcam.arrays import Array
from spcam.imaging import spectral
from spcam.stream import Setup

_MAX_LISTED_RANGES = 8


class FrameReport:
    def __init__(self) -> None:
        self._faults: dict[str, tuple[str, set[int]]] = {}

    def add_fault(self, frame: int, text: str) -> None:
        """Texts that differ only in their numbers are one fault, shown with the first frame's numbers."""
        if text:
            key = re.sub(r"\(.*?\)|\d+", "", text)
            self._faults.setdefault(key, (text, set()))[1].add(frame)

    def format_lines(self) -> list[str]:
        return [f"{format_frames(frames)}: {text}" for text, frames in self._faults.values()]


def format_frames(frames: Iterable[int]) -> str:
    numbers = np.unique(list(frames))
    return f"Frame{'s' * (len(numbers) > 1)} {_format_runs(numbers, numbers)}"


def describe_saturation(setup: Setup, saturated: Array) -> str:
    """Empty if no channel is saturated."""
    if not len(channels := np.flatnonzero(saturated)):
        return ""
    runs = _format_runs(channels, spectral.axis(setup)[channels].round(1))
    location = f"channels {runs}" if setup.wavelengths_nm is None else f"{runs} nm"
    return f"Saturated channels: {len(channels)} of {len(saturated)} ({location})."


def _format_runs(positions: Array, labels: Array) -> str:
    """The `labels` at both ends of each run of consecutive `positions`."""
    runs = np.split(labels, np.flatnonzero(np.diff(positions) > 1) + 1)
    texts = [f"{run[0]:.10g}" + f" to {run[-1]:.10g}" * (len(run) > 1) for run in runs[:_MAX_LISTED_RANGES]]
    omitted = sum(map(len, runs[_MAX_LISTED_RANGES:]))
    return ", ".join(texts) + f" and {omitted} more" * (omitted > 0)
