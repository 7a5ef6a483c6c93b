"""How devices differ for a cube: a CPU skips empty rows and works in chunks, which a CUDA graph cannot."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_CHUNK_VALUES = 2**18  # keeps a CPU's intermediate results in its cache


def can_branch(tensor: Tensor) -> bool:
    """Whether shapes may depend on the values of `tensor`."""
    return tensor.device.type == "cpu"


def allocate_matrix(like: Tensor, row_count: int, column_count: int) -> Tensor:
    """An uninitialised float32 matrix. NumPy asks for huge pages, which cause fewer page faults."""
    if can_branch(like):
        return torch.from_numpy(np.empty((row_count, column_count), np.float32))
    return like.new_empty(row_count, column_count)


def get_chunk_length(tensor: Tensor, row_length: int) -> int:
    """The number of rows of `tensor` to process at once, if each expands to `row_length` values."""
    return max(1, _CHUNK_VALUES // row_length if can_branch(tensor) else len(tensor))


def select_rows(mask: Tensor) -> Tensor | slice:
    """An index that includes every row where `mask` is true. The caller must give the others no weight."""
    return mask.nonzero().flatten() if can_branch(mask) else slice(None)


def select_row_chunks(mask: Tensor, row_length: int) -> Sequence[Tensor | slice]:
    """As `select_rows`, in chunks that are not empty."""
    rows = select_rows(mask)
    if isinstance(rows, slice):
        return [rows]
    return rows.split(get_chunk_length(rows, row_length)) if len(rows) else []
