"""From other programs' numbering of Hadamard patterns to Walsh indices."""

from pathlib import Path

import numpy as np

from spcam import walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files.options import Basis


def walsh_order(
    path: Path, indices: Array, size: int, basis: Basis, messages: list[str]
) -> tuple[Array, int]:
    """The Walsh indices of a file's coefficients, and the size of image that they refer to.

    A basis smaller than any that spcam has is the coarse corner of the smallest.
    """
    if size < 2 or size & (size - 1) or size > max(walsh.SIZES):
        raise InputError(
            f"{path} has {size} x {size} patterns. spcam reads powers of two up to {max(walsh.SIZES)}."
        )
    u, v = compute_sequencies(checked(path, indices, size), size, basis)
    grid = max(size, min(walsh.SIZES))
    if grid > size:
        block = grid // size
        messages.append(
            f"Its {size} x {size} image is given as {grid} x {grid}: each pixel's light is shared among "
            f"{block} x {block} pixels."
        )
    return u * grid + v, grid


def compute_sequencies(indices: Array, size: int, basis: Basis) -> Array:
    """(2, patterns): how often each pattern changes sign going down, and going across."""
    positions = np.array(np.divmod(indices, size))
    if basis == "sylvester":
        return np.asarray(_sequencies(size)[positions])
    return positions[::-1] if basis == "matlab" else positions


def checked(path: Path | str, indices: Array, size: int) -> Array:
    try:
        return walsh.check_indices(indices, size)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def are_pattern_numbers(numbers: Array) -> bool:
    """Whether they run 2k, 2k + 1, as where each half has a number of its own."""
    positive, negative = numbers[::2], numbers[1::2]
    return len(numbers) % 2 == 0 and bool(np.all((positive % 2 == 0) & (negative == positive + 1)))


def coefficients(path: Path, numbers: Array) -> Array:
    """The coefficient of each pair of pattern numbers, counted from 0."""
    if not len(numbers) or not are_pattern_numbers(numbers):
        raise InputError(
            f"{path} does not list its patterns as positive and negative halves in turn, "
            "and spcam reconstructs only such pairs."
        )
    return numbers[::2] // 2


def unsupported(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} was acquired in the basis {name!r}, which spcam does not reconstruct. "
        "It reads split 2D Hadamard patterns, in Walsh or Sylvester order."
    )


def _sequencies(size: int) -> Array:
    """How often each row of the Sylvester matrix changes sign."""
    rows = np.arange(size)
    return np.asarray(np.count_nonzero(np.diff(np.bitwise_count(rows[:, None] & rows) & 1), axis=1))
