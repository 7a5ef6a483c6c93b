import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import spcam
from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.evaluation.quality import METHODS
from spcam.reconstruction.backends import graph_store, selection
from spcam.reconstruction.backends.adaptive import Reference
from spcam.reconstruction.backends.cuda_graph import CudaGraphBackend

pytestmark = pytest.mark.gpu
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
ALPHA = 50


@pytest.fixture(autouse=True)
def adopt_every_upgrade(monkeypatch):
    """Each upgrade is timed before the current backend. Other tests may be loading the GPU meanwhile."""
    durations_s = itertools.count()
    monkeypatch.setattr(Reference, "time_backend", lambda *_: next(durations_s))


def assert_same_images(actual, expected):
    """Single pixels differ where an 8-bit activation rounds the other way."""
    errors = np.abs(np.subtract(actual, expected)) / ALPHA
    assert np.square(errors).mean() ** 0.5 < 0.002 and errors.max() < 0.04


def measure_scenes(scenes, order):
    return detect(ALPHA * mean_readings(scenes, order), np.random.default_rng(0))


def build_pair(*arguments, **options):
    return [spcam.Reconstructor(*arguments, **options, device=device) for device in ("cpu", "cuda")]


@pytest.mark.parametrize("method", [*METHODS, "tv", "lsqr"])
@pytest.mark.parametrize(("size", "patterns"), [(32, 1024), (64, 512), (128, 1500)])
def test_frames_and_batches_equal_the_cpus(draw_scenes, method, size, patterns):
    cpu, gpu = build_pair(patterns, size, method, noise=IDEAL)
    counts = measure_scenes(draw_scenes(4, size), cpu.order)
    assert gpu.device == "cuda"
    for noise in (IDEAL, None):
        expected, solver = cpu.with_noise(noise).solve(counts), gpu.with_noise(noise)
        assert_same_images([solver(frame) for frame in counts], expected.image)
        batch = solver.solve(counts.astype(np.uint32))
        assert_same_images(batch.image, expected.image)
        assert np.allclose([batch.alpha, batch.misfit], [expected.alpha, expected.misfit], 0.02, 1e-3)


@pytest.mark.parametrize("wavelength_count", [1, 20, 600])
def test_cubes_are_as_good_as_the_cpus_and_stay_valid(draw_scenes, wavelength_count):
    cpu, gpu = build_pair(noise=IDEAL)
    spectra = np.exp(-(((np.linspace(0, 1, wavelength_count) - np.c_[[0.1, 0.5, 0.9]]) / 0.3) ** 2)) / 2
    bands = np.tensordot(spectra.T, draw_scenes(3), 1)
    counts = measure_scenes(bands, cpu.order).T
    cubes = [solver.cube(counts) for solver in (cpu, gpu)]
    gpu.cube(counts[:, ::-1] * 3)  # must not overwrite the earlier result
    cpu_db, gpu_db = (psnr_db(np.moveaxis(cube, -1, 0) / ALPHA, bands).mean() for cube in cubes)
    assert gpu_db == pytest.approx(cpu_db, abs=0.03)


@needs_triton
@pytest.mark.parametrize(("size", "patterns", "noise"), [(64, 512, IDEAL), (32, 1024, None)])
def test_fused_kernels_equal_the_cpu_and_are_cached(draw_scenes, monkeypatch, size, patterns, noise):
    cpu, gpu = build_pair(patterns, size, noise=noise)
    gpu.finish_tuning()
    assert gpu.backend == "fused CUDA graph"
    monkeypatch.setattr(graph_store, "compile_kernels", None)
    restarted = spcam.Reconstructor(patterns, size, noise=noise, device="cuda")
    restarted.finish_tuning()
    assert restarted.backend == "fused CUDA graph"
    counts = measure_scenes(draw_scenes(40, size), cpu.order)
    with ThreadPoolExecutor(4) as pool:
        assert_same_images(list(pool.map(restarted, counts)), cpu(counts))


def test_the_tracker_equals_the_cpus(draw_scenes):
    cpu, gpu = (spcam.Tracker(noise=IDEAL, device=device) for device in ("cpu", "cuda"))
    for update in range(20):
        if update == 10:
            gpu.finish_tuning()
        indices = cpu.schedule()
        counts = measure_scenes(draw_scenes(1), indices)[0]
        assert_same_images(gpu.update(indices, counts), cpu.update(indices, counts))
    assert gpu._display.backend.name == "fused " * bool(find_spec("triton")) + "CUDA graph"


def test_without_triton_the_unfused_graph_serves(monkeypatch, caplog):
    monkeypatch.setattr(selection, "find_spec", lambda _name: None)
    solver = spcam.Reconstructor(device="cuda")
    solver.finish_tuning()
    assert solver.backend == "CUDA graph" and not caplog.text


def test_auto_continues_on_the_cpu_after_a_failed_capture(draw_scenes, monkeypatch, caplog):
    monkeypatch.setattr(selection, "find_spec", lambda _name: None)
    with monkeypatch.context() as patch:
        patch.setattr(CudaGraphBackend, "_record_step", lambda self: self._device_input.sum().item())
        solver = spcam.Reconstructor(noise=IDEAL)
        solver.finish_tuning()
    assert solver.device == "cpu" and "CUDA failed" in caplog.text
    assert torch.rand(9, device="cuda").std() > 0  # the caller's own CUDA work continues
    counts = measure_scenes(draw_scenes(1), solver.order)[0]
    assert_same_images(spcam.Reconstructor(noise=IDEAL, device="cuda")(counts), solver(counts))


def test_a_process_exits_cleanly_during_an_upgrade():
    code = """if True:
        import time, spcam
        solver, start_s = spcam.Reconstructor(333), time.monotonic()
        while time.monotonic() - start_s < 1.2:
            solver(range(666))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
