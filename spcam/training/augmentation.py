"""Random scenes for training, sampled on the training device with torch's generator."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spcam.training import scenes
from spcam.training.images import resize

# Photographs are resized a little larger than the scene, so that crops shift them against the patterns.
_PHOTOGRAPH_SIDES = {32: (36,), 64: (64, 65, 66, 68, 72), 128: (136,)}
_MAX_PHOTOGRAPHS_AT_128 = 1000
_DRAWN_POOL_SIZES = {32: 5100, 64: 17000, 128: 2550}
_DRAWN_SHARES = {"star": 2, "bars": 7, "text": 2, "spot": 3, "flat": 1, "slope": 1, "cells": 1}
_BLUR_FACTORS = 1.5, 2, 2, 2, 3, 4


class SceneSampler:
    """Photographs, cropped and flipped, and drawn scenes. Its pools are built at their first use."""

    def __init__(self, images: Tensor, seed: int, device: torch.device) -> None:
        self._images, self._seed, self.device = images, seed, device
        self._get_photographs = cache(self._build_photographs)
        self._get_drawn_pool = cache(self._build_drawn_pool)
        self._get_blur_matrices = cache(self._build_blur_matrices)

    def _build_photographs(self, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """The pixels of all resized photographs in one row, and each photograph's offset and side."""
        images = self._images[: _MAX_PHOTOGRAPHS_AT_128 if size == 128 else None].to(self.device)
        sides = torch.tensor(_PHOTOGRAPH_SIDES[size], device=self.device).repeat_interleave(len(images))
        pixels = images.new_empty(int(sides.square().sum()))
        parts = pixels.split([len(images) * side**2 for side in _PHOTOGRAPH_SIDES[size]])
        for part, side in zip(parts, _PHOTOGRAPH_SIDES[size], strict=True):
            part.copy_(resize(images, side).flatten())
        return pixels, sides.square().cumsum(0) - sides.square(), sides

    def _build_drawn_pool(self, size: int) -> Tensor:
        rng = np.random.default_rng([self._seed, size])
        each = _DRAWN_POOL_SIZES[size] // sum(_DRAWN_SHARES.values())
        kinds = [scenes.draw(kind, each * share, size, rng) for kind, share in _DRAWN_SHARES.items()]
        return torch.from_numpy(np.concatenate(kinds)).to(self.device)

    def _build_blur_matrices(self, size: int) -> Tensor:
        """Matrices (factors, size, size) that shrink an image along its rows' axis and enlarge it again."""

        def resample(matrix: Tensor, row_count: int) -> Tensor:
            return functional.interpolate(matrix, (row_count, size), mode="bicubic", antialias=True)

        identity = torch.eye(size)[None, None]
        matrices = [resample(resample(identity, int(size / factor)), size) for factor in _BLUR_FACTORS]
        return torch.cat(matrices).squeeze(1).to(self.device)

    def _sample_indices(self, pool: Tensor, count: int) -> Tensor:
        return torch.randint(len(pool), (count,), device=self.device)

    def sample_photographs(self, count: int, size: int) -> Tensor:
        """Scenes (count, size, size). Half are mirrored, and a few are transposed or upside down."""
        pixels, offsets, sides = self._get_photographs(size)
        chosen = self._sample_indices(sides, count).view(count, 1, 1)
        side, steps = sides[chosen], torch.arange(size, device=self.device)
        top, left, mirror, invert, transpose = torch.rand(5, count, 1, 1, device=self.device)
        rows = (top * (side - size + 1)).long() + steps[:, None]
        columns = (left * (side - size + 1)).long() + steps
        rows = torch.where(invert < 0.02, side - 1 - rows, rows)
        columns = torch.where(mirror < 0.5, side - 1 - columns, columns)
        indices = offsets[chosen] + rows * side + columns
        return pixels[torch.where(transpose < 0.025, indices.mT, indices)]

    def sample_drawn(self, count: int, size: int) -> Tensor:
        """Drawn scenes: some as they are, some with less contrast, some laid over a photograph.

        A few are replaced by photographs out of focus.
        """
        pool, blur_matrices = self._get_drawn_pool(size), self._get_blur_matrices(size)
        choice, floor = torch.rand(2, count, 1, 1, device=self.device)
        floor = floor.square() * (choice < 0.3)
        drawn = floor + (1 - floor) * pool[self._sample_indices(pool, count)]
        photographs = self.sample_photographs(count, size)
        blur = blur_matrices[self._sample_indices(blur_matrices, count)]
        blurred = (blur @ photographs @ blur.mT).clamp(0, 1)
        drawn = torch.where(choice > 0.9, drawn * photographs, drawn)
        return torch.where((choice > 0.68) & (choice <= 0.9), blurred, drawn)
