"""The backends, the choice between them, and the shipped graphs. tests/gpu covers a real GPU."""

import json
import threading
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import spcam
from spcam.evaluation.quality import METHODS
from spcam.reconstruction import devices
from spcam.reconstruction.backends import adaptive, compiler, cuda_graph, graph_store, onnx_runtime, selection
from spcam.reconstruction.backends.adaptive import AdaptiveBackend, Upgrade
from spcam.reconstruction.backends.base import Program
from spcam.reconstruction.examples import build_frame_example
from spcam.reconstruction.graphs import GraphSpec, get_weights
from spcam.reconstruction.model import shipped_model

IDEAL = spcam.Noise()
ONES = np.ones(3, np.float32)
STORED_MODEL = Path(__file__).with_name("model-v1.safetensors")


class Doubling(torch.nn.Module):
    def forward(self, values):
        return (2 * values,)


PROGRAM = Program(Doubling(), lambda: [ONES], [])


class FakeBackend:
    """Takes `duration_s` on the clock of the `clock` fixture."""

    def __init__(self, clock, name, duration_s, factor=2):
        self.clock, self.name, self.duration_s, self.factor = clock, name, duration_s, factor
        self.device, self.error = torch.device("cpu"), None

    def run(self, values):
        if self.error:
            raise self.error
        self.clock.now_s += self.duration_s
        return [self.factor * values]


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now_s = 1.0

        def monotonic(self):
            return self.now_s

        perf_counter = monotonic

    monkeypatch.setattr(adaptive, "time", clock := Clock())
    return clock


def build_adaptive(clock, build_upgrade):
    return AdaptiveBackend(PROGRAM, FakeBackend(clock, "initial", 0.001), [Upgrade("CUDA", build_upgrade)])


def test_the_shipped_graphs_are_current():
    manifest = json.loads(compiler.MANIFEST_PATH.read_text())
    assert manifest["fingerprint"] == graph_store.fingerprint_traced_code(), (
        "run: python -m spcam.reconstruction.backends.compiler"
    )
    shipped = {path.stem for path in graph_store.SHIPPED_DIRECTORY.glob("*.onnx")}
    assert shipped == {spec.name for spec in compiler.list_shipped_specs()}


def test_the_fingerprint_follows_code_and_ignores_comments_docstrings_and_formatting():
    original = graph_store.fingerprint_source('def f(x):\n    """Old."""\n    return x + 1')
    assert graph_store.fingerprint_source('# new\ndef f(x):\n  """New."""\n  return (x+1)  # new') == original
    assert graph_store.fingerprint_source('def f(x):\n    """Old."""\n    return x + 2') != original


@pytest.mark.parametrize("size", [32, 64, 128])
def test_every_shipped_method_starts_on_a_verified_graph_with_an_empty_cache(size, monkeypatch, tmp_path):
    monkeypatch.setenv("SPCAM_CACHE", str(tmp_path))
    for method in METHODS:
        for patterns in (1, 500, size * size):
            solver = spcam.Reconstructor(patterns, size, method)
            assert solver.backend == solver.with_noise(IDEAL).backend == "onnxruntime"
    assert spcam.Tracker(size)._display.backend.name == "onnxruntime"
    assert not list(tmp_path.iterdir())


def test_a_retrained_model_runs_on_the_shipped_graph_with_its_own_weights():
    shipped = shipped_model()
    model = replace(shipped, weights=shipped.weights | {"network.dials.bias": np.float32([3, 0, 0])})
    original, retrained = (spcam.Reconstructor(model=each, noise=IDEAL) for each in (shipped, model))
    counts = build_frame_example(original.order, 64)[0][0]
    assert retrained.backend == "onnxruntime"
    assert np.abs(retrained(counts) - original(counts)).max() > 0.1


def test_an_unshipped_graph_is_exported_in_a_subprocess_and_a_damaged_one_again(monkeypatch, tmp_path):
    monkeypatch.setenv("SPCAM_CACHE", str(tmp_path))
    path = graph_store.get_onnx_path(GraphSpec("net-format1", 32, estimates_noise=True))
    path.write_bytes(b"damaged")
    solver = spcam.Reconstructor(600, 32, model=STORED_MODEL, device="cpu")
    counts = build_frame_example(solver.order, 32)[0][0]
    assert solver.backend == "eager torch"
    expected = solver(counts)
    solver.finish_tuning()
    assert list(tmp_path.iterdir()) == [path]
    restarted = spcam.Reconstructor(700, 32, model=STORED_MODEL, device="cpu")
    assert restarted.backend == "onnxruntime"
    assert np.allclose(solver(counts), expected, atol=1e-3)


def test_a_graph_that_disagrees_with_torch_is_not_used(monkeypatch, caplog):
    run = onnx_runtime.OnnxBackend.run
    monkeypatch.setattr(onnx_runtime.OnnxBackend, "run", lambda *given: [1.02 * each for each in run(*given)])
    solver = spcam.Reconstructor(1, 32, "direct", device="cpu")
    assert solver([2048, 0]) == pytest.approx(2)
    assert solver.backend == "eager torch" and "disagrees with eager torch by 2.00%" in caplog.text


def test_a_short_job_starts_no_upgrade_and_a_long_one_never_waits_for_it(clock):
    started, released = threading.Event(), threading.Event()

    def build_upgrade():
        started.set()
        assert released.wait(60)
        return FakeBackend(clock, "upgraded", 0.0001)

    backend = build_adaptive(clock, build_upgrade)
    for _ in range(900):
        backend.run(ONES)
    assert not started.is_set()
    for _ in range(200):
        backend.run(ONES)
    assert started.wait(60) and backend.name == "initial"
    released.set()
    deadline_s = time.monotonic() + 60
    while backend.name != "upgraded":
        assert time.monotonic() < deadline_s, "timed out after 60 s waiting for the upgrade"
        assert backend.run(ONES)[0] == pytest.approx(2)


def test_a_slower_upgrade_is_not_adopted(clock, caplog):
    backend = build_adaptive(clock, lambda: FakeBackend(clock, "upgraded", 0.002))
    backend.finish_upgrades()
    assert backend.name == "initial" and not caplog.text


@pytest.mark.parametrize(
    ("stage", "reason"),
    [("build", "out of memory"), ("capture", "out of memory"), ("result", "disagrees"), ("nan", "disagrees")],
)
def test_a_failed_upgrade_is_logged_and_the_work_continues(clock, caplog, stage, reason):
    upgraded = FakeBackend(clock, "upgraded", 0, {"result": 2.1, "nan": np.nan}.get(stage, 2))
    upgraded.error = RuntimeError("out of memory") if stage == "capture" else None

    def build_upgrade():
        if stage == "build":
            raise RuntimeError("out of memory")
        return upgraded

    backend = build_adaptive(clock, build_upgrade)
    backend.finish_upgrades()
    assert backend.run(ONES)[0] == pytest.approx(2)
    assert "CUDA failed, so spcam continues with initial on cpu" in caplog.text and reason in caplog.text


def test_a_backend_that_fails_in_use_loses_no_frame(clock, caplog):
    upgraded = FakeBackend(clock, "upgraded", 0)
    backend = build_adaptive(clock, lambda: upgraded)
    backend.finish_upgrades()
    assert backend.name == "upgraded"
    upgraded.error = RuntimeError("the GPU fell off the bus")
    assert backend.run(ONES)[0] == pytest.approx(2)
    assert backend.name == "initial" and "fell off the bus" in caplog.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs CUDA to fail")
def test_auto_continues_on_the_cpu_if_cuda_is_reported_but_does_not_start(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(selection, "_get_gpu", cache(devices.find_gpu))
    solver = spcam.Reconstructor(1, 32, "direct")
    solver.finish_tuning()
    assert solver.device == "cpu" and solver([2048, 0]) == pytest.approx(2)
    assert caplog.text.count("CUDA failed to start") == 1
    assert devices.choose_device("auto") == devices.CPU
    with pytest.raises(spcam.SpcamError, match="Cannot use the device cuda"):
        spcam.Reconstructor(1, 32, "direct", device="cuda")


@pytest.mark.parametrize("architecture", [*METHODS, "net-format1", "tracker"])
def test_the_graph_for_fusion_reads_no_value_and_equals_the_module(architecture):
    from spcam.reconstruction.backends import fusion

    torch.manual_seed(0)
    spec = GraphSpec(architecture, 32, estimates_noise=True)
    module = compiler.build_module(spec)
    for parameter in module.parameters():
        parameter += 0.02 * torch.randn_like(parameter)  # untrained heads are zero
    tensors = compiler.build_arguments(spec, module, 50)
    if architecture == "tracker":
        tensors = [torch.rand_like(tensor) for tensor in tensors]
    graph, arguments = fusion.trace_module(module, tensors[:2], [*tensors[2:], *get_weights(module).values()])
    expected = fusion.pack_tensors(module(*tensors))
    assert (graph(*arguments)[0] - expected).abs().max() < 2e-3 * expected.abs().max()
    library_calls = {
        torch.ops.aten.mm.default,
        torch.ops.aten.bmm.default,
        torch.ops.aten.convolution.default,
    }
    assert not library_calls & {node.target for node in graph.graph.nodes}


@pytest.mark.parametrize("max_staged_values", [0, 10**6])
def test_the_cuda_backend_packs_its_buffers_and_returns_owned_results(monkeypatch, max_staged_values):
    """On the CPU, with a graph whose replay runs the recorded step again."""
    empty, solver = torch.empty, spcam.Reconstructor(50, 32, noise=IDEAL, device="cpu")
    monkeypatch.setattr(cuda_graph, "_MAX_STAGED_VALUES", max_staged_values)
    monkeypatch.setattr(torch, "empty", lambda shape, pin_memory: empty(shape))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.clone())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "Stream", Mock())
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Mock(replay=backend._record_step))
    program = solver._backends._program
    backend = cuda_graph.CudaGraphBackend(program, devices.CPU)
    counts, *detector = program.build_example()
    results = [backend.run(scale * counts.astype(int), *detector) for scale in (1, 3)]
    for scale, (image, alpha, misfit) in zip((1, 3), results, strict=True):
        expected = solver.solve(scale * counts[0])
        assert np.allclose(image[0], expected.image, rtol=0.01)
        assert [alpha.item(), misfit.item()] == pytest.approx([expected.alpha, expected.misfit], rel=0.01)
