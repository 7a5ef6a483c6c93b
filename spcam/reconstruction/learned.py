"""The networks that the two papers compare with, as methods. None is shipped: `spcam train` makes them."""

import torch
from torch import Tensor

from spcam.reconstruction.blocks import UNet, two_stage
from spcam.reconstruction.layout import Layout
from spcam.reconstruction.linear import Estimate, Measurement, Method, in_photons
from spcam.reconstruction.paper import Paper
from spcam.reconstruction.prior import Prior
from spcam.reconstruction.tensor_ops import TINY, per_image


class Noiseless(Paper):
    """The paper's network without its denoising layer."""

    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        exact = measured._replace(variance=measured.variance * TINY, unit=torch.ones_like(measured.unit))
        image, alpha, _ = super().solve(exact, layout)
        return in_photons(image, alpha, self.residuals(image, measured, layout), measured)


class DcNet(Paper):
    """The paper's linear layers before a U-Net, as in SPyRiT."""

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        self.network = torch.nn.Sequential(UNet(levels=4))


class Staged(Method):
    """A `TwoStage` network. It is given readings on the scale of Eq. 12, so that it serves any light."""

    def __init__(self, prior: Prior, name: str, patterns: int) -> None:
        super().__init__(prior)
        self._knows_model = name == "ppb"
        self.network = two_stage(name, patterns, self.size)

    def inputs(self, measured: Measurement, layout: Layout) -> tuple[Tensor, Tensor]:
        """What the network is given, and the light (batch, 1) that its output of 1 stands for."""
        direct, alpha = self.direct_inverse(measured, layout)
        scale = alpha.clamp_min(TINY**0.5)
        return (
            2 * direct.flatten(1) / scale - 1 if self._knows_model else measured.coefficients / scale
        ), alpha

    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        inputs, alpha = self.inputs(measured, layout)
        image = self.network(inputs) * per_image(alpha)
        return in_photons(image, alpha, self.residuals(image, measured, layout), measured)


def build(name: str, prior: Prior, patterns: int) -> Method:
    kind = {"noiseless": Noiseless, "dc-net": DcNet}.get(name)
    return kind(prior) if kind else Staged(prior, name, patterns)
