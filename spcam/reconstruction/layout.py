"""All that depends on which patterns are measured, worked out once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spcam import walsh
from spcam.arrays import Array
from spcam.reconstruction.noise_layout import NOISE_TENSOR_COUNT, NoiseLayout, build_noise_layout
from spcam.reconstruction.prior import Prior, walsh_from_cosine, walsh_variances

BANDS = 8  # octaves of the variance order: its last half, the quarter before that, and so on


class Patterns(NamedTuple):
    """Facts about M measured coefficients. Shapes are those that the methods use without reshaping."""

    indices: Tensor  # (1, M)
    grid_pairs: Tensor  # (1, size * size) the pair that measures each detail coefficient, or else M
    variances: Tensor  # (1, M) under the prior; all but infinite for coefficient 0, the total light
    is_detail: Tensor  # (1, M) 0 for coefficient 0, and else 1
    power_weights: Tensor  # (1, M) gives the detail's power as a multiple of the prior's
    band_members: Tensor  # (BANDS, M) 1 where a detail coefficient lies in the band
    band_shares: Tensor  # (M, BANDS) the same, divided by the band's full size


class Layout(NamedTuple):
    """A frame's patterns, and the eigenvectors of their prior covariance.

    The coefficients fall into groups that are uncorrelated with each other. These are packed into four
    blocks of B slots. Every pair has the same noise, so one decomposition serves all light levels.
    """

    patterns: Patterns
    slot_pairs: Tensor  # (1, 4 B) the pair in each slot
    grid_slots: Tensor  # (1, size * size) the slot of each coefficient, or else one in the padding
    eigenvectors: Tensor  # (4, B, B) as columns; zero in the padding and for coefficient 0
    eigenvalues: Tensor  # (4, 1, B)
    slope_templates: Tensor  # (2, M) or, if the patterns resolve slopes, (0, M)
    total_weights: Tensor  # (1, 2 M) gives the total light from the readings
    light_weights: Tensor  # (1, 2 M) gives the mean pair sum
    excess_weights: Tensor  # (1, 2 M) gives the mean pair sum less that of pair 0, if there is one
    noise: NoiseLayout

    @property
    def is_whole(self) -> bool:
        """With every pattern measured the eigenvectors are the cosines, and no blocks are stored."""
        return len(self.eigenvectors) == 0

    @property
    def resolves_slopes(self) -> bool:
        return len(self.slope_templates) == 0

    def tensors(self) -> list[Tensor]:
        return [*self.patterns, *self[1:-1], *self.noise.tensors()]

    def to(self, device: torch.device) -> "Layout":
        return self.from_tensors([tensor.to(device) for tensor in self.tensors()])

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor]) -> "Layout":
        start, stop = len(Patterns._fields), -NOISE_TENSOR_COUNT
        return cls._make(
            [Patterns(*tensors[:start]), *tensors[start:stop], NoiseLayout.from_tensors(tensors[stop:])]
        )


def _floats(values: Array) -> Tensor:
    return torch.from_numpy(np.require(values, np.float32, ["C", "W"]))


def describe_patterns(order: Array, prior: Prior) -> Patterns:
    ranks = np.argsort(prior.order)
    bands = (BANDS + np.floor(np.log2((ranks + 0.5) / len(ranks)))).clip(0).astype(int)
    members = (bands[order] == np.arange(BANDS)[:, None]) & (order != 0)
    grid_pairs = np.full(len(ranks), len(order))
    grid_pairs[order] = np.arange(len(order))
    grid_pairs[0] = len(order)
    variances = np.where(order == 0, 1e15, walsh_variances(prior.spectrum)[order])
    return Patterns(
        torch.tensor(order[None]),
        torch.tensor(grid_pairs[None]),
        _floats(variances[None]),
        _floats(order[None] != 0),
        _floats((order[None] != 0) / (variances[order != 0].sum() or 1)),
        _floats(members),
        _floats(members.T / np.bincount(bands)),
    )


def _blocks(order: Array, prior: Prior, count: int, groups: Iterable[Array]) -> list[Tensor]:
    """The four fields of a Layout that describe `count` blocks."""
    u, v = np.divmod(order, prior.size)
    places, filled = [], [0] * 4
    for members in sorted(groups, key=len, reverse=True):
        block = filled.index(min(filled))
        places.append((members, block, slice(filled[block], filled[block] + len(members))))
        filled[block] += len(members)
    width = max(2, max(filled), min(filled) + 1)  # the emptiest block ends in padding
    grid_slots = np.full((1, prior.size**2), (filled.index(min(filled)) + 1) * width - 1)
    slot_pairs = np.zeros((4, width), np.int64)
    vectors, values = np.zeros((count, width, width), np.float32), np.ones((count, 1, width), np.float32)
    for members, block, slots in places:
        slot_pairs[block, slots] = members
        grid_slots[0, order[members]] = block * width + np.arange(slots.start, slots.stop)
        values[block, 0, slots], vectors[block, slots, slots] = _decompose(u[members], v[members], prior)
    return [torch.from_numpy(field) for field in (slot_pairs.reshape(1, -1), grid_slots, vectors, values)]


def _build_slope_templates(order: Array, prior: Prior) -> Array:
    """The measured coefficients of a slope of norm 1 along each axis; no rows if they miss next to nothing.

    The network restores a slope's finest steps at size 64 in the variance order, where it is mostly trained.
    """
    size = prior.size
    tolerated_share = 2e-3 if size == 64 and np.array_equal(order, prior.order[: len(order)]) else 1e-4
    ramp = walsh.matrix(size) @ (np.arange(size) - (size - 1) / 2)
    u, v = np.divmod(order, size)
    templates = np.stack([ramp[v] * (u == 0), ramp[u] * (v == 0)]) / np.linalg.norm(ramp)
    return np.asarray(templates[: 2 * bool(np.square(templates).sum(1).min() < 1 - tolerated_share)])


def build_layout(order: Array, prior: Prior, correlations: bool = True) -> Layout:
    """Without `correlations` the blocks are left empty, for methods that use no prior."""
    pairs = len(order)
    whole = correlations and pairs == prior.size**2
    groups = _correlated_groups(order, prior.size) if correlations and not whole else ()
    slot_pairs, grid_slots, eigenvectors, eigenvalues = _blocks(order, prior, 0 if whole else 4, groups)
    # Stray light and drift spoil pair sums, so they give the total only if pattern 0 is not measured.
    light_weights = np.full((1, 2 * pairs), 1 / pairs)
    total_weights = np.kron(order == 0, [[1, -1]]) if 0 in order else light_weights
    patterns = describe_patterns(order, prior)
    return Layout(
        patterns,
        slot_pairs,
        grid_slots,
        eigenvectors,
        eigenvalues,
        _floats(_build_slope_templates(order, prior)),
        _floats(total_weights),
        _floats(light_weights),
        _floats(light_weights - np.abs(total_weights)),
        build_noise_layout(order, prior.size, walsh_variances(prior.spectrum)),
    )


def _lowest_bit(values: Array) -> Array:
    return np.asarray(values & -values)


def _correlated_groups(order: Array, size: int) -> Iterator[Array]:
    """The pairs in each set of detail coefficients that is uncorrelated with the rest, by rising k."""
    u, v = np.divmod(order, size)
    groups = _lowest_bit(u) * size + _lowest_bit(v)
    for group in np.unique(groups[groups > 0]):
        members = np.flatnonzero(groups == group)
        yield members[np.lexsort((v[members], u[members]))]


def _decompose(u: Array, v: Array, prior: Prior) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors of one group's covariance."""
    lowest = _lowest_bit(np.arange(prior.size))
    down, across = np.flatnonzero(lowest == _lowest_bit(u[0])), np.flatnonzero(lowest == _lowest_bit(v[0]))
    spectrum = prior.spectrum[np.ix_(down, across)].ravel()
    change = walsh_from_cosine(prior.size)
    from_cosines = (change[u][:, down, None] * change[v][:, None, across]).reshape(len(u), -1)
    if len(u) == len(spectrum):  # a whole group: its eigenvectors are the cosines
        return spectrum, from_cosines
    from_cosines *= np.sqrt(spectrum)
    covariance = from_cosines @ from_cosines.T
    del from_cosines  # up to 134 MB
    if len(u) <= 2048:
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        return eigenvalues, eigenvectors
    from scipy.linalg import eigh  # slow to import, but needs less than half the memory

    values, vectors = eigh(covariance.T, overwrite_a=True, check_finite=False)
    return values, vectors
