"""The real data that an evaluation can take."""

from pathlib import Path

import numpy as np

import spcam
from spcam.arrays import Array
from spcam.training.images import as_scenes, load_array, load_arrays


def load_bands(path: Path) -> Array:
    """A cube (size, size, bands) as bands (bands, size, size), scaled to a largest value of 1."""
    cube = load_array(path, "cube")
    return as_scenes(np.moveaxis(cube / cube.max(), -1, 0), path).numpy()


def load_clips(path: Path) -> dict[str, Array]:
    return {name: as_scenes(frames, path).numpy() for name, frames in load_arrays(path).items()}


def first_frame(path: Path, order: str | None) -> tuple[Array, Array, int]:
    """The counts, summed over wavelength, the indices and the size of a recording's first frame."""
    frame = spcam.open(path, order).raw()
    return frame.counts.sum(1), frame.indices, frame.setup.size
