"""The default method: exact Tikhonov, a small CNN, and a last step that ties the image to the readings."""

import numpy as np
import torch
from torch import Tensor, nn

from spcam.reconstruction.layout import BANDS, Layout, Patterns, describe_patterns
from spcam.reconstruction.linear import Estimate, Measurement, Method, brightest, in_photons
from spcam.reconstruction.prior import Prior
from spcam.reconstruction.refiners import ADVICE, ByteRefiner, FloatRefiner, Refiner
from spcam.reconstruction.slopes import PlaneFit, fit_plane
from spcam.reconstruction.tensor_ops import per_image, row_dot, row_mean

_CLUES = 3 * BANDS + 2


def contrast_squared(measured: Measurement, patterns: Patterns) -> Tensor:
    """The factor (batch, 1) by which the scene's detail is stronger than the prior's, in variance.

    Each coefficient counts by how far it should rise above the noise. A scene with no detail that can be
    told from noise gets about the estimate's own standard error.
    """
    power = measured.coefficients * measured.coefficients
    rough = row_dot(power, patterns.power_weights) + 1e-4 * measured.variance
    total = patterns.variances + measured.variance / rough
    share = patterns.variances / total
    excess = row_dot(share / total, power - measured.variance)
    return (excess / row_dot(share, share)).maximum(0.03 * rough)


class Network(nn.Module):
    """All that is learned. It does not depend on the image's size."""

    def __init__(self, refiner: Refiner, extra_clues: int = 0) -> None:
        super().__init__()
        self.advisor = nn.Sequential(
            nn.Linear(_CLUES + extra_clues, 96), nn.ReLU(), nn.Linear(96, ADVICE), nn.ReLU()
        )
        self.refiner = refiner
        self.errors = nn.Linear(ADVICE, BANDS)
        self.dials = nn.Linear(ADVICE, 3)
        with torch.no_grad():
            self.errors.bias.fill_(-5)
            self.dials.bias.copy_(torch.tensor([-1.5, -3, 4]))


class Net(Method):
    pools_total = True

    def __init__(self, prior: Prior, network: Network | None = None) -> None:
        super().__init__(prior)
        self.network = network or Network(ByteRefiner())

    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        scaled = self.by_contrast(measured, layout.patterns)
        detail = self.complete(scaled.coefficients, scaled.variance, layout)
        advice = self.advise(scaled, layout.patterns)
        plane = None if layout.resolves_slopes else fit_plane(scaled, layout, self.size)
        return self.refine(detail, detail.unsqueeze(1), advice, scaled, layout.patterns, plane)

    def by_contrast(self, measured: Measurement, patterns: Patterns) -> Measurement:
        """Rescale so that the scene's detail is as strong as the prior's, whatever the light."""
        squared = contrast_squared(measured, patterns)
        contrast = squared.sqrt()
        coefficients, variance, mean, unit = measured
        return Measurement(coefficients / contrast, variance / squared, mean / contrast, unit * contrast)

    def advise(self, scaled: Measurement, patterns: Patterns, *more: Tensor) -> Tensor:
        """Tell the network how much each band was measured, and how strong and sparse the scene is in it."""
        total = patterns.variances + scaled.variance
        known = patterns.variances / total
        surprise = scaled.coefficients * scaled.coefficients / total
        moments = torch.cat([known, known * surprise.sqrt(), known * surprise], 1)
        bands = (moments.view(moments.shape[0], 3, -1) @ patterns.band_shares).flatten(1)
        least = scaled.variance if scaled.variance.shape[1] == 1 else scaled.variance.amin(1, keepdim=True)
        clues = torch.cat([bands, least, scaled.mean, *more], 1)
        advice: Tensor = self.network.advisor(clues.clamp(1e-3, 1e3).log() / 3)
        return advice

    def refine(
        self,
        detail: Tensor,
        inputs: Tensor,
        advice: Tensor,
        scaled: Measurement,
        patterns: Patterns,
        plane: PlaneFit | None = None,
    ) -> Estimate:
        """Improve a linear estimate (batch, size, size), from `inputs` (batch, channels, size, size).

        A `plane` replaces the CNN's result as far as its weight says.
        """
        network = self.network
        strength, outliers, trust = network.dials(advice).sigmoid().split(1, 1)
        guess = detail + per_image(strength) * network.refiner(inputs, advice.view(-1, ADVICE, 1, 1))
        if plane:
            guess = guess + per_image(plane.weight) * (plane.image - guess)
            trust = trust.maximum(plane.weight)
        guess = guess.maximum(per_image(-scaled.mean))  # light is not negative
        guessed = self.project(guess, patterns.indices)

        # Move each coefficient towards its reading, by the network's expected error against the noise.
        residuals = (scaled.coefficients - guessed) * patterns.is_detail
        errors = network.errors(advice).exp() @ patterns.band_members
        errors = errors + outliers * residuals * residuals
        remaining = residuals * scaled.variance / (scaled.variance + errors)
        # What was not measured is kept only as far as the scene resembles the training set.
        fitted = scaled.coefficients - remaining - trust * guessed
        image = per_image(trust) * guess + self.backproject(fitted, patterns)
        image = image + per_image(scaled.mean - row_mean(image.flatten(1)))
        return in_photons(image, brightest(image), remaining, scaled)


class TrackingNet(Net):
    """Refines the tracker's estimate. Comparing it with its recent past, it can average what stands still and
    run ahead of what moves."""

    def __init__(self, prior: Prior) -> None:
        refiner = FloatRefiner(inputs=4, extra_blocks=2)
        super().__init__(prior, Network(refiner, extra_clues=5))
        patterns = describe_patterns(np.arange(self.size**2), prior)
        for name, values in patterns._asdict().items():
            self.register_buffer(name, values, persistent=False)

    def project(self, images: Tensor, indices: Tensor) -> Tensor:
        return self.transform(images).flatten(1)  # every coefficient is there, in its own place

    def backproject(self, coefficients: Tensor, patterns: Patterns) -> Tensor:
        return self.transform(coefficients.view(-1, self.size, self.size))

    def track(self, images: Tensor, values: Tensor, variances: Tensor, clues: Tensor) -> Estimate:
        """`images` (batch, 4, size, size) are the estimate and its three echoes, all scaled by contrast.

        The first of the `clues` is the mean; the others say how much the scene is changing.
        """
        patterns = Patterns(*map(self.get_buffer, Patterns._fields))
        now = images[:, :1]
        inputs = torch.cat([now, 2 * (now - images[:, 1:])], 1)
        mean = clues[:, :1]
        scaled = Measurement(values, variances, mean, torch.ones_like(mean))
        return self.refine(
            now.squeeze(1), inputs, self.advise(scaled, patterns, clues[:, 1:]), scaled, patterns
        )
