"""The order of a plain file's patterns, from a name, a file or an array."""

import math
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spcam import orders, walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import arrays, bases, text, variables
from spcam.files.failures import reading
from spcam.files.options import PLAIN_SIZES, OrderSource
from spcam.reconstruction.model import load_model

NATURAL = "natural"  # 0, 1, 2, ...
NAMES = (*orders.NAMES, NATURAL)
_SYMMETRIC = 0.75
_WHOLE_BASES = [size * size for size in PLAIN_SIZES]


class Listed(NamedTuple):
    """Coefficients in the order shown, counted from 0."""

    indices: Array
    source: str


def resolve(order: OrderSource, messages: list[str]) -> str | Listed:
    """A name from `NAMES`, or the list itself."""
    if not isinstance(order, str | PathLike):
        return _listed(np.asarray(order), "the order", messages)
    path = Path(order).expanduser()
    if path.is_file():
        with reading(path):
            return _listed(_numbers(path, messages), str(path), messages)
    if str(order).lower() == NATURAL:
        return NATURAL
    if name := path.name == str(order) and not path.suffix and orders.canonical_name(path.name):
        return name
    raise InputError(f"The order {str(order)!r} is neither a file nor one of: {', '.join(NAMES)}.")


def get_named_order(name: str, size: int) -> Array:
    """All indices of a basis. One that is smaller than spcam's sizes is the coarse corner of the smallest."""
    if name == NATURAL:
        return np.arange(size * size)
    grid = max(size, min(walsh.SIZES))
    u, v = np.divmod(orders.named_order(name, grid), grid)
    return np.asarray((u * size + v)[np.maximum(u, v) < size])


def infer_size(order: Listed, messages: list[str]) -> int:
    """The size whose whole basis they are, or that alone holds them, or treats rows and columns alike."""
    indices = order.indices
    if indices.max() + 1 == len(indices) in _WHOLE_BASES:
        return math.isqrt(len(indices))
    sizes = [size for size in walsh.SIZES if indices.max() < size * size]
    alike = [size for size in sizes if _symmetry(indices, size) >= _SYMMETRIC]
    # Drawn at random, they reach to the end of their basis.
    scattered = [size for size in sizes if len(indices) >= 16 and indices.max() > 0.9 * size * size]
    found = sizes if len(sizes) == 1 else alike or scattered
    if len(found) != 1:
        raise InputError(f"The indices in {order.source} fit more than one size of image. Give --size.")
    messages.append(f"Its order fits an image of {found[0]} x {found[0]}; --size overrides that.")
    return found[0]


def _best_symmetry(indices: Array) -> float:
    return max(_symmetry(indices, size) for size in walsh.SIZES)


def _numbers_each_half(numbers: Array) -> bool:
    """A block of coefficients, listed row by row, also runs 2k, 2k + 1."""
    if not bases.are_pattern_numbers(numbers) or np.all(np.diff(numbers) == 1):
        return False
    return _best_symmetry(numbers) < max(_SYMMETRIC, _best_symmetry(numbers[::2] // 2))


def _symmetry(indices: Array, size: int) -> float:
    """The share of patterns whose transpose is listed too; nothing if they are too few to tell."""
    return float(np.isin(indices % size * size + indices // size, indices).mean()) * (len(indices) >= 16)


def _counted_from_one(numbers: Array, source: str) -> bool:
    """Numbers that begin with 1 may instead be counted from 0, and leave out the all-on pattern."""
    if numbers.max() == len(numbers) in _WHOLE_BASES or bases.are_pattern_numbers(numbers - 1):
        return True
    from_one, from_zero = _best_symmetry(numbers - 1), _best_symmetry(numbers)
    if from_one == from_zero or max(from_one, from_zero) < _SYMMETRIC:
        raise InputError(
            f"{source} begins with 1 and has no 0. If it is counted from 1, subtract 1 from each index."
        )
    return from_one > from_zero


def _numbers(path: Path, messages: list[str]) -> Array:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return arrays.map_npy(path)
    if suffix == ".safetensors":
        if (patterns := load_model(path).patterns) is None:
            raise InputError(f"The model {path} serves any patterns, so it does not say which were shown.")
        return patterns
    if suffix not in variables.SUFFIXES:
        table = text.read_table(path, is_order=True)
        messages += [f"{path.name}: {message}" for message in table.messages]
        return table.values
    found = variables.list_variables(path)
    names = [name for name, variable in found.items() if variable.is_numeric]
    names = [name for name in names if any(word in name.lower() for word in ("order", "ind"))] or names
    names = [name for name in names if found[name].size >= 16] or names
    if len(names) != 1:
        raise InputError(f"{path} must hold one list of indices, or one whose name contains 'order'.")
    return found[names[0]].load()


def _listed(numbers: Array, source: str, messages: list[str]) -> Listed:
    numbers = np.atleast_1d(numbers.squeeze())
    whole = np.isfinite(numbers) & (numbers == np.round(numbers)) if numbers.dtype.kind in "iuf" else [False]
    if not np.all(whole):
        raise InputError(
            f"{source} must list whole numbers, the Walsh index of each pair, "
            f"and its entry {np.argwhere(np.logical_not(whole))[0, 0] + 1} is not one."
        )
    if numbers.ndim == 2 and 2 in numbers.shape:
        first, second = numbers.T if numbers.shape[1] == 2 else numbers
        for counter, listed in ((second, first), (first, second)):
            if np.all(np.diff(counter) == 1):
                numbers = listed
    if numbers.ndim != 1 or not 0 < numbers.size <= 2 * max(walsh.SIZES) ** 2:
        raise InputError(
            f"{source} holds an array of shape {numbers.shape}. An order is one row or column, with the "
            "index k = u * size + v of each pair as it was shown."
        )
    indices = numbers.astype(np.int64)
    if indices[0] == indices.min() == 1 and _counted_from_one(indices, source):
        messages.append(
            f"The indices in {source} are counted from 1. If by columns too, give --basis matlab."
        )
        indices -= 1
    if _numbers_each_half(indices):
        messages.append(f"{source} numbers each half (2k, 2k + 1), as SPAS does.")
        indices = indices[::2] // 2
    elif len(indices) % 2 == 0 and np.array_equal(indices[::2], indices[1::2]):
        indices = indices[::2]
    return Listed(bases.checked(source, indices, max(walsh.SIZES)), source)
