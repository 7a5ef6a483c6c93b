"""The spectra that a tracked scene holds: principal components, and weak lines found by matched filters."""

import numpy as np

from spcam.arrays import Array
from spcam.tracking.atoms import get_bin_starts, get_gaussian_profiles, sum_bands, sum_bins
from spcam.tracking.space import Space

_MAX_PRINCIPAL_COUNT, _MAX_LINE_COUNT = 24, 12
_NOISE_MARGIN = 1.15  # over the largest eigenvalue of noise
_CUTOFF_RANK = 256  # finer coefficients count less towards the principal components
_MIN_Z_SCORE = 5.0
_RIDGE = 5.0  # in noise variances


def find_components(space: Space, rows: Array, whitened: Array, weights: Array) -> Array:
    """Orthonormal spectra (K, channels) that stand out from the noise.

    `whitened` (n, channels) are the coefficients `rows`, with noise variance 1 / `weights` (n,).
    """
    starts = get_bin_starts(whitened.shape[1])
    widths = np.diff(starts, append=whitened.shape[1])
    norms = np.sqrt(widths, dtype=np.float32)
    bins = sum_bins(whitened) / norms[:, None] * np.sqrt(weights)
    basis = _find_principal_components(space, rows, bins)
    basis = _add_lines(space, rows, bins - basis.T @ (basis @ bins), weights, basis)
    return np.asarray(np.repeat(basis / norms, widths, axis=1))


def _find_principal_components(space: Space, rows: Array, bins: Array) -> Array:
    prior = space.variances[rows]
    emphasis = prior / (prior + space.variances[space.prior.order[_CUTOFF_RANK]])
    weighted = (bins * np.sqrt(emphasis)).astype(float)  # a bright scene spans more than float32 can
    energies, directions = np.linalg.eigh(weighted @ weighted.T)
    total = emphasis.sum()
    noise_limit = (np.sqrt(total) + np.sqrt(len(bins) * (emphasis @ emphasis) / total)) ** 2
    return np.asarray(
        directions.T[energies > _NOISE_MARGIN * noise_limit][-_MAX_PRINCIPAL_COUNT:], np.float32
    )


def _add_lines(space: Space, rows: Array, remainder: Array, weights: Array, basis: Array) -> Array:
    """Extend `basis` (K, bins) by the bands in which some region of `remainder` (bins, n) is significant."""
    templates = sum_bands(np.eye(len(remainder), dtype=np.float32))
    templates /= np.linalg.norm(templates, axis=1, keepdims=True)

    def project_templates() -> Array:
        projected = templates - templates @ basis.T @ basis
        return np.asarray(projected / np.linalg.norm(projected, axis=1, keepdims=True).clip(0.3))

    grids: Array = np.zeros((len(remainder) + 1, space.size**2), np.float32)
    grids[:, rows] = np.vstack([remainder * np.sqrt(weights), weights])
    grids = grids.reshape(-1, space.size, space.size)
    projected, candidates = project_templates(), []
    for count in space.size >> np.arange(space.size.bit_length() - 2):
        profiles = get_gaussian_profiles(space.size, int(count), 0.8 * space.size / count) @ space.walsh
        variances = profiles**2 @ grids[-1] @ profiles.T**2
        responses = (profiles @ grids[:-1] @ profiles.T / np.sqrt(variances + 1e-20)).reshape(
            len(remainder), -1
        )
        peaks = np.abs(projected @ responses).max(0)
        candidates.append(responses[:, peaks > _MIN_Z_SCORE])
    responses = np.hstack(candidates)
    responses = responses[:, np.argsort(-np.abs(projected @ responses).max(0))[:1024]]
    for _ in range(_MAX_LINE_COUNT):
        z_scores = np.abs(projected @ responses).max(1, initial=0)
        if z_scores.max() <= _MIN_Z_SCORE:
            break
        line = projected[z_scores.argmax()]
        basis = np.vstack([basis, line / np.linalg.norm(line)])
        projected = project_templates()
    return basis


def refit_spectra(basis: Array, coefficients: Array, whitened: Array, weights: Array) -> Array:
    """The spectra (K, channels) that best explain `whitened` by the images' `coefficients` (K, n).

    This resolves single channels again. An image too weak to determine its spectrum keeps that of `basis`.
    """
    weighted = coefficients * weights
    gram = weighted.astype(float) @ coefficients.T
    residuals = weighted @ whitened - gram @ basis
    ridge = np.diag(_RIDGE + 1e-4 * gram.diagonal())
    steps = np.linalg.solve(gram + ridge, residuals)
    # Within the basis the images are fitted to the same noise, which a second fit would amplify.
    return np.asarray(basis + steps - steps @ basis.T @ basis, np.float32)
