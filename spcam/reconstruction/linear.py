"""The linear methods, and the steps that all methods share. Equations are those of Lorente Mur et al. (2021).

Coefficients are orthonormal throughout: a pair's difference divided by the image's width.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spcam import walsh
from spcam.arrays import Array
from spcam.noise import Noise
from spcam.reconstruction.layout import Layout, Patterns
from spcam.reconstruction.noise_estimation import estimate_variance
from spcam.reconstruction.prior import Prior, cosine_matrix, walsh_from_cosine
from spcam.reconstruction.tensor_ops import TINY, per_image, row_dot, row_mean, take

_IDEAL = Noise()


class Detector(NamedTuple):
    """A noise model as tensors that broadcast against (batch, 1)."""

    photons_per_count: Tensor
    dark_counts: Tensor
    pair_dark_variance: Tensor  # in photons squared
    calibrated: Tensor  # 1, or 0 if the noise is to be estimated from the readings

    @staticmethod
    def build_columns(noise: Noise | None, row_count: int | None = None) -> list[Array]:
        """The four fields as float32 columns. The wavelengths of `noise` repeat to fill `row_count` rows."""
        model = noise or _IDEAL
        fields = np.empty((4, model.channels), np.float32)
        fields[0], fields[1] = 1 / model.gain, model.dark_mean
        fields[2], fields[3] = 2 * model.dark_variance_photons, noise is not None
        repeats = (row_count or model.channels) // model.channels
        return list(np.tile(fields, repeats)[..., None])

    @classmethod
    def of(cls, noise: Noise | None) -> "Detector":
        return cls(*map(torch.from_numpy, cls.build_columns(noise)))


class Measurement(NamedTuple):
    """A batch of frames, each scaled by its largest reading so that float32 holds any unit."""

    coefficients: Tensor  # (batch, M)
    variance: Tensor  # (batch, 1) or (batch, M), of each coefficient
    mean: Tensor  # (batch, 1), of a pixel; never negative
    unit: Tensor  # (batch, 1), photons per unit of the above


class Estimate(NamedTuple):
    image: Tensor  # (batch, size, size)
    alpha: Tensor  # (batch, 1) the brightest pixel's light
    misfit: Tensor  # (batch, 1) root mean square of the residuals, in standard deviations of the noise


def _pooled(total: Tensor, excess: Tensor, noise: Tensor, variance: Tensor) -> Tensor:
    """Pair 0's sum and difference share their photon noise, which the `excess` of the other sums reveals.

    Beyond three standard deviations the excess is drift or the optics, and is ignored.
    """
    shared = (total / noise.clamp_min(TINY)).clamp_max(1)
    return total + shared * excess * (excess * excess < 9 * variance)


class Method(nn.Module):
    """Maps counts (batch, 2M) to an Estimate. It has no branch on values, so it can be traced."""

    # The halves of a pair cover every mirror between them, so all pairs have the same noise.
    noise_per_pair = False
    pools_total = False  # whether all pair sums help to find the total light
    estimates_noise = True  # False spares a twentieth of the time, where there is always a noise model

    walsh: Tensor
    cosine: Tensor
    change: Tensor
    spectrum: Tensor

    def __init__(self, prior: Prior) -> None:
        super().__init__()
        self.size = size = prior.size
        for name, values in (
            ("walsh", walsh.matrix(size) / math.sqrt(size)),
            ("cosine", cosine_matrix(size)),
            ("change", walsh_from_cosine(size)),
            ("spectrum", prior.spectrum),
        ):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, counts: Tensor, detector: Detector, layout: Layout) -> Estimate:
        return self.solve(self.measure(counts, detector, layout), layout)

    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        raise NotImplementedError

    def measure(self, counts: Tensor, detector: Detector, layout: Layout) -> Measurement:
        """Eq. 2, and the noise variance of Eq. 11 or else one read from the scatter of the pair sums."""
        photons = (counts - detector.dark_counts) * detector.photons_per_count
        peak = photons.abs().amax(1, keepdim=True).clamp_min(1e-30)
        # A photomultiplier's readings fall with the light.
        scale = torch.where(row_dot(photons, layout.total_weights) < 0, -peak, peak)
        readings = photons / scale
        positive, negative = readings[:, ::2], readings[:, 1::2]
        sums, differences = positive + negative, positive - negative
        total, light = row_dot(readings, layout.total_weights), row_dot(readings, layout.light_weights)
        photon_variance = (sums if self.noise_per_pair else light).relu()
        noise = photon_variance + detector.pair_dark_variance / peak
        variance = noise / peak
        excess = row_dot(readings, layout.excess_weights)
        if self.estimates_noise:
            observed = estimate_variance(sums, light, differences, layout)
            variance = torch.where(detector.calibrated > 0, variance, observed)
            excess = excess * detector.calibrated
        if self.pools_total:
            total = _pooled(total, excess, noise, variance)
        variance = variance.clamp(TINY, 1 / TINY)
        return Measurement(differences, variance, total / self.size, scale / self.size)

    def spread(self, values: Tensor, sources: Tensor) -> Tensor:
        """Fill the grid of all coefficients. Gathering is several times faster than scattering."""
        return take(values, sources).view(-1, self.size, self.size)

    def transform(self, grids: Tensor) -> Tensor:
        """From pixels to coefficients, and back again."""
        return self.walsh @ grids @ self.walsh

    def detail_grid(self, coefficients: Tensor, patterns: Patterns) -> Tensor:
        padded = torch.cat([coefficients, coefficients.new_zeros(len(coefficients), 1)], 1)
        return self.spread(padded, patterns.grid_pairs)

    def backproject(self, coefficients: Tensor, patterns: Patterns) -> Tensor:
        """The image of the detail coefficients alone."""
        return self.transform(self.detail_grid(coefficients, patterns))

    def project(self, images: Tensor, indices: Tensor) -> Tensor:
        return take(self.transform(images).flatten(1), indices)

    def correlate(self, grids: Tensor) -> Tensor:
        """The prior covariance times a grid of coefficients, as cosine coefficients."""
        return self.change.T @ grids @ self.change * self.spectrum

    def from_cosines(self, grids: Tensor) -> Tensor:
        return self.cosine.T @ grids @ self.cosine

    def decorrelate(self, coefficients: Tensor, noise_to_prior: Tensor, layout: Layout) -> Tensor:
        """Divide by the covariance of the readings, giving a grid of coefficients."""
        if layout.is_whole:
            cosines = self.change.T @ self.detail_grid(coefficients, layout.patterns) @ self.change
            return self.change @ (cosines / (self.spectrum + per_image(noise_to_prior))) @ self.change.T
        slots = take(coefficients, layout.slot_pairs)
        single = slots.shape[0] == 1
        blocks = slots.view(4, 1, -1) if single else slots.unflatten(1, (4, -1)).transpose(0, 1)
        modes = blocks @ layout.eigenvectors / (layout.eigenvalues + noise_to_prior)
        blocks = modes @ layout.eigenvectors.mT
        return self.spread(
            blocks.view(1, -1) if single else blocks.transpose(0, 1).flatten(1), layout.grid_slots
        )

    def complete(self, coefficients: Tensor, noise_to_prior: Tensor, layout: Layout) -> Tensor:
        """Eq. 6 for the image less its mean: denoise the measured coefficients and predict the others."""
        return self.from_cosines(self.correlate(self.decorrelate(coefficients, noise_to_prior, layout)))

    def region_weights(self, regions: Tensor, noise_to_prior: Tensor, layout: Layout) -> Tensor:
        """The adjoint of `complete`: what each coefficient adds to a weighted sum of the pixels."""
        indices = layout.patterns.indices
        smoothed = self.from_cosines(self.correlate(self.transform(regions)))
        return take(
            self.decorrelate(self.project(smoothed, indices), noise_to_prior, layout).flatten(1), indices
        )

    def direct_inverse(self, measured: Measurement, layout: Layout) -> tuple[Tensor, Tensor]:
        """The image with zeros for the missing coefficients, and alpha as its maximum (Eq. 12)."""
        image = self.backproject(measured.coefficients, layout.patterns) + per_image(measured.mean)
        return image, brightest(image)

    def residuals(self, image: Tensor, measured: Measurement, layout: Layout) -> Tensor:
        return measured.coefficients - self.project(image, layout.patterns.indices)


def brightest(image: Tensor) -> Tensor:
    return image.flatten(1).amax(1, keepdim=True).relu()


def in_photons(image: Tensor, alpha: Tensor, residuals: Tensor, measured: Measurement) -> Estimate:
    misfit = row_mean(residuals * residuals / measured.variance).sqrt()
    return Estimate(image * per_image(measured.unit), alpha * measured.unit.abs(), misfit)


class Direct(Method):
    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        image, alpha = self.direct_inverse(measured, layout)
        return in_photons(image, alpha, torch.zeros_like(alpha), measured)


class Tikhonov(Method):
    """Eq. 6, solved exactly, with the prior scaled by alpha. The total light is taken as measured."""

    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        _, alpha = self.direct_inverse(measured, layout)
        noise_to_prior = measured.variance / (alpha * alpha).clamp_min(TINY)
        image = self.complete(measured.coefficients, noise_to_prior, layout) + per_image(measured.mean)
        return in_photons(image, alpha, self.residuals(image, measured, layout), measured)
