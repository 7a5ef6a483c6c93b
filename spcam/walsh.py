"""The Walsh basis. Coefficient k = u * size + v has u sign changes going down and v going across."""

from functools import cache

import numpy as np
import numpy.typing as npt

from spcam.arrays import Array, as_array
from spcam.errors import InputError

SIZES = (32, 64, 128)


def check_size(size: int) -> int:
    if size not in SIZES:
        raise InputError(f"An image is 32, 64 or 128 pixels wide, not {size!r}.")
    return int(size)


def check_indices(indices: npt.ArrayLike, size: int, *, repeats: bool = False) -> Array:
    """Return a list of Walsh indices as int64, or say what is wrong with it."""
    values = as_array(indices, "The Walsh indices")
    if values.ndim != 1 or values.size == 0:
        raise InputError(f"Walsh indices must be a flat list of one or more, not of shape {values.shape}.")
    if values.dtype.kind not in "iuf" or np.any(values != np.round(values)):
        raise InputError("Walsh indices must be whole numbers.")
    outside = values[(values < 0) | (values >= size * size)]
    if outside.size:
        raise InputError(
            f"Walsh index {outside[0]:g} is out of range: "
            f"a {size} x {size} image has indices 0 to {size * size - 1}."
        )
    checked = values.astype(np.int64)
    if not repeats and (uses := np.bincount(checked)).max() > 1:
        raise InputError(f"Walsh index {uses.argmax()} is repeated: a frame shows each pattern once.")
    return checked


@cache
def matrix(size: int) -> Array:
    """The symmetric matrix of +1 and -1 whose row u changes sign u times (read-only float32)."""
    rows = np.ones((1, 1), np.float32)
    while len(rows) < size:
        rows = np.block([[rows, rows], [rows, -rows]])
    ordered: Array = rows[np.argsort(np.count_nonzero(np.diff(rows), axis=1))]
    ordered.flags.writeable = False
    return ordered


def transform(images: Array) -> Array:
    """The coefficients W X W of images (..., size, size). Applied twice it multiplies by size squared."""
    basis = matrix(images.shape[-1])
    return np.asarray(basis @ images @ basis)


def split_patterns(indices: Array, size: int) -> Array:
    """Boolean pictures (2 * len(indices), size, size): each pattern's positive half, then its negative."""
    signs = matrix(size) > 0
    positive = signs[indices // size, :, None] == signs[indices % size, None, :]
    return np.stack([positive, ~positive], axis=1).reshape(-1, size, size)
