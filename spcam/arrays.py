"""The array type used throughout."""

from typing import Any

import numpy as np
import numpy.typing as npt

from spcam.errors import InputError

type Array = np.ndarray[Any, np.dtype[Any]]


def as_array(values: npt.ArrayLike, subject: str) -> Array:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{subject} are not a rectangular array: {error}") from error
