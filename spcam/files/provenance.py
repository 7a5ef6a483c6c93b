"""What an exported file says about its values."""

import json
from collections import defaultdict
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from spcam.arrays import Array
from spcam.imaging import spectral
from spcam.imaging.frame import Frame

_version = cache(partial(version, "spcam"))  # each look takes a millisecond


def values(frame: Frame) -> Array:
    return frame.image if frame.cube is None else frame.cube


class FrameSeries:
    """Collects the facts that can differ between the frames of one file."""

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = defaultdict(list)

    def add_frame(self, frame: Frame) -> None:
        for name, fact in _describe_frame(frame).items():
            self.columns[name].append(fact)

    def list_varying_facts(self) -> dict[str, list[Any]]:
        """Each has one value for each frame. None stands for no warning, saturation or known exposure."""
        return {
            name: column for name, column in self.columns.items() if column.count(column[0]) < len(column)
        }


def _describe_frame(frame: Frame) -> dict[str, Any]:
    setup = frame.setup
    facts = {
        "patterns": frame.patterns,
        "time_s": frame.time_s,
        "exposure_ms": setup.exposure_ms,
        "zoom": [setup.zoom.factor, setup.zoom.top, setup.zoom.left],
        "warning": frame.warning or None,
    }
    name = "saturated_channels" if setup.wavelengths_nm is None else "saturated_nm"
    return facts | {name: spectral.axis(setup)[frame.saturated].tolist() or None}


def provenance(frame: Frame, note: str) -> dict[str, Any]:
    """Text, numbers and lists of numbers."""
    setup, summed = frame.setup, spectral.axis(frame.setup)[frame.band]
    facts: dict[str, Any] = {
        "unit": frame.unit,
        "method": frame.method,
        "model": frame.model_id,
        "note": note,
        **_describe_frame(frame),
        "simulated": int(setup.simulated),
        "software": f"spcam {_version()}",
        "calibrated": int(setup.noise is not None),
    }
    if frame.cube is None and summed.size:
        facts["band_channels" if setup.wavelengths_nm is None else "band_nm"] = [
            summed.min().item(),
            summed.max().item(),
        ]
    if setup.noise is not None:
        facts |= {f"noise_{name}": part.tolist() for name, part in vars(setup.noise).items()}
    if setup.description:
        facts["acquisition"] = json.dumps(setup.description, ensure_ascii=False)
    return {name: fact for name, fact in facts.items() if fact is not None}
