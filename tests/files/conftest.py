"""Scenes, their readings and streams of events, made without spcam's own mathematics."""

import os

import msgspec
import numpy as np
import pytest
from scipy.linalg import hadamard

from spcam.files.recorder import Recorder
from spcam.stream import Pairs, Setup, Verdict


class Lab:
    @staticmethod
    def walsh(size):
        bits = size.bit_length() - 1
        return hadamard(size)[[int(f"{u ^ (u >> 1):0{bits}b}"[::-1], 2) for u in range(size)]]

    @staticmethod
    def scene(size=32, channels=1, seed=0):
        """(size, size, channels) whole numbers, with no symmetry."""
        scene = np.random.default_rng(seed).integers(0, 4, (size, size, channels)).astype(float)
        scene[: size // 4, : size // 2] += 5
        return scene

    @staticmethod
    def make_discs(size=32, seed=0):
        """(size, size, 1) overlapping discs, whose spectrum decays as a photograph's does."""
        rng, scene = np.random.default_rng(seed), np.full((size, size), 0.3)
        rows, columns = np.mgrid[:size, :size] / size
        for radius in np.geomspace(0.4, 0.05, 25):
            scene[np.hypot(rows - rng.random(), columns - rng.random()) < radius] = rng.random()
        return scene[..., None]

    def measure_discs(self, order, size=32, alpha=2000, seed=0, matrix=None):
        """One channel of readings with shot noise, a dark level and a lamp that fades by a tenth."""
        light = self.readings(self.make_discs(size, seed), order, matrix=matrix)[:, 0].clip(0)
        return np.random.default_rng(seed).poisson(alpha * light * np.linspace(1, 0.9, len(light))) + 500.0

    def readings(self, scene, order, dark=0.0, matrix=None):
        size = len(scene)
        matrix = self.walsh(size) if matrix is None else matrix
        coefficients = np.einsum("ur,rcl,vc->uvl", matrix, scene, matrix, optimize=True).reshape(size**2, -1)
        total, chosen = scene.sum(axis=(0, 1)), coefficients[order]
        return np.stack([total + chosen, total - chosen], axis=1).reshape(2 * len(order), -1) / 2 + dark

    def cube(self, recording, frame=0):
        """The direct inverse of a frame's raw readings."""
        raw = recording.raw(frame)
        size, matrix = raw.setup.size, self.walsh(raw.setup.size)
        coefficients = np.zeros((size**2, raw.setup.channels))
        coefficients[raw.indices] = raw.counts[::2].astype(float) - raw.counts[1::2]
        grid = coefficients.reshape(size, size, -1)
        return np.einsum("ru,uvl,cv->rcl", matrix, grid, matrix, optimize=True) / size**2

    @staticmethod
    def setup(size=32, patterns=64, channels=3, **fields):
        u, v = np.divmod(np.arange(size**2), size)
        fields.setdefault("order", np.argsort(u + v, kind="stable")[:patterns])
        return Setup(size=size, patterns=patterns, channels=channels, **fields)

    def events(self, setup, frames, first_frame=0, piece=8, reject=()):
        """A rig's stream. Frame n shows `scene(seed=n)`; blocks in `reject` are spoilt, and played again."""
        yield setup
        block = 1000 * first_frame
        for frame in range(first_frame, first_frame + frames):
            counts = self.readings(self.scene(setup.size, setup.channels, frame), setup.order).astype("f4")
            start = 0
            while start < setup.patterns:
                stop, good = min(start + setup.block_pairs, setup.patterns), block not in reject
                for at in range(start, stop, piece):
                    rows = np.arange(2 * at, 2 * min(at + piece, stop))
                    yield Pairs(
                        block=block,
                        frame=frame,
                        indices=setup.order[rows[::2] // 2],
                        counts=counts[rows] if good else counts[rows[::-1]],
                        times_s=frame + rows / (2 * setup.patterns),
                    )
                yield Verdict(
                    block=block,
                    frame=frame,
                    pairs=stop - start,
                    verified=good,
                    ends_frame=good and stop == setup.patterns,
                    reason="" if good else "a marker moved",
                )
                block, start = block + 1, stop if good else start

    @staticmethod
    def record(path, events, note=""):
        with Recorder(path, note) as recorder:
            for event in events:
                recorder.write(event)
        return path

    @staticmethod
    def plain(events):
        """Events as values that == compares, with the pairs of each block joined."""
        joined = []
        for event in events:
            fields = msgspec.to_builtins(event, enc_hook=lambda array: array.tolist())
            if (
                isinstance(event, Pairs)
                and joined
                and (joined[-1]["type"], joined[-1].get("block")) == ("Pairs", event.block)
            ):
                for name in ("indices", "counts", "times_s"):
                    joined[-1][name] += fields[name]
            else:
                joined.append(fields)
        return joined


@pytest.fixture(autouse=True)
def synced(monkeypatch):
    """The files forced to disk, by inode. To wait for the disk would take most of these tests' time."""
    inodes = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.add(os.fstat(descriptor).st_ino))
    return inodes


@pytest.fixture(scope="session")
def lab():
    return Lab()
