"""The methods that iterate or call another library. They run in plain torch, and need no export."""

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from spcam.errors import InputError
from spcam.reconstruction import solvers
from spcam.reconstruction.layout import Layout
from spcam.reconstruction.linear import Estimate, Measurement, Method, Tikhonov, brightest, in_photons
from spcam.reconstruction.prior import Prior
from spcam.reconstruction.tensor_ops import TINY, per_image


class Iterative(Method):
    """A solver for the detail. The total light is taken as measured."""

    def __init__(self, prior: Prior, solver: Callable[[solvers.Operator, Tensor, Tensor], Tensor]) -> None:
        super().__init__(prior)
        self._solver = solver

    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        patterns = layout.patterns
        operator = solvers.Operator(
            lambda images: self.project(images, patterns.indices) * patterns.is_detail,
            lambda values: self.backproject(values, patterns),
        )
        detail = self._solver(operator, measured.coefficients * patterns.is_detail, measured.variance.sqrt())
        image = detail + per_image(measured.mean)
        return in_photons(image, brightest(image), self.residuals(image, measured, layout), measured)


class Bm3d(Tikhonov):
    """Tikhonov's image, denoised by BM3D (Dabov et al., 2007)."""

    def __init__(self, prior: Prior) -> None:
        super().__init__(prior)
        if not find_spec("bm3d"):
            raise InputError(
                "The method bm3d needs the package bm3d, whose licence allows only non-commercial use. "
                "Install it with: pip install bm3d"
            )

    def solve(self, measured: Measurement, layout: Layout) -> Estimate:
        from bm3d import bm3d

        linear, alpha, _ = super().solve(measured._replace(unit=torch.ones_like(measured.unit)), layout)
        scale = alpha.clamp_min(TINY**0.5)
        noise = (measured.variance.sqrt() / scale / 2).clamp(1e-4, 0.15)  # Tikhonov removes about half
        scenes = (linear / per_image(scale)).cpu().numpy()
        denoised = np.array([bm3d(*task) for task in zip(scenes, noise.flatten().tolist(), strict=True)])
        detail = torch.from_numpy(denoised - denoised.mean((1, 2), keepdims=True)).to(linear)
        image = detail * per_image(scale) + per_image(measured.mean)
        return in_photons(image, alpha, self.residuals(image, measured, layout), measured)


def build(name: str, prior: Prior) -> Method:
    return Bm3d(prior) if name == "bm3d" else Iterative(prior, getattr(solvers, name))
