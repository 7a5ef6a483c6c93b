"""Times the pipeline with its real processes, and prints the figures.

python benchmarks/pipeline.py CASE [--seconds S]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
from msgspec.structs import replace

import spcam
from spcam.acquisition.rig import simulated_rig
from spcam.evaluation.table import Table
from spcam.files.recorder import Recorder
from spcam.pipeline.keys import make_keys
from spcam.stream import Event, Pairs, Verdict

SPCAM = [sys.executable, "-m", "spcam"]
GRID = [  # size, M, channels, mode
    (32, 16, 1, "frames"),
    (32, 1024, 4096, "frames"),
    (64, 4096, 300, "frames"),
    (128, 100, 4096, "frames"),
    (128, 16384, 16, "frames"),
    (32, 100, 1, "track"),
    (128, 2048, 4096, "track"),
]


def timed(action: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    action()
    return time.perf_counter() - start_s


def figures(*arguments: object) -> dict[str, Any]:
    command = [*SPCAM, *map(str, arguments), "--headless", "--json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return dict(json.loads(output.splitlines()[-1]))


@contextmanager
def launched(*arguments: object) -> Iterator[psutil.Popen]:
    with psutil.Popen([*SPCAM, *map(str, arguments)], stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def latency(seconds: float, folder: Path) -> None:
    """From reading an image's last spectrum to publishing the image."""
    for mode in ("track", "frames"):
        run = figures("demo", "--mode", mode, "--seconds", seconds, "--record", folder / f"{mode}.zarr")
        print(
            f"{mode}, recording: median {run['latency_ms_p50']:.2f} ms, p99 {run['latency_ms_p99']:.2f} ms, "
            f"{run['images'] / run['seconds']:.0f} refreshes/s"
        )


def remote(seconds: float, folder: Path) -> None:
    """A viewer and a worker join over loopback, with keys."""
    service_key, client_key = make_keys(folder)
    with launched("demo", "--headless", "--listen", "127.0.0.1:0", "--keys", service_key) as demo:
        address = demo.stderr.readline().decode().split()[-1].rstrip(".")
        viewer = [*SPCAM, "view", address, "--keys", client_key, "--headless", "--seconds", "0"]
        viewer_s = timed(partial(subprocess.run, viewer, capture_output=True, check=True))
        began_s = time.perf_counter()
        with (
            spcam.Camera.connect(address, client_key) as camera,
            launched("worker", address, "--keys", client_key),
        ):
            while " on " not in camera.status.device:
                time.sleep(0.01)
            joined_s = time.perf_counter() - began_s
            time.sleep(seconds)
            print(
                f"viewer, launch to exit: {viewer_s:.2f} s; worker takes over in {joined_s:.2f} s, "
                f"latency {camera.status.latency_ms:.1f} ms, cube {timed(camera.cube):.2f} s"
            )


def startup(_seconds: float, _folder: Path) -> None:
    """Launch to exit, each with an empty graph cache; the best of three."""

    def run_python(*arguments: object) -> None:
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"SPCAM_CACHE": cache_directory}
            command = [sys.executable, *map(str, arguments)]
            subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)

    demo = "-m", "spcam", "demo", "--headless", "--patterns", 64, "--frames", 1, "--mode"
    runs: dict[str, Callable[[], object]] = {
        "import torch": partial(run_python, "-c", "import torch"),
        "help": partial(run_python, "-m", "spcam", "--help"),
        **{f"demo, one frame, {mode}": partial(run_python, *demo, mode) for mode in ("frames", "track")},
    }
    for size in (32, 64, 128):
        for method in ("net", "paper", "tikhonov", "direct"):
            code = f"import spcam; spcam.Reconstructor(512, {size}, {method!r})(range(1024))"
            runs[f"first image, {method}, size {size}"] = partial(run_python, "-c", code)
        code = f"import spcam; spcam.Tracker({size}).update([0], [9, 0])"
        runs[f"first image, tracker, size {size}"] = partial(run_python, "-c", code)
    best_s = {name: min(timed(run) for _ in range(3)) for name, run in runs.items()}
    for name, time_s in best_s.items():
        print(f"{name}: {time_s:.2f} s, {time_s / best_s['import torch']:.2f} times import torch")


@contextmanager
def watching(camera: spcam.Camera) -> Iterator[SimpleNamespace]:
    """Finds the longest wait between live images, and the most memory that the camera's worker held."""
    found, done = SimpleNamespace(wait_ms=0.0, worker_mb=0.0), threading.Event()
    worker = next(each for each in psutil.Process().children(True) if each.cmdline()[-1] == "worker")

    def watch() -> None:
        shown, seen_s = camera.frame, time.perf_counter()
        while not done.wait(0.004):
            found.worker_mb = max(found.worker_mb, worker.memory_info().rss / 2**20)
            found.wait_ms = max(found.wait_ms, 1000 * (time.perf_counter() - seen_s))
            if camera.frame is not shown:
                shown, seen_s = camera.frame, time.perf_counter()

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield found
        finally:
            done.set()
    watcher.result()


def changes(seconds: float, _folder: Path) -> None:
    """The longest wait between live images around a change. It includes the upload of new patterns."""
    with spcam.Camera.simulated() as camera:
        methods = [{"method": method} for method in ("tikhonov", "net")]
        for change in ({}, *methods, *({"patterns": patterns} for patterns in (128, 1024, 2048))):
            with watching(camera) as seen:
                camera.configure(**change)
                time.sleep(seconds)
            print(f"{change or 'no change'}: {seen.wait_ms:.0f} ms")


def fast_rig(model: str, folder: Path, channels: int = 4, slower: int = 1) -> Path:
    """A rig file for the real drivers on one of the simulator's fast detectors, looking at a still scene."""
    rig, file = simulated_rig(model=model), folder / f"{model}.toml"
    file.write_text(
        f'[simulator]\nmodel = "{model}"\nstill = true\nphotodiodes = {channels}\nlight = {1 / slower}\n'
        f'[timing]\nacquire = "{rig.timing.acquire}"\nperiod_margin = {rig.timing.period_margin}\n'
        f"[settings]\nexposure_ms = {slower * rig.settings.exposure_ms}\n"
    )
    return file


def memory(_seconds: float, folder: Path) -> None:
    """The worker's peak at size 128 with 2,048 channels, as one run goes through ever larger M."""
    with spcam.Camera.open(fast_rig("fx", folder), size=128) as camera:
        for mode, patterns in [*(("frames", each) for each in (512, 4096, 8192, 16384)), ("track", 4096)]:
            with watching(camera) as live:
                camera.snap(mode=mode, patterns=patterns)
            with watching(camera) as cube:
                camera.cube()
            print(f"{mode}, M = {patterns}: {live.worker_mb:.0f} MB, and {cube.worker_mb:.0f} MB for a cube")


def grid(_seconds: float, folder: Path) -> None:
    """At 4,000 spectra/s. A snap should take what measuring takes, and a replay of it less."""
    rows = []
    for size, patterns, channels, mode in GRID:
        path, rig = folder / f"{len(rows)}.zarr", fast_rig("photodiodes", folder, channels, slower=6)
        began_s = time.perf_counter()
        with spcam.Camera.open(rig, size=size, patterns=patterns, mode=mode, running=False) as camera:
            times_s = [time.perf_counter() - began_s, camera.frame_time_s()]
            camera.record(path)
            times_s.append(timed(camera.snap))
            camera.configure(running=False)
            times_s += [timed(camera.cube), timed(camera.stop_recording)]
            latency_ms = camera.status.latency_ms
            times_s.append(timed(partial(camera.open_file, path)))  # plays the first frame, flat out
        cells = size, patterns, channels, mode, *(round(1000 * each) for each in times_s)
        rows.append([*map(str, cells), f"{latency_ms:.1f}"])
    heads = "size M channels mode open measuring snap cube save replay latency"
    print(Table("Times in ms", heads.split(), rows).markdown())


@contextmanager
def frozen_viewer(camera: spcam.Camera) -> Iterator[None]:
    with launched("view", camera.address, "--headless") as viewer:
        viewer.stderr.readline()  # it has connected
        viewer.suspend()
        yield


def throughput(seconds: float, folder: Path) -> None:
    """With recording on and a viewer frozen: is every reading on disk?"""
    for model in ("fx", "photodiodes"):
        path = folder / f"{model}.zarr"
        with spcam.Camera.open(fast_rig(model, folder), running=False) as camera, frozen_viewer(camera):
            camera.record(path)
            camera.configure(running=True)
            time.sleep(seconds)
            camera.configure(running=False)
            closing_s = timed(camera.stop_recording)
            status, recording = camera.status, spcam.open(path)
        rejected = sum(isinstance(event, Verdict) and not event.verified for event in recording.events())
        spectra = status.totals.spectra
        print(
            f"{recording.setup.channels} channels: {spectra / (1 - status.marker_share) / seconds:.0f} "
            f"spectra/s with markers, {spectra - recording.readings} lost, {rejected} blocks rejected, "
            f"{status.totals.images / seconds:.0f} refreshes/s, latency {status.latency_ms:.1f} ms, "
            f"on disk {closing_s:.2f} s after the end"
        )


def soak(seconds: float, folder: Path) -> None:
    """Each process's memory while recording, with a viewer frozen. The disk fills by 2 MB a second."""
    with spcam.Camera.simulated(mode="track") as camera, frozen_viewer(camera):
        camera.record(folder / "soak.zarr")
        children = psutil.Process().children(recursive=True)
        processes = {child.cmdline()[-1]: child for child in children if "view" not in child.cmdline()}
        for step in range(1, 11):
            time.sleep(seconds / 10)
            memory = [
                f"{name} {process.memory_info().rss / 2**20:.0f}" for name, process in processes.items()
            ]
            print(f"{step * seconds / 10:6.0f} s, MB: {', '.join(memory)}", flush=True)


def seek(seconds: float, folder: Path) -> None:
    """In a recording of this many seconds, made of one simulated frame over and over."""
    figures("demo", "--mode", "frames", "--frames", 1, "--record", folder / "one.zarr")
    setup, *events = spcam.open(folder / "one.zarr").events()
    frame_s = spcam.open(folder / "one.zarr").frame_times_s[0]
    frames = round(seconds / frame_s)

    def shifted(event: Event, number: int) -> Event:
        if isinstance(event, Pairs):
            event = replace(event, times_s=event.times_s + number * frame_s)
        if isinstance(event, Pairs | Verdict):
            return replace(event, frame=number, block=event.block + 100 * number)
        return event

    with Recorder(folder / "long.zarr") as recorder:
        recorder.write(setup)
        for number in range(frames):
            for event in events:
                recorder.write(shifted(event, number))
    with spcam.Camera.replay(folder / "long.zarr") as camera:
        times_ms = [
            1000 * timed(partial(camera.seek, at))
            for at in np.random.default_rng(0).integers(frames, size=30)
        ]
    print(f"{frames} frames: median {np.median(times_ms):.0f} ms, worst {max(times_ms):.0f} ms")


if __name__ == "__main__":
    default_seconds = {latency: 10, remote: 3, changes: 1.5, throughput: 20, seek: 120, soak: 1800}
    benchmarks = {benchmark.__name__: benchmark for benchmark in (*default_seconds, startup, memory, grid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--seconds", type=float)
    arguments = parser.parse_args()
    chosen = benchmarks[arguments.benchmark]
    with tempfile.TemporaryDirectory() as scratch:
        chosen(arguments.seconds or default_seconds.get(chosen, 0), Path(scratch))
