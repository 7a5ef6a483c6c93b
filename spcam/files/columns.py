"""Finds the light among the columns of a table that has a row for each reading or each pair."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files.text import POLARITY_WORDS

MAX_NARROW_COLUMNS = 16
_MIN_ROWS = 16
_LABEL = re.compile(
    r"k|(no|nr|id|idx|index|time\w*|date\w*|pattern\w*|order|pair|half|sign|frame|row|unnamed)(\W.*|_.*)?"
)
_AUXILIARY_WORD = re.compile(
    r"id|idx|index|row|number|time|timestamp|elapsed|duration|exposure|capture|samples|polarity|std|stdev"
    r"|stddev|sd|sem|sigma|var|variance|err|error|min|max|temp|temperature?|humidity|pressure"
)
_POLARITY_NAMES = {"polarity", "sign", "half"}


def split_words(name: str) -> list[str]:
    """The words of a name in any case convention. A sign that ends it, as in "I+ (V)", is a word."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[-+](?=\s*(?:$|[(\[]))", name)
    return [word.lower() for word in words]


def is_auxiliary(name: str) -> bool:
    """Whether the name is that of a counter, a time, a statistic or another sensor."""
    return bool(_LABEL.fullmatch(name.lower())) or any(map(_AUXILIARY_WORD.fullmatch, split_words(name)))


def find_halves(names: Sequence[str]) -> tuple[list[int], list[int]] | None:
    """The positions of the names of positive halves and of negative halves, if they match in number."""
    signs = [{POLARITY_WORDS.get(word) for word in split_words(name)} - {None} for name in names]
    positive, negative = ([at for at, found in enumerate(signs) if found == {sign}] for sign in (1, -1))
    return (positive, negative) if len(positive) == len(negative) > 0 else None


def select_light_columns(
    path: Path, values: Array, names: list[str], requested: Sequence[str] | None, messages: list[str]
) -> tuple[Array, list[str]]:
    """The columns that hold light, with the halves in turn, and their names. `names` may be empty."""
    row_count, column_count = values.shape
    kept = list(range(column_count))
    if row_count >= _MIN_ROWS and column_count > 1:
        for column in kept[:MAX_NARROW_COLUMNS]:
            is_named = bool(names and _POLARITY_NAMES.intersection(split_words(names[column])))
            if (rows := _order_by_polarity(path, values[:, column], is_named)) is not None:
                if np.any(np.diff(rows) < 0):
                    values = values[rows]
                    messages.append("The halves of each pair are arranged by the polarity column.")
                kept.remove(column)
                break
    if requested:
        kept = [_find_column(path, name, names, column_count) for name in requested]
    elif names:
        kept = _drop_auxiliary_columns(kept, names, messages)
    if row_count >= _MIN_ROWS and len(kept) <= MAX_NARROW_COLUMNS:
        if halves := find_halves([names[column] for column in kept] if names else []):
            positive, negative = ([kept[at] for at in half] for half in halves)
            messages.append(
                f"The positive halves are {quote_names(names, positive)}, "
                f"and the negative ones {quote_names(names, negative)}."
            )
            interleaved = np.stack([values[:, positive], values[:, negative]], axis=1)
            return interleaved.reshape(2 * row_count, -1), [names[column] for column in positive]
        if not requested and len(kept) >= 3 and _is_difference(*values[:, kept[-3:]].T):
            messages.append("The last column is the difference of the two before it, and is left out.")
            kept.pop()
    if kept == list(range(column_count)):
        return values, names
    return values[:, kept], [names[column] for column in kept] if names else []


def find_responsive_channels(readings: Array, all_on: int | None) -> Array:
    """Which channels show the all-on pair, as light does and a thermometer does not; all, if none does."""
    start = 2 * max((all_on or 0) - 32, 0)
    nearby = readings[start : start + 128].astype(float)
    pairs = nearby[: len(nearby) // 2 * 2].reshape(-1, 2, readings.shape[1])
    if all_on is None or len(pairs) < all_on - start // 2 + 1 or len(pairs) < 8:
        return np.ones(readings.shape[1], bool)
    first, second = pairs[all_on - start // 2]
    means = np.ma.masked_invalid(pairs.mean(axis=1))
    middle, scatter = np.ma.median(means, axis=0), np.ma.median(np.abs(np.ma.diff(means, axis=0)), axis=0)
    is_responsive = np.ma.filled(
        ((first - middle) * (middle - second) > 0) & (abs(first - second) > 10 * scatter), False
    )
    return np.asarray(is_responsive | ~np.isfinite(first - second) | ~is_responsive.any())


def quote_names(names: Sequence[str], columns: Sequence[int]) -> str:
    return ", ".join(repr(names[column]) if names else f"column {column + 1}" for column in columns)


def _order_by_polarity(path: Path, flags: Array, is_named: bool) -> Array | None:
    """The rows with each positive half before its negative one, or None if `flags` is not a polarity."""
    levels = np.unique(flags[:1024] if not is_named else flags).tolist()
    if levels not in ([-1, 1], [0, 1], [1, 2]):
        return None
    # Which of 0 and 1 is positive varies between programs. The all-on pair corrects a wrong guess later.
    is_positive = flags == (1 if levels[0] < 0 else flags[0])
    paired = is_positive[: len(flags) // 2 * 2].reshape(-1, 2)
    is_mismatched = paired[:, 0] == paired[:, 1]
    if not is_mismatched.any():
        rows = np.arange(len(flags))
        rows[: paired.size] ^= paired[:, 1].repeat(2)
        return rows
    if not is_named:
        return None
    run_lengths = np.diff(np.flatnonzero(np.r_[True, np.diff(is_positive), True]))
    if len(run_lengths) % 2 == 0 and np.all(run_lengths == run_lengths[0]):
        return np.stack([np.flatnonzero(is_positive), np.flatnonzero(~is_positive)], axis=1).ravel()
    row = 2 * int(is_mismatched.argmax())
    raise InputError(
        f"{path}: readings {row} and {row + 1}, counted from 0, have the same polarity, so a reading is "
        "missing or repeated there. Add a row with NaN for a missing reading."
    )


def _find_column(path: Path, requested: str, names: list[str], column_count: int) -> int:
    folded = [name.strip().casefold() for name in names]
    if requested.casefold() in folded:
        return folded.index(requested.casefold())
    if requested.isdecimal() and 1 <= int(requested) <= column_count:
        return int(requested) - 1
    listed = quote_names(names, range(min(len(names), 2 * MAX_NARROW_COLUMNS)))
    raise InputError(
        f"{path} has no numeric column {requested!r}. Give --columns "
        + (f"names from {listed}, or " if names else "")
        + f"numbers from 1 to {column_count}."
    )


def _drop_auxiliary_columns(columns: list[int], names: list[str], messages: list[str]) -> list[int]:
    lowered = [name.lower() for name in names]
    sequencies = {"u", "v"} if {"u", "v"} <= set(lowered) else set()  # either alone is a voltage
    dropped = [
        column
        for column in columns
        # pandas and R write an index with an empty name.
        if is_auxiliary(names[column]) or lowered[column] in sequencies or (column, names[column]) == (0, "")
    ]
    if not 0 < len(dropped) < min(len(columns), MAX_NARROW_COLUMNS):
        return columns
    messages.append(
        f"These columns are not readings: {quote_names(names, dropped)}; --columns overrides that."
    )
    return [column for column in columns if column not in dropped]


def _is_difference(first: Array, second: Array, third: Array) -> bool:
    """Whether `third` is `first` minus `second` or the reverse, to within rounding."""
    is_finite = np.isfinite(np.stack([first, second, third])).all(axis=0)
    expected, actual = np.abs(first[is_finite] - second[is_finite]), np.abs(third[is_finite])
    is_signed = np.any(third < 0) and np.any(third > 0)
    return bool(is_signed and np.abs(expected - actual).sum() < 0.05 * expected.sum())
