"""A matched-filter search for weak features: lines, bands or dips that fill a part of the image.

Such a feature can be far above the noise and still be too weak to be a principal spectrum. If it does lie in
the subspace, the network shrinks it. So two searches run on the whitened coefficients: one on the remainder
outside the subspace, over position and wavelength, and one on each component's image. A z-score is a matched
filter's response in standard deviations of the noise.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spcam.reconstruction.atoms import SpatialAtoms, build_pyramid, get_spatial_atoms, get_spectral_atoms
from spcam.reconstruction.batching import can_branch, get_chunk_length, select_rows
from spcam.reconstruction.layout import Patterns
from spcam.reconstruction.subspace import Subspace

_CANDIDATE_COUNT = 32  # for each of the two searches
# A peak's contrast over that of its component's texture. The first component is the scene's own texture.
_MIN_PROMINENCE, _MIN_FIRST_PROMINENCE = 1.2, 3.0
_COMPONENT_THRESHOLD = 3.5  # a z-score; the confidence rises to 1 over the next unit
# In the remainder the squared z-score must exceed the offset plus the slope times the logarithm of the number
# of disjoint features of that size. The confidence rises to 1 over the range; noise alone reaches its end in
# about one cube in ten.
_THRESHOLD_OFFSET, _THRESHOLD_SLOPE, _THRESHOLD_RANGE = 15, 1.5, 6
_STRONG_COMPONENT = 30  # the peak z-score from which a component counts as background
_MIN_VARIANCE = 0.1  # limits the gain of a spectral atom that lies almost wholly in the subspace


class Features(NamedTuple):
    """N features. Those with a confidence of 0 are padding."""

    confidences: Tensor  # (N, 1) from 0 to 1
    z_scores: Tensor  # (N, 1)
    boxes: Tensor  # (N, 2, 2) the start and the end along each axis, in pixels
    coefficients: Tensor  # (N, M) of the box, with unit norm
    amplitudes: Tensor  # (N, 1) of a pixel in the box, in standard deviations of the noise
    templates: Tensor  # (N, L) the spectrum, with unit norm
    lines: Tensor  # (N, 2) the centre and the standard deviation of the nearest spectral atom, in bands

    def select_confident(self) -> "Features":
        """Drop the padding, on a device that can."""
        rows = select_rows(self.confidences[:, 0] > 0)
        return Features(*(field[rows] for field in self))


def get_box_profiles(boxes: Tensor, size: int, margin: Tensor | float = 1) -> Tensor:
    """Profiles (..., size): 1 between the edges `boxes` (..., 2), and 0 from `margin` pixels outside them."""
    pixels = torch.arange(size, device=boxes.device)
    depths = torch.minimum(pixels - boxes[..., :1], (boxes[..., 1:] - 1) - pixels)
    return depths.div_(margin).add_(1).clamp_(0, 1)


def _take(values: Tensor, indices: Tensor, dim: int) -> Tensor:
    """One entry along `dim` for each of the `indices`, which have the shape of the leading dimensions."""
    indices = indices.view(*indices.shape, 1, 1).expand(*indices.shape, 1, values.shape[-1])
    return values.gather(dim, indices).squeeze(dim)


class _SpatialSearch:
    """Matched filters for rows of M detail coefficients, normalised for the patterns that were measured."""

    def __init__(self, size: int, patterns: Patterns) -> None:
        self._size, self._indices, self._is_detail = size, patterns.indices[0], patterns.is_detail
        self.atoms = atoms = get_spatial_atoms(size, len(self._indices), self._indices.device)
        self._is_measured = self._fill_grids(self._is_detail)[0]
        energies = (atoms.powers @ self._is_measured @ atoms.powers.mT).flatten(1)[:, atoms.pair_indices]
        self._gains = (energies[0] + 1e-6).rsqrt()
        self._contrast_gains = (energies[0].add(energies[1], alpha=-2) + energies[2]).clamp_min(1e-4).rsqrt()

    def _fill_grids(self, rows: Tensor) -> Tensor:
        grids = rows.new_zeros(len(rows), self._size**2).index_copy_(1, self._indices, rows)
        return grids.view(-1, self._size, self._size)

    def _project_profiles(self, profiles: Tensor) -> Tensor:
        """The measured coefficients (n, M) of the outer products of `profiles` (n, 2, size)."""
        grids = profiles[:, 0, :, None] * profiles[:, 1, None]
        return grids.flatten(1)[:, self._indices] * self._is_detail

    def get_atoms(self, indices: Tensor) -> Tensor:
        """The coefficients (n, M) of atoms, with unit norm."""
        profiles = self.atoms.profiles[0][self.atoms.profile_indices[indices]]
        return self._project_profiles(profiles) * self._gains[indices, None]

    def measure_maxima(self, rows: Tensor) -> Tensor:
        """Each atom's largest absolute z-score (1, A) in any of the `rows` (n, M)."""
        size, profiles, counts = self._size, self.atoms.profiles[0], self.atoms.profile_counts
        width, indices = size, self._indices
        if can_branch(rows):  # the last columns of the grid may be empty
            width = int((indices % size).max()) + 1
            indices = indices // size * width + indices % size
        maxima = None
        for chunk in rows.split(max(32, get_chunk_length(rows, size * width))):
            grids = rows.new_zeros(size * width, len(chunk)).index_copy_(0, indices, chunk.T.contiguous())
            halves = (profiles @ grids.view(size, -1)).view(len(profiles), width, -1).split(counts)
            scales = zip(profiles[:, :width].split(counts), halves, strict=True)
            latest = torch.cat([(across @ half).abs_().amax(2).view(1, -1) for across, half in scales], 1)
            maxima = latest if maxima is None else latest.maximum(maxima)
        assert maxima is not None
        return self._gains * maxima

    def measure_contrasts(self, rows: Tensor) -> Tensor:
        """The absolute z-scores (n, A) of the difference between each atom and its surround."""
        profiles = self.atoms.profiles[:, None]
        responses = (profiles @ self._fill_grids(rows) @ profiles.mT).flatten(2)
        center, surround = responses[..., self.atoms.pair_indices]
        return torch.sub(center, surround).abs() * self._contrast_gains

    def fit_boxes(self, rows: Tensor, atom_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Near each atom, the box (n, 2, 2) that matches its row best, and the box's coefficients (n, M)."""
        centers, widths = self.atoms.geometry[atom_indices, :, None, None].split(2, 1)
        boxes = centers.addcmul(widths, self.atoms.box_edges).round()
        profiles = get_box_profiles(boxes, self._size) @ self.atoms.walsh
        powers = profiles.square()
        responses = profiles[:, 0] @ self._fill_grids(rows) @ profiles[:, 1].mT
        energies = powers[:, 0] @ self._is_measured @ powers[:, 1].mT
        best = responses.square_().div_(energies.add_(1e-3)).flatten(1).argmax(1)
        choices = torch.stack([best // boxes.shape[2], best % boxes.shape[2]], 1)
        return _take(boxes, choices, 2), self._project_profiles(_take(profiles, choices, 2))


def _keep_local_maxima(z_scores: Tensor, neighbors: Tensor) -> Tensor:
    """`z_scores` (n, A) with zeros where one of the `neighbors` (count, A) is larger."""
    columns = z_scores.T.contiguous()
    chunks = neighbors.split(get_chunk_length(neighbors, columns.numel()))
    for chunk in chunks:
        z_scores = z_scores * (z_scores >= functional.embedding(chunk, columns).amax(0).T)
    return z_scores


def _find_largest(values: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and the columns of the largest values of a matrix."""
    indices = values.flatten().topk(_CANDIDATE_COUNT).indices
    return indices // values.shape[1], indices % values.shape[1]


def _find_component_peaks(contrasts: Tensor, atoms: SpatialAtoms) -> tuple[Tensor, Tensor, Tensor]:
    """The components (n,), the atoms (n,) and the confidences (n, 1) of peaks in `contrasts` (K, A).

    The texture of a component at each scale is estimated from the lower quartile. Priority goes to peaks that
    exceed it, and then to the weakest, because the network shrinks those most.
    """
    quartiles = contrasts[:, atoms.samples].kthvalue(atoms.samples.shape[1] // 4, 2).values
    # In a textured component, fine peaks are the texture's edges even where noise hides the rest of it.
    quartiles = quartiles.maximum(quartiles[:, quartiles.shape[1] // 2, None])
    prominences = contrasts / (2.4 * quartiles).clamp_min(1)[:, atoms.scales]
    prominences = _keep_local_maxima(prominences, atoms.neighbors)
    components, indices = _find_largest(prominences.clamp_max(6) / (contrasts + 100))
    is_prominent = prominences[components, indices] > _MIN_PROMINENCE + (
        _MIN_FIRST_PROMINENCE - _MIN_PROMINENCE
    ) * (components == 0)
    # A feature's spectrum may be a mix of two components, so the second counts too, less its noise.
    energies = contrasts[:, indices].square()
    energies = energies.minimum(energies.gather(0, components[None])).topk(min(2, len(energies)), 0).values
    z_scores = (energies[0] + (energies[1:] - 4).relu().sum(0)).sqrt()
    confidences = (z_scores - _COMPONENT_THRESHOLD) * is_prominent
    found = select_rows(confidences > 0)
    return components[found], indices[found], confidences[found, None]


def _fit_lines(
    remainder: Tensor, subspace: Subspace, is_weak: Tensor, boxes: Tensor, lines: Tensor
) -> tuple[Tensor, Tensor]:
    """The z-score (n, 1) and the spectrum (n, L) of the best Gaussian near `lines`, for `boxes` (n, M).

    A feature may be split between the remainder and the components where `is_weak` (K, 1) is 1, so the
    z-score is the larger of those without and with them.
    """
    atoms = get_spectral_atoms(len(remainder), remainder.device)
    centers, sigmas = lines[..., None].split(1, 1)
    distances = atoms.fit_offsets.addcmul((atoms.bands - centers) / sigmas, atoms.fit_scales)
    templates = functional.normalize(evaluate_gaussian(distances), dim=2)
    overlaps = templates @ subspace.spectra
    is_included = functional.pad(is_weak, (1, 0))  # (K, 2)
    variances = (1 - overlaps.square() @ (1 - is_included)).clamp_min(_MIN_VARIANCE)
    responses = templates @ (boxes @ remainder.T)[..., None]
    responses = responses.baddbmm(overlaps, (boxes @ subspace.scores.T)[..., None] * is_included)
    z_scores, best = (responses.abs() * variances.rsqrt()).amax(2).max(1)
    return z_scores[:, None], _take(templates, best, 1)


def evaluate_gaussian(distances: Tensor) -> Tensor:
    """exp(-distances ** 2), in place. Its floor avoids denormal numbers, which are slow on a CPU."""
    return distances.square_().clamp_max_(30).neg_().exp_()


def detect_features(remainder: Tensor, subspace: Subspace, size: int, patterns: Patterns) -> Features:
    """Search the whitened coefficients (L, M) that equal `subspace.spectra @ subspace.scores + remainder`."""
    spectra, scores, _ = subspace
    search, count = _SpatialSearch(size, patterns), _CANDIDATE_COUNT
    spatial, spectral = search.atoms, get_spectral_atoms(len(remainder), remainder.device)
    overlaps, pyramid = build_pyramid(spectra, remainder).split([len(scores), remainder.shape[1]], 1)
    overlaps = overlaps * spectral.gains
    deviations = (1 - overlaps.square().sum(1, keepdim=True)).clamp_min(_MIN_VARIANCE).sqrt()
    pyramid *= spectral.gains / deviations

    # Candidates in the remainder: first the best positions, and below the best wavelengths at those.
    # An atom of the next larger scale may cover another feature, so it suppresses none.
    peaks = _keep_local_maxima(search.measure_maxima(pyramid), spatial.neighbors[:18])
    positions = peaks[0].topk(count).indices

    contrasts = search.measure_contrasts(scores)
    components, component_atoms, component_confidences = _find_component_peaks(contrasts, spatial)

    atoms = search.get_atoms(torch.cat([positions, component_atoms]))
    responses, component_responses = (atoms @ pyramid.T).tensor_split([count])
    slots, rows = _find_largest(_keep_local_maxima(responses.abs(), spectral.neighbors))
    component_scores = scores[components]
    amounts = (component_scores * atoms[count:]).sum(1, keepdim=True)
    component_responses = (component_responses * deviations.T).addcmul(overlaps.T[components], amounts)
    lines = spectral.geometry[torch.cat([rows, component_responses.abs().argmax(1)])]

    # The atoms are coarse, so a candidate is tested only after its box and its line have been fitted.
    boxes, coefficients = search.fit_boxes(
        torch.cat([pyramid[rows], component_scores]), torch.cat([positions[slots], component_atoms])
    )
    norms = torch.linalg.vector_norm(coefficients, dim=1, keepdim=True) + 1e-6
    coefficients = coefficients / norms
    is_weak = (contrasts.amax(1, keepdim=True) < _STRONG_COMPONENT).float()
    z_scores, templates = _fit_lines(remainder, subspace, is_weak, coefficients[:count], lines[:count])
    volumes = (boxes[:count].diff().prod(1) + size**2 / remainder.shape[1]) * lines[:count, 1:]
    thresholds = _THRESHOLD_OFFSET + _THRESHOLD_SLOPE * (len(remainder) * size**2 / volumes).log()
    confidences = torch.cat([(z_scores.square() - thresholds) / _THRESHOLD_RANGE, component_confidences])
    z_scores = torch.cat([z_scores, amounts.abs().clamp_min(_COMPONENT_THRESHOLD)])
    templates = torch.cat([templates, spectra.T[components]])
    return Features(
        confidences.clamp(0, 1), z_scores, boxes, coefficients, z_scores / norms, templates, lines
    )
