"""What the DMD can hold. A sequence is its own content, so equal ones are never uploaded twice."""

from typing import Literal

import numpy as np
from msgspec import Struct

from spcam import walsh
from spcam.arrays import Array

BLOCK_PAIRS = 32
MARKERS = 4


class Block(Struct, frozen=True):
    """Black, white, each pair's two halves, white, black.

    The ends differ, so that no shift turns one into the other, and the last picture is black, so that the
    detector collects nothing between blocks. The first two also absorb whatever lingers in the detector.
    """

    size: int
    indices: tuple[int, ...]

    def __len__(self) -> int:
        return 2 * len(self.indices) + MARKERS

    def pictures(self, side: int) -> Array:
        pictures = walsh.split_patterns(np.array([0, *self.indices, 0]), self.size)
        pictures[:2] = ~pictures[:2]
        return pictures


class Still(Struct, frozen=True):
    """One picture, drawn mirror by mirror."""

    name: Literal["all-on", "all-off", "cross-hair"]
    one_in: int = 1  # dims "all-on" evenly, by using only one mirror in so many

    def __len__(self) -> int:
        return 1

    def pictures(self, side: int) -> Array:
        across = np.arange(side, dtype=np.int16)
        if self.name == "cross-hair":
            middle = np.abs(2 * across + 1 - side) <= side / 32
            return np.asarray(middle[None, :, None] | middle)
        return np.asarray(((across[None, :, None] + across) % self.one_in == 0) & (self.name == "all-on"))


type Sequence = Block | Still

BLACK = Still("all-off")
WHITE = Still("all-on")
PROOF = Block(min(walsh.SIZES), (0, 0))  # nothing but white and black, to prove the wiring
