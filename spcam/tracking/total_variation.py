"""Images of several spectral components from noisy and stale coefficients, by joint total variation.

All coefficients are in standard deviations of one reading's noise. The components share their edges, so
errors that a change spreads over the whole image are removed from flat regions without colour fringes.
"""

from typing import NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.tracking.atoms import blur_images, get_gaussian_profiles
from spcam.tracking.space import UNKNOWN, Space

_WEIGHT = 24.0  # of the total variation, for an image with the prior's contrast
_MIN_CONTRAST = 0.01
_GUIDE_EDGE = 0.15  # the guide's gradient that halves the weight
_STEP_SIZE, _ITERATION_COUNT = 4e-4, 20
_FEATURE_SIGMAS_PX = 4.5, 2.2, 1.0
_MIN_Z_SCORE = 4.8
# A residual below both this share of its feature and this z-score is mostly noise.
_MAX_LOSS, _MAX_LOSS_Z_SCORE = 0.3, 2.5
_MASK_GAIN = 25.0  # dilates the blurred detections
_REGRESSION_SIGMA_PX = 2.0


class Uncertainty(NamedTuple):
    """The two errors of each stored coefficient, (size * size,) each."""

    noise: Array  # a variance, in units of one reading's
    staleness: Array  # a variance for a scene with the prior's contrast; UNKNOWN if it was never read


def estimate_contrast(space: Space, values: Array, uncertainty: Uncertainty) -> Array:
    """The variance (K, 1) of the detail in `values` (K, size * size), relative to the prior's."""
    is_fresh = uncertainty.staleness < space.variances
    contrast = np.square(values).sum(1, keepdims=True) / space.variances[1:].sum() + 1
    for _ in range(3):
        variances = np.where(is_fresh, uncertainty.noise, UNKNOWN * contrast)
        contrast = np.maximum(space.contrast(values, variances, contrast), 1e-2 * contrast)
    return np.asarray(np.maximum(contrast, _MIN_CONTRAST))


def _compute_gradients(images: Array) -> Array:
    gradients = np.zeros((2, *images.shape), np.float32)
    np.subtract(images[:, 1:], images[:, :-1], out=gradients[0, :, :-1])
    np.subtract(images[..., 1:], images[..., :-1], out=gradients[1, ..., :-1])
    return gradients


def _compute_norms(gradients: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("akyx,akyx->yx", gradients, gradients)))


def solve_images(
    space: Space, values: Array, uncertainty: Uncertainty, contrast: Array, guide: Array
) -> Array:
    """Zero-mean images (K, size, size) of `values` (K, size * size), by Chambolle and Pock's algorithm.

    Edges cost less where `guide` (size, size), an image with the prior's contrast, has them too.
    """
    noise, staleness = uncertainty
    scales = np.sqrt(contrast)
    values = values / scales
    images = extrapolated = space.pixels(
        space.solve(values, np.minimum(noise / contrast + staleness, UNKNOWN), 2)[0]
    )
    gains = _STEP_SIZE / (_STEP_SIZE + noise / contrast + staleness)
    # The dual variables are multiplied by the step size. Their own step size is then 1/8.
    limits = _STEP_SIZE * _WEIGHT / (1 + _compute_norms(_compute_gradients(guide[None])) / _GUIDE_EDGE)
    duals = np.zeros((2, *images.shape), np.float32)
    for _ in range(_ITERATION_COUNT):
        duals += _compute_gradients(extrapolated / 8)
        duals /= np.maximum(_compute_norms(duals) / limits, 1)
        smoothed = images + duals[0] + duals[1]
        smoothed[:, 1:] -= duals[0, :, :-1]
        smoothed[..., 1:] -= duals[1, ..., :-1]
        coefficients = space.coefficients(smoothed)
        coefficients += gains * (values - coefficients)
        previous, images = images, space.pixels(coefficients)
        extrapolated = 2 * images - previous
    return np.asarray(images * scales[..., None])


def restore_features(
    space: Space, images: Array, values: Array, uncertainty: Uncertainty, contrast: Array
) -> Array:
    """The images (K, size, size) to add to denoised `images`, so that their features keep their amplitude.

    Matched filters find the features, from coarse to fine. Around each, the residuals are added back.
    """
    weights = uncertainty.noise / (uncertainty.noise + contrast * uncertainty.staleness)
    weights *= (uncertainty.staleness < UNKNOWN) & (space.ranks > 0)
    variances = (weights * weights * uncertainty.noise).reshape(images.shape)
    errors = weights * (values - space.coefficients(images))
    unknown = UNKNOWN * (uncertainty.staleness > space.variances)
    residuals, completed = space.pixels(errors), space.pixels(space.solve(errors, unknown, 2)[0])
    corrections = np.zeros_like(images)
    for sigma_px in _FEATURE_SIGMAS_PX:
        response = np.square(get_gaussian_profiles(space.size, space.size, sigma_px) @ space.walsh).mean(0)
        deviations = np.sqrt(response @ variances @ response + 1e-20)[:, None, None]
        missing = blur_images(residuals, sigma_px)
        features = missing + blur_images(images - blur_images(images, 3 * sigma_px), sigma_px)
        tolerances = np.minimum(_MAX_LOSS * np.abs(features), _MAX_LOSS_Z_SCORE * deviations)
        features *= missing * np.sign(features) > tolerances
        is_detected = np.square(features / deviations).sum(0) > _MIN_Z_SCORE**2 + 1.5 * (len(features) - 1)
        masks = blur_images(np.concatenate([is_detected[None], features * is_detected]), 1.2 * sigma_px)
        # Only the residuals along the feature's spectrum are added, so the other components stay denoised.
        directions = masks[1:] / (np.linalg.norm(masks[1:], axis=0) + 1e-12)
        amounts = (directions * blur_images(completed - corrections, sigma_px / 5)).sum(0)
        corrections += directions * (amounts * np.minimum(_MASK_GAIN * masks[0], 1))
    return np.asarray(corrections - corrections.mean((1, 2), keepdims=True))


def regress_locally(images: Array, regressor: Array) -> Array:
    """The slope (K, size, size) of the fine detail of `images` on that of `regressor`, around each pixel."""
    details = np.concatenate([regressor[None], images])
    details -= blur_images(details, _REGRESSION_SIGMA_PX)
    products = blur_images(details * details[0], _REGRESSION_SIGMA_PX)
    return np.asarray(products[1:] / (products[0] + 0.1 * products[0].mean() + 1e-20))
