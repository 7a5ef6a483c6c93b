"""The Gaussian prior on scenes in [0, 1]: a flat mean, and a covariance that is diagonal in cosines.

It needs one variance per spatial frequency where a full covariance needs one per pair of pixels.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from spcam import walsh
from spcam.arrays import Array


@cache
def cosine_matrix(size: int) -> Array:
    """The orthonormal DCT-II, one frequency a row."""
    rows = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


@cache
def walsh_from_cosine(size: int) -> Array:
    """The orthonormal change of basis along one axis.

    Entry (u, j) is zero unless u and j end in the same number of zero bits.
    """
    return np.asarray(walsh.matrix(size) @ cosine_matrix(size).T / np.sqrt(size))


@dataclass(frozen=True, eq=False)
class Prior:
    mean: float  # of a pixel
    spectrum: Array  # (size, size) variances of the orthonormal cosine coefficients
    order: Array  # Walsh indices by falling variance; stored, so that rounding can never swap two

    @classmethod
    def from_spectrum(cls, mean: float, spectrum: Array) -> "Prior":
        variances = walsh_variances(spectrum)
        variances[0] = np.inf
        return cls(mean, spectrum.astype(np.float32), np.argsort(-variances, kind="stable"))

    @property
    def size(self) -> int:
        return len(self.spectrum)


def walsh_variances(spectrum: Array) -> Array:
    """The variance of each orthonormal Walsh coefficient, by index k."""
    shares = walsh_from_cosine(len(spectrum)) ** 2
    return np.asarray(shares @ spectrum @ shares.T).ravel()
