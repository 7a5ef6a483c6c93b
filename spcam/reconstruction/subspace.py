"""The principal spectra of whitened coefficients (L, M), and the anchor bands that represent them.

Whitened values are divided by the standard deviation of their noise. Every function runs a fixed sequence of
operations, so that a CUDA graph can capture it.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spcam.reconstruction.batching import select_rows
from spcam.reconstruction.tensor_ops import TINY

_COMPONENT_COUNT = 16
_ANCHOR_COUNT = 16
_HALF_WEIGHT_VARIANCE = 0.05  # a pattern's prior variance, as a share of the `_COMPONENT_COUNT`th largest
_WIENER_THRESHOLD = 2.5  # the local power below which a spectrum's detail is removed, in noise variances
_KERNEL_RIDGE = 0.01


class Subspace(NamedTuple):
    """K components, about in order of strength. Those that noise could explain are zero."""

    spectra: Tensor  # (L, K) orthonormal
    scores: Tensor  # (K, M)
    noise_to_prior: Tensor  # (K, 1) of the scores, for a Wiener filter


def invert_cholesky(gram: Tensor, ridge: Tensor | float) -> Tensor:
    """The inverse of the lower Cholesky factor of `gram` (..., n, n) plus `ridge` on the diagonal.

    Gaussian elimination takes two kernels for each row. torch.linalg would synchronise with the host.
    """
    count = gram.shape[-1]
    identity = torch.eye(count, dtype=gram.dtype, device=gram.device).expand_as(gram)
    rows = torch.cat([gram + identity * ridge, identity], -1)
    for index in range(count - 1):
        pivot, below = rows[..., index : index + 1, :], rows[..., index + 1 :, :]
        below.addcmul_(below[..., index, None] / pivot[..., index, None], pivot, value=-1)
    return rows[..., count:] * rows.diagonal(dim1=-2, dim2=-1).rsqrt().unsqueeze(-1)


@cache  # unbounded, because a captured CUDA graph keeps the tensors' addresses
def _get_windows(band_count: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Windows of 1, 3, 9, ... bands around each band, for S scales.

    Returns the edges (2, S + 1, L) of the smoothing windows, those (2, S, L) of the windows that average the
    power at each scale, the lengths (S + 2, L, 1) of all, and the thresholds (S, L, 1) for that power.
    """
    scales = torch.arange(max(1, int(math.log(band_count, 3))) + 2, device=device)[:, None]
    bands, radii = torch.arange(band_count, device=device), 3**scales // 2
    edges = torch.stack([bands - radii, bands + radii + 1]).clamp(0, band_count)
    lengths = (edges[1] - edges[0]).double()[..., None]
    thresholds = -_WIENER_THRESHOLD * (1 / lengths[:-1]).diff(dim=0)
    return edges[:, :-1].contiguous(), edges[:, 2:] + scales[:-2] * (band_count + 1), lengths, thresholds


def _average_windows(columns: Tensor, edges: Tensor, lengths: Tensor) -> Tensor:
    """The moving averages (S, L, K) of `columns` (n, L, K). `edges` index their flattened cumulative sums."""
    sums = functional.pad(columns, (0, 0, 1, 0)).cumsum(1).flatten(0, 1)
    starts, ends = functional.embedding(edges, sums)
    return torch.sub(ends, starts) / lengths


def _denoise_basis(columns: Tensor) -> Tensor:
    """An orthonormal basis for whitened `columns` (L, K), after a local Wiener filter at each spectral scale.

    Without the filter a basis fits the noise, and absorbs weak features where no search can find them. It is
    Gram-Schmidt in the order of the columns; one that depends on the previous ones becomes zero.
    """
    smoothing_edges, power_edges, lengths, thresholds = _get_windows(len(columns), columns.device)
    columns = columns.double()
    details = _average_windows(columns[None], smoothing_edges, lengths[:-1]).diff(dim=0)
    powers = _average_windows(details.square(), power_edges, lengths[2:])
    losses = (thresholds / powers.clamp_min(TINY)).clamp_max(0.98)  # below 1, so that the rank stays full
    columns = columns + (details * losses).sum(0)
    gram = columns.T @ columns
    return (columns @ invert_cholesky(gram, 1e-12 * (gram.diagonal() + 1)).T).float()


def find_subspace(whitened: Tensor, variances: Tensor) -> Subspace:
    """The principal components of `whitened` (L, M), by orthogonal iteration from its largest columns.

    `variances` (M,) are the patterns' prior variances. Fine patterns hold mostly noise, and get less weight.
    """
    band_count, pattern_count = whitened.shape
    count = min(_COMPONENT_COUNT, band_count, pattern_count)
    weights = variances / (variances + _HALF_WEIGHT_VARIANCE * variances.topk(count).values[-1] + TINY)
    energies = torch.linalg.vector_norm(whitened, dim=0).square()
    spectra = _denoise_basis(
        whitened[:, energies.add(weights, alpha=4 * band_count**0.5).topk(count).indices]
    )
    spectra = _denoise_basis(whitened @ functional.normalize(spectra.T @ whitened * weights).T)
    scores = spectra.T @ whitened

    # The Marchenko-Pastur edge with a margin. Denoising leaves a spectrum about L / 20 degrees of freedom.
    energies, noise_energy = scores.square() @ weights, weights.sum()
    is_signal = energies > (noise_energy.sqrt() + math.sqrt(band_count / 20 + 20)).square()
    noise_to_prior = (variances * weights).sum().clamp_min(TINY) / (energies - noise_energy).clamp_min(1)
    kept = select_rows(is_signal | (torch.arange(count, device=scores.device) == 0))  # never an empty batch
    return Subspace(
        (spectra * is_signal)[:, kept], (scores * is_signal[:, None])[kept], noise_to_prior[kept, None]
    )


def _invert_kernel(kernel: Tensor) -> Tensor:
    """The inverse of `kernel` plus `_KERNEL_RIDGE`, by scaled Newton-Schulz steps. Entries are below 1.05."""
    identity = torch.eye(len(kernel), dtype=kernel.dtype, device=kernel.device)
    matrix, inverse = kernel.add(identity, alpha=_KERNEL_RIDGE), identity / (1.1 * len(kernel))
    smallest = _KERNEL_RIDGE / (1.1 * len(kernel))  # `matrix @ inverse` has eigenvalues from this to 1
    while smallest < 0.99:
        scale = 2 / (1 + smallest)
        inverse = inverse.addmm(inverse, matrix @ inverse, beta=2 * scale, alpha=-scale * scale)
        smallest *= scale * scale
    return inverse


def choose_anchors(subspace: Subspace) -> tuple[Tensor, Tensor]:
    """Anchor bands (A,), and the weights (L, A) that interpolate every band from them.

    The anchors are quantiles of the leverage, so a narrow component gets as many as a broad one. The kernel
    is mostly linear. Its exponential term gives a band's weight to the anchors that are most similar to it.
    """
    spectra, scores, _ = subspace
    band_count, device = len(spectra), spectra.device
    if band_count <= _ANCHOR_COUNT:
        return torch.arange(band_count, device=device), torch.eye(band_count, device=device)
    leverage = spectra.square().sum(1).cumsum(0)
    quantiles = torch.linspace(0.5 / _ANCHOR_COUNT, 1 - 0.5 / _ANCHOR_COUNT, _ANCHOR_COUNT, device=device)
    anchors = torch.searchsorted(leverage, quantiles * leverage[-1])
    signatures = spectra * torch.linalg.vector_norm(scores, dim=1)
    norms = torch.linalg.vector_norm(signatures, dim=1, keepdim=True) + TINY
    directions = signatures / norms
    cosines = directions @ directions[anchors].T
    kernel = cosines.add((20 * cosines).exp(), alpha=0.01 * math.exp(-20))
    return anchors, kernel @ _invert_kernel(kernel[anchors]) * (norms / norms[anchors].T)
