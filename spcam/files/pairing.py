"""How a file arranges the two halves of each pattern, and whether its readings confirm that."""

from pathlib import Path

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import limits
from spcam.files.options import PLAIN_SIZES, Pairing
from spcam.files.pair_signal import compute_running_median, estimate_noise_std
from spcam.files.plausibility import MIN_PAIRS, ImplausibleReadingsError

PROBED_READINGS = 2**15
_WINDOW_PAIRS = 32
_MIN_SHIFT_EVIDENCE = 30.0  # nats
_STRONGEST_PAIRS = 24
_SIGNED_VALUES = "its values are signed coefficients, not the readings of positive and negative halves."


def interleave_halves(
    path: Path, readings: Array, pairing: Pairing, frame_pairs: int | None, all_on: int | None
) -> Array:
    """Readings (rows, channels) as positive and negative halves in turn. `frame_pairs` None is one frame."""
    if pairing == "interleaved":
        return readings
    limits.check_loaded(path, 8 * readings.size)
    row_count, channels = readings.shape
    if pairing == "alternating":
        rows = np.arange(row_count)
        return np.asarray(readings[np.minimum(rows ^ (rows >> 1 & 1), row_count - 1)])
    rows_per_pair = 2 if pairing == "blocks" else 1
    frame_pairs = frame_pairs or row_count // rows_per_pair
    if row_count % (frame_rows := rows_per_pair * frame_pairs):
        raise InputError(
            f"{path} holds {row_count} values, and --pairing {pairing} needs whole frames of {frame_rows}. "
            "Check the order, or give --frame-patterns."
        )
    frames = readings.reshape(-1, rows_per_pair, frame_pairs, channels).astype(np.float32)
    if pairing == "differences":
        if all_on is None or all_on >= frame_pairs:
            total = np.nanmax(np.abs(frames), axis=2, keepdims=True)
        else:
            total = frames[:, :, all_on, None]
        frames = np.concatenate([total + frames, total - frames], axis=1) / 2
    return frames.swapaxes(1, 2).reshape(-1, channels)


def check_pairing(
    path: Path, totals: Array, pairing: Pairing, frame_pairs: int | None, all_on: int | None
) -> None:
    """Refuses interleaved `totals`, the readings summed over the channels, that are not complementary."""
    is_finite = np.isfinite(totals)
    if np.count_nonzero(is_finite) < 2 * MIN_PAIRS:
        return
    values = np.where(is_finite, totals, np.median(totals[is_finite])).astype(float)
    if pairing == "differences":
        differences = values[::2] - values[1::2]
        if min(np.mean(differences < 0), np.mean(differences > 0)) == 0 and _are_anticorrelated(
            differences[:-1:2], differences[1::2]
        ):
            cause = "its values are complementary readings, not differences."
            raise ImplausibleReadingsError(path, cause, {"pairing": "interleaved"})
        return
    if (row := _find_shift(values)) is not None:
        raise ImplausibleReadingsError(
            path,
            f"from about reading {row} on, each reading complements its other neighbour, so a reading is "
            "missing or repeated there. Write NaN for a missing reading.",
        )
    pairs = values[: len(values) // 2 * 2].reshape(-1, 2)
    is_mispaired = _do_sums_follow_differences(pairs[:4096])
    if pairing == "interleaved" and _are_coefficients(pairs, is_mispaired):
        raise ImplausibleReadingsError(path, _SIGNED_VALUES, {"pairing": "differences"})
    half = min(max(frame_pairs or len(pairs), 2), len(pairs))
    if pairing == "blocks":  # undo it, to test the file's own neighbours
        stored = pairs[:half].T.ravel()
        if _are_anticorrelated(stored[::2], stored[1::2]) and not _are_anticorrelated(*pairs.T):
            cause = "its positive and negative halves come in turn."
            raise ImplausibleReadingsError(path, cause, {"pairing": "interleaved"})
    elif _are_anticorrelated(values[:half], values[half : 2 * half]) and not _are_anticorrelated(*pairs.T):
        cause = "it lists all the positive halves of a frame, and then all the negative ones."
        raise ImplausibleReadingsError(path, cause, {"pairing": "blocks"})
    if step_count := _find_phase_step_count(values):
        raise ImplausibleReadingsError(
            path,
            f"its readings add up to a constant in groups of {step_count}, not in pairs, as with "
            f"{step_count}-step Fourier patterns. spcam reconstructs split Hadamard patterns.",
        )
    if is_mispaired or _lacks_all_off_reading(pairs, all_on):
        raise ImplausibleReadingsError(
            path,
            "its readings are not complementary pairs: their sums vary as much as their differences, as "
            "with Fourier or single-sided patterns. spcam reconstructs split Hadamard patterns.",
        )


def is_square_basis(table: Array) -> bool:
    """Whether the table has the shape of a whole basis, with a row for each u and a column for each v."""
    return table.shape in [(size, size) for size in PLAIN_SIZES]


def check_square_table(path: Path, table: Array) -> None:
    """Refuses coefficients laid out by position, which would pass for a few readings of many channels."""
    if not is_square_basis(table) or not np.isfinite(table).all() or np.abs(table).argmax():
        return
    if _are_coefficients(table.reshape(-1, 2).astype(float), is_mispaired=False):
        raise ImplausibleReadingsError(path, _SIGNED_VALUES, {"pairing": "differences", "order": "natural"})


def _are_anticorrelated(first: Array, second: Array) -> bool:
    return bool(_correlate_steps(first, second) < -max(0.5, 6 / np.sqrt(len(first))))


def _correlate_steps(first: Array, second: Array) -> float:
    """Steps remove the drift, and clipping keeps a few large values from deciding."""
    steps = np.diff([first, second])
    limit = np.quantile(np.abs(steps), 0.97)
    one, other = steps.clip(-limit, limit)
    return float(one @ other / (np.sqrt((one @ one) * (other @ other)) or 1))


def _find_shift(values: Array) -> int | None:
    """The first row of a run in which readings correlate across pairs more than within pairs, if any."""
    window_count = (len(values) - 1) // (2 * _WINDOW_PAIRS)
    if not window_count:
        return None
    residuals = values - np.convolve(np.pad(values, 4, "reflect"), np.r_[1, [2] * 7, 1] / 16, "valid")
    evidence = []
    for start in (0, 1):
        windows = residuals[start:][: 2 * _WINDOW_PAIRS * window_count].reshape(window_count, -1, 2)
        windows = windows - np.median(windows, axis=1, keepdims=True)
        limit = 2 * np.median(np.abs(windows), axis=(1, 2), keepdims=True) + 1e-6 * np.abs(values).max()
        windows = windows.clip(-limit, limit)
        variances = (windows**2).sum(axis=1) + limit[:, 0] ** 2 + 1e-150
        squared_correlation = windows.prod(axis=2).sum(axis=1) ** 2 / variances.prod(axis=1)
        evidence.append(-_WINDOW_PAIRS / 2 * np.log1p(-0.8 * squared_correlation))
    cumulative = np.r_[0, np.cumsum(evidence[1] - 2 * evidence[0] - 1)]
    rises = cumulative - np.minimum.accumulate(cumulative)
    if rises.max() < _MIN_SHIFT_EVIDENCE:
        return None
    return 2 * _WINDOW_PAIRS * int(cumulative[: rises.argmax()].argmin())


def _do_sums_follow_differences(pairs: Array) -> bool:
    """Dropouts, spikes and a nonlinear detector move the sums one way only; unrelated readings, both ways."""
    sums, contrasts = pairs.sum(axis=1), np.abs(pairs[:, 0] - pairs[:, 1])
    strongest = np.argsort(-contrasts)[:_STRONGEST_PAIRS]
    deviations = (sums - compute_running_median(sums, 15))[strongest]
    limits = (
        np.maximum(0.3 * contrasts[strongest], 1.6 * estimate_noise_std(sums)) + 1e-5 * np.abs(sums).max()
    )
    above, below = np.mean(deviations > limits), np.mean(deviations < -limits)
    return bool(min(above, below) >= 0.125 and above + below >= 0.5)


def _find_phase_step_count(values: Array) -> int | None:
    """3 or 4, if sums of so many consecutive readings scatter less than sums of two do."""
    first = values[: min(len(values), 768) // 12 * 12]  # usually the strongest
    scatter = {
        size: np.quantile(np.abs(np.diff(first.reshape(-1, size).sum(axis=1))), 0.75) for size in (2, 3, 4)
    }
    difference_scatter = np.quantile(np.abs(np.diff(first[::2] - first[1::2])), 0.75)
    if not difference_scatter / 2 < scatter[2] < 2 * difference_scatter:  # the readings are related in pairs
        return None
    best = min((3, 4), key=scatter.__getitem__)
    max_ratio = min(0.6, np.exp(-9 / np.sqrt(len(first))))  # a short file needs a clearer difference
    return best if scatter[best] + 1e-5 * np.abs(first).max() < max_ratio * scatter[2] else None


def _lacks_all_off_reading(pairs: Array, all_on: int | None) -> bool:
    """Whether the all-on reading's partner is an ordinary one, and the other partners are unrelated too."""
    contrasts = np.abs(pairs[:, 0] - pairs[:, 1])
    if all_on is None or contrasts.argmax() != all_on or contrasts.max() <= 6 * np.median(contrasts):
        return False
    middle = np.median(pairs[max(all_on - 8, 0) : all_on + 9])
    is_ordinary = middle - pairs[all_on].min() < 0.2 * contrasts.max()
    return bool(is_ordinary and abs(_correlate_steps(*pairs.T)) < 0.3)


def _are_coefficients(pairs: Array, is_mispaired: bool) -> bool:
    """They are centred on zero. So is an AC-coupled detector, but its all-on and all-off readings cancel."""
    strongest = pairs[np.abs(pairs).max(axis=1).argmax()]
    has_lone_peak = abs(strongest.sum()) > max(np.abs(strongest).max() / 2, 12 * np.median(np.abs(pairs)))
    is_centred = min(np.mean(pairs < 0), np.mean(pairs > 0)) > np.mean(pairs != 0) / 4
    return bool(is_centred and (is_mispaired or has_lone_peak))
