"""Made-up video from still images: pans, zooms, moving objects, cuts and changes of lighting."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from spcam.arrays import Array


def _wander(rng: Generator, frames: int, speed: float) -> Array:
    """A smooth path from zero whose steps are about `speed` long."""
    steps = ndimage.gaussian_filter1d(rng.standard_normal(frames + 60), rng.uniform(2, 12))[30:-30]
    return np.asarray(np.cumsum(steps) * speed / np.sqrt(np.mean(steps**2)))


def _filmed(rng: Generator, picture: Array, size: int, frames: int, speed_px: float, zoom: float) -> Array:
    """The picture, shifted by about `speed_px` a frame, and turned and scaled a little with that."""
    rows, columns = np.indices((size, size)) - (size - 1) / 2
    down, across = (_wander(rng, frames, speed_px * rng.uniform(0.3, 1))[:, None, None] for _ in range(2))
    angle, growth = (_wander(rng, frames, speed_px * rng.uniform(0, 0.5) / size) for _ in range(2))
    scale = len(picture) / size / zoom * np.exp(np.tanh(growth * 3) / 3)
    cosine, sine = (scale * np.cos(angle))[:, None, None], (scale * np.sin(angle))[:, None, None]
    y, x = rows + down, columns + across
    places = np.stack([cosine * y - sine * x, sine * y + cosine * x]) + (len(picture) - 1) / 2
    return np.asarray(ndimage.map_coordinates(picture, places, order=1, mode="reflect"))


def shot(rng: Generator, images: Array, size: int, frames: int, pan_px: float, objects: int) -> Array:
    """A clip of the first image, panning by about `pan_px` a frame, behind objects cut from the others."""
    clip = _filmed(rng, images[0], size, frames, pan_px, rng.uniform(1, 1.3))
    rows, columns = np.indices((size, size))
    for number in range(objects):
        radius = size * rng.uniform(0.04, 0.3 / objects**0.3)
        radii = radius * rng.uniform(0.6, 1.6, 2)
        speed_px = size / 64 * rng.uniform(0.2, 1.5) * (number == 0 or rng.random() < 0.6)
        # The paths bounce off the edges.
        y, x = (
            np.abs((rng.uniform(0, size) + _wander(rng, frames, speed_px) + size) % (2 * size) - size)
            for _ in range(2)
        )
        down, across = rows - y[:, None, None], columns - x[:, None, None]
        cover = (radius * (1 - np.hypot(down / radii[0], across / radii[1])) + 0.5).clip(0, 1)
        texture = images[rng.integers(1, len(images))]
        places = np.stack([down, across]) + len(texture) / 2
        clip += cover * (ndimage.map_coordinates(texture, places, order=1, mode="reflect") - clip)
    return clip.astype(np.float32)


def made_up_clips(images: Array, size: int, frames: int = 120, seed: int = 0) -> dict[str, Array]:
    """One clip of each kind, from images (count, side, side) in [0, 1]."""
    rng = np.random.default_rng(seed)

    def take(length: int, pan_px: float, objects: int) -> Array:
        return shot(rng, images[rng.integers(len(images), size=5)], size, length, pan_px * size / 64, objects)

    # A lamp that swings from side to side, and is dimmed for a while.
    swing = np.sin(np.arange(frames) / 8)[:, None, None] * np.linspace(-1, 1, size)
    lamp = (0.7 + 0.3 * swing) * np.where(np.arange(frames) // (frames // 5) % 2, 0.4, 1)[:, None, None]
    return {
        "pan": take(frames, 1, 0),
        "objects": take(frames, 0, 3),
        "cuts": np.concatenate([take(frames // 4, pan_px, 1) for pan_px in (0.5, 0, 1, 0.2)]),
        "lighting": (take(frames, 0.1, 1) * lamp).astype(np.float32),
    }
