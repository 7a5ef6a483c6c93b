"""Named orders of the Walsh patterns. Every tie is fixed, so a name always gives the same indices."""

import hashlib
from collections.abc import Callable
from functools import cache

import numpy as np

from spcam import walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.reconstruction.model import shipped_model


def _by_keys(*keys: Array) -> Array:
    """Indices sorted by the first key, then the next, and last by k."""
    return np.lexsort(keys[::-1])


def _variance(u: Array, v: Array) -> Array:
    return shipped_model().priors[u.max() + 1].order.copy()


def _square(u: Array, v: Array) -> Array:
    return _by_keys(np.maximum(u, v))


def _zigzag(u: Array, v: Array) -> Array:
    return _by_keys(u + v, np.where((u + v) % 2, u, v))


def _cake_cutting(u: Array, v: Array) -> Array:
    return _by_keys((u + 1) * (v + 1))


def _russian_doll(u: Array, v: Array) -> Array:
    octave_u, octave_v = np.frexp(u)[1], np.frexp(v)[1]
    group = np.select([octave_u < octave_v, octave_u > octave_v], [0, 1], 2)
    # The second group is the first one transposed, ties included.
    return _by_keys(np.maximum(octave_u, octave_v), group, (u + 1) * (v + 1), np.where(group == 1, v, u))


def _random(u: Array, v: Array) -> Array:
    # A hash, because NumPy does not promise the same random stream in every release.
    draws = np.frombuffer(hashlib.shake_128(b"spcam random order").digest(4 * len(u)), "<u4")
    return _by_keys(u + v > 0, draws)


_RULES: dict[str, Callable[[Array, Array], Array]] = {
    "variance": _variance,
    "square": _square,
    "zigzag": _zigzag,
    "cake-cutting": _cake_cutting,
    "russian-doll": _russian_doll,
    "random": _random,
}
NAMES = tuple(_RULES)


def canonical_name(name: str) -> str | None:
    """The entry of NAMES that `name` spells, whatever its case, spaces and hyphens."""
    letters = "".join(filter(str.isalpha, name.lower()))
    return next((known for known in NAMES if known.replace("-", "") == letters), None)


@cache
def named_order(name: str, size: int) -> Array:
    """All size * size Walsh indices, starting with 0 (read-only)."""
    known = canonical_name(name)
    if known is None:
        raise InputError(f"There is no order named {name!r}. Choose from: {', '.join(NAMES)}.")
    indices = _RULES[known](*np.divmod(np.arange(walsh.check_size(size) ** 2), size))
    indices.flags.writeable = False
    return indices


def first_patterns(patterns: int, order: Array) -> Array:
    if not 1 <= patterns <= len(order):
        raise InputError(f"The number of patterns must be from 1 to {len(order)}, not {patterns}.")
    return order[:patterns]
