import itertools
import os
import subprocess
import sys
import time
from contextlib import suppress

import imageio.v3 as iio
import numpy as np
import psutil
import pytest

from spcam import walsh
from spcam.noise import Noise
from spcam.orders import named_order
from spcam.stream import Pairs, Setup, Verdict


@pytest.fixture(autouse=True, scope="module")
def _own_list_of_services(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(scope="session")
def eventually():
    def wait(condition, timeout_s=90):
        deadline_s = time.monotonic() + timeout_s
        while not (result := condition()):
            assert time.monotonic() < deadline_s, "it never happened"
            time.sleep(0.02)
        return result

    return wait


class Bench:
    """Makes the events that a noiseless rig would send, by dense products."""

    def __init__(self, patterns=1024, channels=8, **fields):
        fields = {"noise": Noise(2.0, 100.0, 3.0), "wavelengths_nm": np.linspace(420, 680, channels)} | fields
        order = named_order("square", 32)[:patterns]
        self.setup = Setup(size=32, order=order, patterns=patterns, channels=channels, **fields)
        self._blocks, self._frames, self._clock = itertools.count(), itertools.count(), itertools.count()

    def scene(self, seed=0):
        return np.random.default_rng(seed).uniform(1, 5, (32, 32, self.setup.channels))

    def counts(self, cube, indices):
        photons = walsh.split_patterns(indices, 32).reshape(-1, 1024) @ cube.reshape(1024, -1)
        noise = self.setup.noise or Noise()
        return (photons * noise.gain + noise.dark_mean).astype(np.float32)

    def block(self, cube, indices, frame, verified=True, ends_frame=False):
        block, events = next(self._blocks), []
        for part in np.array_split(indices, 2):
            times_s = np.array([next(self._clock) for _ in range(2 * len(part))]) / 1000
            events.append(
                Pairs(block=block, frame=frame, indices=part, counts=self.counts(cube, part), times_s=times_s)
            )
        return [
            *events,
            Verdict(block=block, frame=frame, pairs=len(indices), verified=verified, ends_frame=ends_frame),
        ]

    def frame(self, cube):
        number, blocks = next(self._frames), self.setup.order.reshape(-1, 32)
        return [
            event
            for position, indices in enumerate(blocks, 1)
            for event in self.block(cube, indices, number, ends_frame=position == len(blocks))
        ]


@pytest.fixture(scope="session")
def make_bench():
    return Bench


@pytest.fixture(scope="session")
def letter(tmp_path_factory):
    """A file showing an F, which no turn or flip leaves the same, and its pixels."""
    pixels = np.full((64, 64), 30, np.uint8)
    pixels[8:56, 12:24] = pixels[8:20, 12:52] = pixels[28:36, 12:40] = 240
    path = tmp_path_factory.mktemp("scene") / "letter é.png"
    iio.imwrite(path, pixels)
    return path, pixels


@pytest.fixture(scope="session")
def shows_the_letter(letter):
    return lambda image: np.corrcoef(image.ravel(), letter[1].ravel())[0, 1] > 0.9


@pytest.fixture(scope="session")
def child_named():
    def find(name, parent=None):
        for process in psutil.Process(parent).children(recursive=True):
            with suppress(psutil.Error):
                if process.cmdline()[-2:] == ["spcam.pipeline.children", name]:
                    return process
        return None

    return find


@pytest.fixture
def launch(tmp_path):
    """Starts `spcam ...` with no display, and ends it with the test."""
    started = []
    environment = {
        k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    }

    def start(*arguments):
        command = [sys.executable, "-m", "spcam", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
