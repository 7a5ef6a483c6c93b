"""A recording in a few lines, for `spcam info`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from spcam import orders
from spcam.errors import InputError
from spcam.files.failures import reading
from spcam.files.frame_report import FrameReport, describe_saturation
from spcam.files.recording import Recording
from spcam.stream import Setup

_LISTED = 8
# Saturation shows only in the counts, so a long recording is sampled.
_MAX_SCANNED_FRAMES, _MAX_SCANNED_VALUES = 256, 2**28


def summary(recording: Recording) -> list[tuple[str, str]]:
    """Labels, each with its text."""
    setup, nm = recording.setup, recording.setup.wavelengths_nm
    ending = f"; the last ends at {recording.frame_times_s[-1]:.2f} s" if recording.frames else ""
    lines = [
        ("format", recording.format + ", of a simulated rig" * setup.simulated),
        ("note", recording.note),
        ("frames", f"{recording.frames} finished{ending}"),
        ("readings", str(recording.readings)),
        ("channels", str(setup.channels) + ("" if nm is None else f", from {nm.min():g} to {nm.max():g} nm")),
        ("calibration", _calibration(setup)),
    ]
    setups = recording.setups(range(recording.frames)) or {0: setup}
    changes = (f"from frame {at}: " * (len(setups) > 1) + _settings(setups[at]) for at in sorted(setups))
    lines += _some("settings", changes, len(setups))
    gaps = recording.gaps
    lines += _some("gap", (f"at {gap.time_s:.2f} s: {gap.reason}" for gap in gaps), len(gaps))
    try:
        with reading(recording.path):
            lines += _describe_faults(recording)
    except InputError as error:  # the rest of the summary is still valid
        lines.append(("damage", str(error)))
    lines += [(f"{key.replace('_', ' ')} ", value) for key, value in setup.description.items()]
    lines += [("remark", message) for message in recording.messages]
    return [(label, text) for label, text in lines if text]


def _describe_faults(recording: Recording) -> Iterator[tuple[str, str]]:
    report, rejections, frame = FrameReport(), Counter[str](), 0
    for verdict in recording.iter_verdicts():
        if not verdict.verified:
            rejections[verdict.reason] += 1
        elif frame < recording.frames:
            report.add_fault(frame, verdict.reason)
            frame += verdict.ends_frame
    for frame, warning in recording.frame_warnings.items():
        report.add_fault(frame, warning)
    scanned = _choose_scanned_frames(recording)
    for frame in scanned:
        raw = recording.raw(frame)
        saturated = raw.counts.max(axis=0) >= (raw.setup.saturation_counts or np.inf)
        report.add_fault(frame, describe_saturation(raw.setup, saturated))
    yield from (("warning", line) for line in report.format_lines())
    texts = (f"{count} block{'s' * (count > 1)}: {reason}" for reason, count in rejections.most_common())
    yield from _some("rejected", texts, len(rejections))
    if 0 < len(scanned) < recording.frames:
        yield "saturation", f"checked in one frame of every {scanned.step}; reconstruct checks all"


def _choose_scanned_frames(recording: Recording) -> range:
    frames = range(recording.frames)
    if not any(setup.saturation_counts for setup in recording.setups(frames).values()):
        return range(0)
    value_count = recording.readings * recording.setup.channels
    return frames[:: max(-(-len(frames) // _MAX_SCANNED_FRAMES), -(-value_count // _MAX_SCANNED_VALUES))]


def _some(label: str, texts: Iterable[str], count: int) -> list[tuple[str, str]]:
    more = [f"and {count - _LISTED} more"] if count > _LISTED else []
    return [(label, text) for text in (*islice(texts, _LISTED), *more)]


def _calibration(setup: Setup) -> str:
    if setup.noise is None:
        return "none, so images are in the readings' own unit"
    gain, dark, deviation = map(np.median, (setup.noise.gain, setup.noise.dark_mean, setup.noise.dark_std))
    return f"gain {gain:.3g}, dark level {dark:.4g}, dark noise {deviation:.3g} (medians)"


def _settings(setup: Setup) -> str:
    listed = len(setup.order)
    names = (
        name
        for name in orders.NAMES
        if np.array_equal(orders.named_order(name, setup.size)[:listed], setup.order)
    )
    parts = [f"{setup.size} x {setup.size}", f"{setup.patterns} pairs", f"{next(names, 'own')} order"]
    parts.append(f"{setup.mode} mode")
    if setup.exposure_ms:
        parts.append(f"exposure {setup.exposure_ms:g} ms")
    if setup.zoom.factor != 1:
        parts.append(f"zoom {setup.zoom.factor} at top {setup.zoom.top:.3g}, left {setup.zoom.left:.3g}")
    return ", ".join(parts)
