"""What the networks are trained on: scenes, patterns and light levels, simulated for every step.

The host chooses a step's `BatchShape`. All else is sampled on the device, with torch's generator.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spcam import orders, walsh
from spcam.reconstruction.layout import Layout, build_layout
from spcam.reconstruction.linear import Detector
from spcam.reconstruction.prior import Prior
from spcam.training.augmentation import SceneSampler
from spcam.training.conditions import Conditions, Frame
from spcam.training.simulation import expected_readings

NOISELESS = 1e9  # an alpha


class Batch(NamedTuple):
    scenes: Tensor  # (batch, size, size) in [0, 1]
    photographs: int  # how many of the scenes, counted from the first; the others are drawn
    alpha: Tensor  # (batch, 1, 1)
    counts: Tensor
    detector: Detector
    layout: Layout

    def drawn(self) -> "Batch":
        part = slice(self.photographs, None)
        detector = self.detector._replace(pair_dark_variance=self.detector.pair_dark_variance[part])
        return Batch(self.scenes[part], 0, self.alpha[part], self.counts[part], detector, self.layout)


class BatchShape(NamedTuple):
    size: int
    order: str
    patterns: int
    photograph_count: int
    drawn_count: int


def vary_alpha(mean: float, spread: float, normal_deviates: Tensor) -> Tensor:
    """The paper's light levels: normal, with a standard deviation of `spread` times the mean."""
    return (mean + spread * mean * normal_deviates).clamp_min(mean / 25)


class Curriculum:
    """Every size, order, M and light level that the user leaves open. The commonest use weighs most."""

    def __init__(
        self,
        scenes: SceneSampler,
        priors: dict[int, Prior],
        conditions: Conditions | None = None,
        frame: Frame | None = None,
    ) -> None:
        self.scenes, self.priors, self.frame = scenes, priors, frame
        self._conditions = conditions or Conditions()
        self.get_layout = cache(self._build_layout)

    def _build_layout(self, size: int, order: str, patterns: int) -> Layout:
        indices = self.priors[size].order if order == "variance" else orders.named_order(order, size)
        layout = build_layout(self.frame.indices if self.frame else indices[:patterns], self.priors[size])
        return layout.to(self.scenes.device)

    def _sample_uniform(self, count: int) -> Tensor:
        return torch.rand(count, device=self.scenes.device)

    def _sample_log_uniform(self, low: float, high: float, count: int) -> Tensor:
        return low * torch.exp(float(np.log(high / low)) * self._sample_uniform(count))

    def _measure(
        self, scenes: Tensor, photographs: int, alpha: Tensor, dark: Tensor, layout: Layout
    ) -> Batch:
        if self._conditions.alpha:
            alpha = self._sample_log_uniform(*self._conditions.alpha, len(scenes))
        if limits := self._conditions.dark_photons:
            dark = self._sample_log_uniform(max(limits[0], 0.01), max(limits[1], 0.01), len(scenes))
        expected = expected_readings(scenes * alpha[:, None, None], layout.patterns.indices[0])
        dark_variance, one = dark[:, None].square(), scenes.new_ones(1, 1)
        # A normal deviate: much cheaper than Poisson's, and readings hold many photons.
        counts = expected + torch.randn_like(expected) * (expected + dark_variance).sqrt()
        detector = Detector(one, torch.zeros_like(one), 2 * dark_variance, one)
        return Batch(scenes, photographs, alpha[:, None, None], counts, detector, layout)

    def choose_shape(self, rng: np.random.Generator) -> BatchShape:
        if self.frame:
            size = self.frame.size
            return BatchShape(size, "variance", 0, *((6, 2) if size == 128 else (28, 4)))
        if rng.random() < 0.72:
            return BatchShape(64, "variance", int(rng.choice([512, 512, 512, 512, 1024])), 30, 2)
        size = int(rng.choice(walsh.SIZES, p=[0.2, 0.63, 0.17]))
        order = str(rng.choice(orders.NAMES, p=[0.4, 0.12, 0.16, 0.08, 0.08, 0.16]))
        choices = [2**n for n in range(3, 15)] + [128, 192, 256, 384, 768, 1536, 2048, 3072]
        # The largest frames at size 128 are slow to set up: a few orders stand for all.
        max_patterns = 4096 if size == 128 and order not in ("variance", "square") else size * size
        patterns = int(rng.choice([m for m in choices if size * size / 512 <= m <= max_patterns]))
        return BatchShape(size, order, patterns, *((2, 6) if size == 128 else (10, 22)))

    def simulate_general(self, shape: BatchShape, batch_scale: int = 1) -> Batch:
        photographs, drawn = batch_scale * shape.photograph_count, batch_scale * shape.drawn_count
        sampler, count = self.scenes, photographs + drawn
        scenes = torch.cat(
            [sampler.sample_photographs(photographs, shape.size), sampler.sample_drawn(drawn, shape.size)]
        )
        is_wide = self._sample_uniform(count) < 0.1
        is_wide[photographs:].fill_(True)
        alpha = torch.where(
            is_wide, self._sample_log_uniform(0.3, 1e5, count), self._sample_log_uniform(1.4, 120, count)
        )
        dark = self._sample_log_uniform(3, 300, count) * (self._sample_uniform(count) < 0.1)
        return self._measure(scenes, photographs, alpha, dark, self.get_layout(*shape[:3]))

    def simulate_published(self, mean: float = 50, spread: float = 0.5, count: int = 8) -> Batch:
        """The paper's conditions: photographs, M = 512, and alpha 50 with a standard deviation of 50%."""
        size = self.frame.size if self.frame else 64
        alpha = vary_alpha(mean, spread, torch.randn(count, device=self.scenes.device))
        scenes = self.scenes.sample_photographs(count, size)
        return self._measure(scenes, count, alpha, 0 * alpha, self.get_layout(size, "variance", 512))
