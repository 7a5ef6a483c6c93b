"""The method of Lorente Mur et al. (2021) as published: Eq. 7, 11 and 12, then a 9-1-5 network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from spcam.reconstruction.layout import Layout
from spcam.reconstruction.linear import Estimate, Measurement, Method, in_photons
from spcam.reconstruction.prior import Prior
from spcam.reconstruction.tensor_ops import TINY, per_image, row_mean


class FoldedConvolution(nn.Conv2d):
    """A convolution to one channel. To fill the vector units, each tap is first a channel of its own."""

    def forward(self, input: Tensor) -> Tensor:
        taps = self.weight.flip(2, 3).permute(2, 3, 1, 0).flatten(0, 1).unsqueeze(3)
        shares = functional.conv2d(input, taps).flatten(2).float()
        width = self.kernel_size[0]
        assert self.bias is not None
        return functional.fold(shares, input.shape[2:], width, padding=width // 2) + self.bias


def three_layers() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 64, 9, padding=4),
        nn.ReLU(),
        nn.Conv2d(64, 32, 1),
        nn.ReLU(),
        FoldedConvolution(32, 1, 5, padding=2),
    )


class Paper(Method):
    noise_per_pair = True  # Eq. 11 takes each pair's own sum

    prior_mean: Tensor
    mean_variance: Tensor

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        self.register_buffer("prior_mean", torch.tensor([prior.mean]), persistent=False)
        self.register_buffer("mean_variance", torch.tensor(prior.spectrum[0, :1]), persistent=False)
        self.network = three_layers()

    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        _, alpha = self.direct_inverse(measured, layout)
        scale = alpha.clamp_min(TINY**0.5)
        variance = measured.variance / (scale * scale)
        prior = layout.patterns.variances
        denoised = measured.coefficients / scale * prior / (prior + variance)  # Eq. 7
        trust = self.mean_variance / (self.mean_variance + row_mean(variance))
        mean = self.prior_mean + trust * (measured.mean / scale - self.prior_mean)
        completed = self.complete(denoised, scale.new_zeros(1, 1), layout) + per_image(mean)  # Eq. 6b
        refined = self.network((2 * completed - 1).unsqueeze(1)).squeeze(1).float()
        image = (refined + 1) * per_image(alpha / 2)
        return in_photons(image, alpha, self.residuals(image, measured, layout), measured)
