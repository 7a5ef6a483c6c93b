"""Quality of video: the image on show against the scene at that moment, every 32 pairs."""

from collections.abc import Iterator
from itertools import product
from typing import Protocol

import numpy as np
from scipy import ndimage
from torch import Tensor

from spcam import walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.evaluation.protocol import IDEAL, psnr_db
from spcam.evaluation.table import Table
from spcam.reconstruction.reconstructor import Reconstructor
from spcam.tracking import TICK_PAIRS
from spcam.tracking.tracker import Tracker
from spcam.training.footage import made_up_clips
from spcam.training.images import resize
from spcam.training.sequences import expected_pairs, scene_at

PACES = 128, 512  # pairs for each frame of a clip
ALPHAS = 10, 50, 2500
SETTLING_TICKS = 2048 // TICK_PAIRS
_STILL = 10**9
_MOVING_CHANGE = 0.1  # of the range, within one frame of a clip


class Camera(Protocol):
    def schedule(self, count: int) -> Array: ...

    def update(self, indices: Array, counts: Array) -> Array: ...


class FrameByFrame:
    """The baseline: each frame of 512 pairs is reconstructed alone, and shown until the next."""

    def __init__(self, size: int) -> None:
        self._solver = Reconstructor(512, size, noise=IDEAL)
        self._counts: list[Array] = []
        self._image = np.zeros((size, size), np.float32)

    def schedule(self, count: int) -> Array:
        return self._solver.order[len(self._counts) * count :][:count]

    def update(self, indices: Array, counts: Array) -> Array:
        self._counts.append(counts)
        if len(self._counts) * len(indices) == len(self._solver.order):
            self._image, self._counts = self._solver(np.concatenate(self._counts)), []
        return self._image


def score_moving_regions(image: Array, scene: Array, earlier_scene: Array) -> float:
    """PSNR in dB within a pixel of where `scene` differs from `earlier_scene`; NaN if that is nowhere."""
    is_moving = ndimage.maximum_filter(np.abs(scene - earlier_scene) > _MOVING_CHANGE, 3)
    return float(psnr_db(image[None, is_moving], scene[None, is_moving])) if is_moving.any() else np.nan


def watch(camera: Camera, clip: Array, pace: float, alpha: float, ticks: int | None = None) -> Array:
    """The scores (ticks, 2) after each tick: of the whole image, and of its moving regions."""
    size, rng = clip.shape[-1], np.random.default_rng(0)
    coefficients = walsh.transform(clip.astype(float)).reshape(len(clip), -1) / size
    scores = []
    for tick in range(ticks or int((len(clip) - 1) * pace - 1) // TICK_PAIRS):
        indices = camera.schedule(TICK_PAIRS)
        moments = (tick * TICK_PAIRS + np.arange(1, TICK_PAIRS + 1)) / pace
        counts = rng.poisson(alpha * expected_pairs(coefficients, moments, indices)).ravel()
        now, earlier = (
            scene_at(clip.reshape(len(clip), -1), moment, slice(None)).reshape(size, size)
            for moment in (moments[-1:], np.maximum(moments[-1:] - 1, 0))
        )
        image = camera.update(indices, counts) / alpha
        scores.append((psnr_db(image, now), score_moving_regions(image, now, earlier)))
    return np.array(scores)


def gains_db(clip: Array, pace: float, alpha: float, ticks: int | None = None) -> Array:
    size = clip.shape[-1]
    tracked, baseline = (
        watch(c, clip, pace, alpha, ticks) for c in (Tracker(size, IDEAL), FrameByFrame(size))
    )
    return np.asarray(tracked - baseline)


def moving(title: str, clips: dict[str, Array], ticks: int | None = None) -> Iterator[Table]:
    """The table for whole images, and that for moving regions. A clip with none is left out of the second."""
    cases = list(product(PACES, ALPHAS))
    header = ["pace, alpha", *(f"{pace}, {alpha}" for pace, alpha in cases), "mean"]
    gains = {
        name: np.ma.stack(
            [np.ma.masked_invalid(gains_db(clip, *case, ticks)[SETTLING_TICKS:]).mean(0) for case in cases], 1
        )
        for name, clip in clips.items()
    }
    for index, subject in enumerate((title, f"{title}, moving regions")):
        if scored := {
            name: both[index].data for name, both in gains.items() if both[index].count() == len(cases)
        }:
            scored["mean"] = np.mean(list(scored.values()), 0)
            rows = [[name, *row, row.mean()] for name, row in scored.items()]
            yield Table(f"Gain in dB of the tracker over frame-by-frame net: {subject}", header, rows)


def still(scenes: Array) -> Table:
    """The baseline shows nothing before its first frame, so the mean starts there."""
    rows: list[list[str | float]] = []
    for alpha in ALPHAS:
        gains = np.mean([gains_db(np.stack([scene] * 2), _STILL, alpha, 1024)[:, 0] for scene in scenes], 0)
        means = gains[15:256], gains[SETTLING_TICKS:256], gains[240:256], gains[-16:]
        rows.append([str(alpha), *(float(part.mean()) for part in means)])
    header = ["alpha", "pairs 512 to 8192", "2048 to 8192", "at 8192", "at 32768"]
    return Table(f"Gain in dB on {len(scenes)} still scenes", header, rows)


def recovery(scenes: Array) -> Table:
    """The change comes just as the baseline starts a frame, which is its best case."""
    changes = {"cut": (np.roll(scenes, 1, 0), 1), "light x 10": (scenes, 0.1), "light / 10": (scenes, 10)}
    rows: list[list[str | float]] = []
    for name, (earlier, light) in changes.items():
        row: list[str | float] = [name]
        for alpha in ALPHAS:
            gains = []
            for before, after in zip(earlier, scenes, strict=True):
                size = len(after)
                cameras: tuple[Camera, Camera] = Tracker(size, IDEAL), FrameByFrame(size)
                for camera in cameras:
                    watch(camera, np.stack([before] * 2), _STILL, alpha * light, 128)
                tracked, baseline = (
                    watch(c, np.stack([after] * 2), _STILL, alpha, 16)[-1, 0] for c in cameras
                )
                gains.append(tracked - baseline)
            row.append(float(np.mean(gains)))
        rows.append(row)
    return Table(
        f"Gain in dB 512 pairs after a change, on {len(scenes)} scenes", ["alpha", *map(str, ALPHAS)], rows
    )


def tables(title: str, clips: dict[str, Array], images: Tensor | None) -> Iterator[Table]:
    """The clips' tables and, given images, those on video made from them, on still scenes and on changes."""
    if min(map(len, clips.values())) < 20:
        raise InputError("A clip needs 20 frames or more: its first 2048 pairs are not scored.")
    yield from moving(title, clips)
    if images is not None:
        size = next(iter(clips.values())).shape[-1]
        yield from moving("clips made from the images", made_up_clips(images[:500].numpy(), size))
        scenes = resize(images[:24], size).numpy()
        yield still(np.r_[[clip[0] for clip in clips.values()], scenes[:5]])
        yield recovery(scenes)
