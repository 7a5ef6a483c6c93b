"""Speed, from raw counts in host memory to an image in host memory, beside SPyRiT if it is at hand."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import psutil

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.evaluation import video
from spcam.evaluation.protocol import IDEAL, detect, mean_readings
from spcam.evaluation.table import Table
from spcam.reconstruction.reconstructor import Reconstructor
from spcam.tracking.tracker import Tracker
from spcam.training import footage, scenes

type Peer = Callable[..., list[float]]
_PACED_S = 1 / 30
_ROUNDS = 5  # spcam and the peer take turns, so that a change in the machine's speed affects both


@contextmanager
def spyrit(python: Path | None) -> Iterator[Peer | None]:
    """Times SPyRiT in another interpreter: it needs torchvision, which spcam does not."""
    if python is None:
        yield None
        return
    command = [str(python), "-P", str(Path(__file__).with_name("spyrit_peer.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(**request: float | str) -> list[float]:
            assert process.stdin and process.stdout
            print(json.dumps(request), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise InputError(
                    f"{python} could not run SPyRiT: install spyrit==3.1.1 and torchvision for it."
                )
            return list(json.loads(answer))

        yield ask


def time_calls(
    call: Callable[[Array], object], inputs: Sequence[Array], calls: int, pause_s: float = 0
) -> list[float]:
    times_ms = []
    for number in range(calls):
        if pause_s:
            time.sleep(pause_s)
        start = time.perf_counter()
        call(inputs[number % len(inputs)])
        times_ms.append(1e3 * (time.perf_counter() - start))
    return times_ms


def _frames(solver: Reconstructor) -> list[Array]:
    rng = np.random.default_rng(0)
    return list(detect(50 * mean_readings(scenes.draw("cells", 32, solver.size, rng), solver.order), rng))


def _spectra(solver: Reconstructor, wavelengths: int) -> list[Array]:
    """Two cubes, each of twelve materials with smooth spectra."""
    rng = np.random.default_rng(0)
    cubes = []
    for _ in range(2):
        materials = mean_readings(scenes.draw("cells", 12, solver.size, rng), solver.order)
        spectra = np.exp(-(((np.linspace(0, 1, wavelengths) - rng.random((12, 1))) / 0.1) ** 2))
        cubes.append(detect(20 * materials.T @ spectra, rng))
    return cubes


class Case(NamedTuple):
    method: str
    patterns: int
    call_count: int  # in each round
    wavelengths: int = 1
    pause_s: float = 0


HEADLINE_CASES = (
    Case("net", 512, 600),
    Case("net", 512, 40, pause_s=_PACED_S),
    Case("net", 1024, 600),
    Case("paper", 512, 300),
    Case("tikhonov", 512, 300),
    Case("direct", 512, 300),
    Case("net", 512, 4, wavelengths=2048),
)


def headline(device: str, peer: Peer | None, cases: Sequence[Case] = HEADLINE_CASES) -> Table:
    rows = []
    for method, patterns, calls, wavelengths, pause_s in cases:
        solver = Reconstructor(patterns, 64, method, noise=IDEAL, device=device, threads=1)
        call, inputs = (
            (solver, _frames(solver)) if wavelengths == 1 else (solver.cube, _spectra(solver, wavelengths))
        )
        time_calls(call, inputs, 2)
        solver.finish_tuning()
        own_ms, peer_ms = [], []
        for _ in range(_ROUNDS):
            own_ms += time_calls(call, inputs, calls, pause_s)
            if peer and method in ("net", "paper"):
                peer_calls = min(calls, 100) if wavelengths == 1 else 1
                peer_ms += peer(
                    patterns=patterns,
                    calls=peer_calls,
                    wavelengths=wavelengths,
                    pause_s=pause_s,
                    device=device,
                )
        case = f"{method}, M = {patterns}" + ", 30 calls a second" * (pause_s > 0)
        row: list[str | float] = [case + f", cube of {wavelengths}" * (wavelengths > 1)]
        row += np.percentile(own_ms, [50, 99]).tolist()
        if peer_ms:
            row += [float(np.median(peer_ms)), f"{np.median(peer_ms) / np.median(own_ms):.1f}x"]
        rows.append(row + ["-"] * (5 - len(row)) if peer else row)
    header = ["case", "median", "99th percentile"] + ["SPyRiT", "speed-up"] * bool(peer)
    return Table(f"Milliseconds at 64 x 64 on {device}, with one CPU thread", header, rows, 3)


class _TimedTracker(Tracker):
    def __init__(self, size: int, device: str) -> None:
        super().__init__(size, IDEAL, device, threads=1)
        self.finish_tuning()
        self.times_ms: list[float] = []

    def update(self, indices: npt.ArrayLike, counts: npt.ArrayLike) -> Array:
        start = time.perf_counter()
        image = super().update(indices, counts)
        self.times_ms.append(1e3 * (time.perf_counter() - start))
        return image


def tracking(device: str) -> Table:
    rows: list[list[str | float]] = []
    for size in (64, 128):
        rng, tracker = np.random.default_rng(0), _TimedTracker(size, device)
        video.watch(tracker, footage.shot(rng, scenes.draw("cells", 3, size, rng), size, 150, 1, 2), 128, 50)
        rows.append([str(size), *np.percentile(tracker.times_ms, [50, 99]).tolist()])
    header = ["size", "median", "99th percentile"]
    return Table(f"Milliseconds for the tracker's update with 32 pairs, on {tracker.device}", header, rows, 3)


def _measure_alone(size: int, patterns: int, device: str) -> list[str | float]:
    Reconstructor(16, 32, "direct", device=device, threads=1)  # loads the libraries
    start = time.perf_counter()
    solver = Reconstructor(patterns, size, noise=IDEAL, device=device, threads=1)
    build_s = time.perf_counter() - start
    solver.finish_tuning()
    times_ms = time_calls(solver, _frames(solver), 200)
    memory_mb = psutil.Process().memory_info().rss / 1e6
    return [
        str(size),
        str(patterns),
        *np.percentile(times_ms, [50, 99]).tolist(),
        build_s,
        f"{memory_mb:.0f}",
    ]


def scaling(device: str) -> Table:
    """Each case runs in a new process, so that its memory is its own."""
    cases = [
        (32, 128),
        (32, 1024),
        *((64, 2**n) for n in range(7, 13)),
        *((128, m) for m in (512, 2048, 4096, 16384)),
    ]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [pool.submit(_measure_alone, size, patterns, device).result() for size, patterns in cases]
    header = ["size", "M", "median, ms", "99th percentile, ms", "building, s", "process, MB"]
    return Table("net at other sizes, one thread", header, rows, 3)
