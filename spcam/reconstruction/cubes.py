"""Many wavelengths at once. A cube is a sum of a few dozen images, each with a weight in every band.

1. The principal spectra hold most of the scene and little of the noise. Each gets a linear estimate.
2. The network solves a few anchor bands, and its corrections are interpolated over the others.
3. Where a search finds a weak feature, the residuals of those two steps are added back without shrinkage.
4. A linear pass adds the residuals of any band that still holds more than noise.

On a GPU `reconstruct_cube` reads no value on the host, so one CUDA graph captures it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from spcam.reconstruction.atoms import get_spectral_atoms
from spcam.reconstruction.batching import allocate_matrix, get_chunk_length, select_row_chunks
from spcam.reconstruction.detection import Features, detect_features, evaluate_gaussian, get_box_profiles
from spcam.reconstruction.layout import Layout
from spcam.reconstruction.linear import Detector, Measurement, Method
from spcam.reconstruction.net import Net
from spcam.reconstruction.subspace import Subspace, choose_anchors, find_subspace, invert_cholesky
from spcam.reconstruction.tensor_ops import TINY, per_image

_SIGNIFICANT = 3.0  # standard deviations above the noise, for the energy of a band's residuals
_PREFILTER_STRENGTH = 0.08  # 1 would be a Wiener filter
_TOLERATED_LOSS = 0.06  # as a share of a feature's amplitude
_SHAPE_NOISE_TO_PRIOR = 0.05  # for a feature whose pixels are one standard deviation of the noise


def _measure_bands(method: Method, spectra: Tensor, detector: Detector, layout: Layout) -> Measurement:
    """Spectra (2M, L) as L measurements."""
    bands = spectra.T
    rows = get_chunk_length(bands, len(spectra))
    if rows >= len(bands):
        return method.measure(bands.contiguous(), detector, layout)
    measured = Measurement(*(bands.new_empty(len(bands), n) for n in (len(spectra) // 2, 1, 1, 1)))
    for start in range(0, len(bands), rows):
        part = slice(start, start + rows)
        noise = Detector(*(values[part] for values in detector))
        for whole, values in zip(
            measured, method.measure(bands[part].contiguous(), noise, layout), strict=True
        ):
            whole[part] = values
    return measured


def _whiten_bands(measured: Measurement, size: int, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
    """The detail coefficients (L, M), in place, and means (L, 1) with unit noise, and their units (L, 1)."""
    deviations, totals = measured.variance.sqrt(), measured.mean * measured.unit
    # `measure` negates a band whose total is negative. In a dark band that sign is noise: undo it.
    is_negated = (totals * totals.sum() < 0) & (measured.mean < 5 / size * deviations)
    deviations = torch.where(is_negated, -deviations, deviations)
    whitened = measured.coefficients.mul_(layout.patterns.is_detail).div_(deviations)
    return whitened, measured.mean / deviations, measured.unit * deviations


def _remove_means(images: Tensor) -> Tensor:
    return images - images.mean((1, 2), keepdim=True)


def _solve_subspace(net: Net, subspace: Subspace, means: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Detail images (n, size, size) of the anchor bands and the components, and their weights (L, n)."""
    spectra, scores, noise_to_prior = subspace
    anchors, mixing = choose_anchors(subspace)
    loadings, means = spectra[anchors], means[anchors]
    # The network smooths as far as suits the strongest component, so the weaker ones are smoothed first.
    totals = layout.patterns.variances.add(noise_to_prior, alpha=_PREFILTER_STRENGTH)
    coefficients = loadings @ (scores * (totals.amin(0) / totals))
    variance = loadings.square().sum(1, keepdim=True).clamp_min(TINY)
    signs = torch.ones_like(means).copysign(means)
    refined = net.solve(Measurement(signs * coefficients, variance, means.abs(), signs), layout).image
    images = torch.cat([refined, net.complete(scores, noise_to_prior, layout)])
    return _remove_means(images), torch.cat([mixing, spectra.addmm(mixing, loadings, alpha=-1)], 1)


def _keep_shrunk_features(residuals: Tensor, features: Features) -> Features:
    """The features with the amplitudes that the estimate lacks. Restoring others would only add noise."""
    features = features.select_confident()
    losses = (features.templates @ residuals * features.coefficients).sum(1, keepdim=True).abs()
    losses = losses / features.z_scores.clamp_min(1)
    confidences = features.confidences * (losses > _TOLERATED_LOSS)
    return features._replace(
        confidences=confidences, amplitudes=features.amplitudes * losses
    ).select_confident()


def _restore_shapes(net: Net, residuals: Tensor, features: Features, layout: Layout) -> Tensor:
    """The image (N, size, size) of the residuals in each feature's spectrum, around its box."""
    templates, boxes = features.templates, features.boxes
    noise_to_prior = _SHAPE_NOISE_TO_PRIOR / features.amplitudes.square().clamp(1e-4, 1e4)
    images = net.complete(templates @ residuals, noise_to_prior, layout)
    profiles = get_box_profiles(boxes, net.size, 0.3 * boxes.diff() + 2) * per_image(
        features.confidences.sqrt()
    )
    masks = (profiles[:, 0, :, None] * profiles[:, 1, None]).flatten(1)
    coverage = ((templates @ templates.T).square() @ masks).clamp_min(1)  # features may overlap
    return _remove_means(images * (masks / coverage).view_as(images))


def _restore_spectra(residuals: Tensor, spectra: Tensor, features: Features) -> Tensor:
    """The spectrum (N, L) of the residuals in each feature's box.

    It is their least-squares fit by the principal `spectra` and by narrow Gaussians that cover the line. That
    is unbiased whatever the line's shape, so overlapping lines stay apart.
    """
    atoms = get_spectral_atoms(len(residuals), residuals.device)
    coefficients = features.coefficients * (features.confidences > 0)
    responses = coefficients @ residuals.T
    centers, sigmas = features.lines[..., None].split(1, 1)
    basis = evaluate_gaussian((atoms.bands - centers) / sigmas - atoms.basis_offsets)
    rows = basis.flatten(0, 1)
    basis = functional.normalize(rows.addmm_(rows @ spectra, spectra.T, alpha=-1), eps=1e-2).view_as(basis)
    inverse = invert_cholesky(basis @ basis.mT, 1e-3)
    amounts = responses[:, None] @ basis.mT @ inverse.mT @ inverse
    restored = (amounts @ basis)[:, 0].addmm(responses @ spectra, spectra.T)
    directions = functional.normalize(restored)
    overlaps = (coefficients @ coefficients.T) * (directions @ directions.T)
    coverage: Tensor = torch.linalg.vector_norm(overlaps, 1, 1, keepdim=True).clamp_min(1)
    return restored * features.confidences / coverage


def _add_unexplained_bands(cube: Tensor, net: Net, residuals: Tensor, units: Tensor, layout: Layout) -> None:
    """Add to `cube` (pixels, L) a Wiener estimate of the residuals, where a band's exceed the noise."""
    patterns = layout.patterns
    count = patterns.is_detail.sum()
    excess = torch.linalg.vector_norm(residuals, dim=1, keepdim=True).square() - count
    is_unexplained = excess > _SIGNIFICANT * math.sqrt(2 * residuals.shape[1])
    noise_to_prior = (patterns.variances * patterns.is_detail).sum().clamp_min(TINY) / excess.clamp_min(1)
    units = units * is_unexplained
    for bands in select_row_chunks(is_unexplained[:, 0], net.size**2):
        detail = net.complete(residuals[bands] * units[bands], noise_to_prior[bands], layout).flatten(1).T
        if isinstance(bands, slice):
            cube += detail
        else:
            cube.index_add_(1, bands, detail)


def reconstruct_cube(net: Net, spectra: Tensor, detector: Detector, layout: Layout) -> Tensor:
    """Spectra (2M, L) to a cube (size, size, L). The residuals may fill 100 MB, so they change in place."""
    size, patterns = net.size, layout.patterns
    residuals, means, units = _whiten_bands(_measure_bands(net, spectra, detector, layout), size, layout)
    subspace = find_subspace(residuals, (patterns.variances * patterns.is_detail)[0])
    residuals.addmm_(subspace.spectra, subspace.scores, alpha=-1)
    features = detect_features(residuals, subspace, size, patterns)

    details, mixing = _solve_subspace(net, subspace, means, layout)
    fitted = net.project(details, patterns.indices)
    residuals.addmm_(torch.cat([subspace.spectra, mixing], 1), torch.cat([subspace.scores, -fitted]))
    images, weights = [details.new_ones(1, size, size), details], [means, mixing]  # each band keeps its total
    features = _keep_shrunk_features(residuals, features)
    if len(features.boxes):
        shapes = _restore_shapes(net, residuals, features, layout)
        residuals.addmm_(features.templates.T, net.project(shapes, patterns.indices), alpha=-1)
        restored = _restore_spectra(residuals, subspace.spectra, features)
        residuals.addmm_(restored.T, features.coefficients, alpha=-1)
        images += [shapes, net.backproject(features.coefficients, patterns)]
        weights += [features.templates.T, restored.T]
    cube = allocate_matrix(residuals, size * size, len(residuals))
    cube.addmm_(torch.cat(images).flatten(1).T, (torch.cat(weights, 1) * units).T, beta=0)
    _add_unexplained_bands(cube, net, residuals, units, layout)
    return cube.view(size, size, -1)


def region_spectra(
    method: Method, spectra: Tensor, detector: Detector, regions: Tensor, layout: Layout
) -> Tensor:
    """Spectra (R, L) of regions (R, size, size), by the adjoint of a linear estimate.

    The measured coefficients are taken as they are, since denoising them would shrink a weak emitter.
    Tikhonov's estimate supplies the others.
    """
    gains, darks = detector.photons_per_count, detector.dark_counts
    summed = Detector(
        gains.new_ones(1, 1),
        darks.T @ gains,
        detector.pair_dark_variance.sum()[None, None],
        detector.calibrated[:1],
    )
    measured = method.measure((spectra @ gains).T, summed, layout)
    _, alpha = method.direct_inverse(measured, layout)
    details = method.project(regions, layout.patterns.indices) * layout.patterns.is_detail
    unmeasured = regions - method.backproject(details, layout.patterns)
    details += method.region_weights(unmeasured, measured.variance / (alpha * alpha).clamp_min(TINY), layout)
    weights = torch.stack([details, -details], 2).flatten(1) / method.size
    weights += regions.sum((1, 2))[:, None] * layout.total_weights / method.size**2
    return (weights @ spectra - weights.sum(1, keepdim=True) * darks.T) * gains.T
