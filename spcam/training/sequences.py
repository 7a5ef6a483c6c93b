"""What the tracker's network is trained on: states of the filter as it follows made-up video."""

import numpy as np
import torch
from torch import Tensor

from spcam.arrays import Array
from spcam.tracking import TICK_PAIRS, planning
from spcam.tracking.display import CLUES, PLANES, pack
from spcam.tracking.scene import Scene
from spcam.tracking.space import Space
from spcam.training import footage
from spcam.training.augmentation import SceneSampler

_KEPT_PER_SHOT = 12
_POOL_SHOTS = 2500
_FIRST_SHOTS = 16
_STEPS_PER_SHOT = 5


def scene_at(coefficients: Array, frames: Array, indices: Array | int | slice) -> Array:
    """Coefficients of a clip (frames, size * size) at moments between its frames."""
    before = frames.astype(int)
    first, second = coefficients[before, indices], coefficients[before + 1, indices]
    return np.asarray(first + (frames - before) * (second - first))


def expected_pairs(coefficients: Array, frames: Array, indices: Array) -> Array:
    """The light (n, 2) in the halves of each pattern at its moment, from orthonormal coefficients."""
    total, chosen = scene_at(coefficients, frames, 0), scene_at(coefficients, frames, indices)
    return np.asarray(
        np.stack([total + chosen, total - chosen], 1).clip(0) * np.sqrt(coefficients.shape[1]) / 2
    )


class Sequences:
    """A pool of states, which new shots keep renewing."""

    def __init__(self, scenes: SceneSampler, space: Space, rng: np.random.Generator) -> None:
        self._scenes, self._space, self._rng = scenes, space, rng
        self._pool = np.empty((_POOL_SHOTS * _KEPT_PER_SHOT, PLANES + 1, space.size**2), np.float32)
        self._clues = np.empty((len(self._pool), CLUES), np.float32)
        self._filled = self._drawn = 0

    def _pictures(self) -> Array:
        rng, size = self._rng, self._space.size
        photographs = self._scenes.sample_photographs(6, size).numpy()
        drawn = self._scenes.sample_drawn(1, size).numpy()
        # A wall, a table or a dark field, with a gradient.
        down, across = np.linspace(1, rng.uniform(0.5, 1, 2), size).T
        plain = rng.uniform(0.05, 1) * np.rot90(np.outer(down, across), int(rng.integers(4)))[None]
        kind = rng.random()
        background = drawn if kind < 0.1 else plain if kind < 0.35 else photographs[:1]
        choices, greys = rng.random((2, 5, 1, 1))
        textured = choices < (0.4 if kind < 0.35 else 0.85)
        objects = np.where(textured, photographs[1:] * (0.2 + 0.8 * greys), greys)
        return np.concatenate([background, objects]).astype(np.float32)

    def _add_shot(self) -> None:
        rng, space = self._rng, self._space
        still = rng.random() < 0.25
        ticks = int(rng.choice([24, 64, 128, 400 if still else 128], p=[0.25, 0.35, 0.3, 0.1]))
        pace = 10**9 if still else 80 * 16 ** rng.random()
        pan_px = float(rng.choice([0, rng.uniform(0, 0.3), rng.uniform(0.3, 2.5)]))
        frames = int(ticks * TICK_PAIRS / pace) + 2
        clip = footage.shot(
            rng, self._pictures(), space.size, frames, pan_px, int(rng.integers(pan_px == 0, 7))
        )
        coefficients = space.coefficients(clip)
        alpha = 2 * 3000 ** rng.random() ** 1.3
        kept = set(rng.choice(np.arange(ticks // 4, ticks), _KEPT_PER_SHOT, replace=False).tolist())
        if ticks == 24:  # the first moments, as after a cut
            kept = {0, 2, 5, 8, 10, 12, 13, 14, 15, 17, 20, 23}
        scene, nothing = Scene(space), np.zeros(space.size**2, bool)
        blocks, in_blocks, playing = space.prior.order.reshape(-1, TICK_PAIRS), rng.random() < 0.25, 0
        for tick in range(max(kept) + 1):
            if in_blocks:  # as on a rig, where the next block is chosen while one plays
                indices = blocks[playing]
                playing = next((b for b in planning.choose_blocks(scene, blocks, 2) if b != playing), playing)
            else:
                indices = planning.choose_patterns(scene, TICK_PAIRS, nothing, scene.pairs)
            moments = (tick * TICK_PAIRS + np.arange(1, TICK_PAIRS + 1)) / pace
            pairs = rng.poisson(alpha * expected_pairs(coefficients, moments, indices))
            scene = scene.after(indices, pairs.astype(float), 0.0)
            if tick in kept and not scene.light.dark:
                row, clues = (values[self._filled % len(values)] for values in (self._pool, self._clues))
                scale = pack(scene, row[:PLANES], clues) * scene.unit / alpha
                row[PLANES] = (
                    space.pixels(scene_at(coefficients, moments[-1:], slice(None))[0]).ravel() / scale
                )
                self._filled += 1

    def batch(self, count: int = 24) -> tuple[Tensor, Tensor, Tensor]:
        """The planes and clues of packed states, and the true scenes in the same scale."""
        while self._filled < _KEPT_PER_SHOT * (_FIRST_SHOTS + self._drawn // _STEPS_PER_SHOT):
            self._add_shot()
        self._drawn += 1
        chosen = self._rng.integers(min(self._filled, len(self._pool)), size=count)
        size = self._space.size
        rows = self._pool[chosen].reshape(count, -1, size, size)
        mirrored, pictures = rows[: count // 2], [0, 1, 2, 3, PLANES]
        mirrored[:, pictures] = mirrored[:, pictures, :, ::-1]
        mirrored[:, 4, :, 1::2] *= -1
        batch = torch.from_numpy(rows)
        return batch[:, :PLANES].flatten(2), torch.from_numpy(self._clues[chosen]), batch[:, PLANES]
