"""The process that traces graphs. With no arguments, it exports the shipped graphs again.

python -m spcam.reconstruction.backends.compiler [SPEC_JSON DEVICE TENSOR_FILE OUTPUT_FILE]
"""

import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from spcam import walsh
from spcam.reconstruction.backends import graph_store
from spcam.reconstruction.examples import build_frame_example
from spcam.reconstruction.graphs import FrameGraph, GraphSpec, TrackerGraph, get_weights
from spcam.reconstruction.layout import build_layout
from spcam.reconstruction.methods import new_method, uses_prior
from spcam.reconstruction.model import shipped_model
from spcam.reconstruction.net import TrackingNet

_SHIPPED_METHODS = "net", "paper", "tikhonov", "direct"
MANIFEST_PATH = graph_store.SHIPPED_DIRECTORY / "manifest.json"


def list_shipped_specs() -> Iterator[GraphSpec]:
    yield from (GraphSpec("tracker", size) for size in walsh.SIZES)
    for method, size, estimates_noise in product(_SHIPPED_METHODS, walsh.SIZES, (False, True)):
        spec = GraphSpec(method, size, estimates_noise)
        yield spec
        if uses_prior(method):
            yield replace(spec, is_whole=True)
        if method == "net":
            yield replace(spec, detects_slopes=True)


def build_module(spec: GraphSpec) -> nn.Module:
    """The module that `spec` describes, with untrained weights."""
    method = new_method(spec.architecture, shipped_model().priors[spec.size], spec.patterns)
    method.estimates_noise = spec.estimates_noise
    module = TrackerGraph(method) if isinstance(method, TrackingNet) else FrameGraph(method)
    return module.eval().requires_grad_(False)


def build_arguments(spec: GraphSpec, module: nn.Module, patterns: int) -> list[Tensor]:
    """Arguments for tracing, with `patterns` pairs unless `spec` fixes their number."""
    if isinstance(module, TrackerGraph):
        return [torch.ones(1, module.PLANE_COUNT, spec.size**2), torch.ones(1, module.CLUE_COUNT)]
    prior = shipped_model().priors[spec.size]
    order = prior.order if spec.is_whole else prior.order[: spec.patterns or patterns]
    layout = build_layout(order, prior, uses_prior(spec.architecture))
    layout = layout._replace(slope_templates=torch.ones(2 * spec.detects_slopes, len(order)))
    return [*map(torch.tensor, build_frame_example(order, spec.size)), *layout.tensors()]


def export_spec(spec: GraphSpec) -> bytes:
    from spcam.reconstruction.backends.onnx_export import export_graph

    module = build_module(spec)
    return export_graph(module, build_arguments(spec, module, 41), build_arguments(spec, module, 97))


def _compile_spec(spec: GraphSpec, device: str, tensor_path: str, output_path: Path) -> None:
    from spcam.reconstruction.backends import fusion
    from spcam.reconstruction.backends.base import Program
    from spcam.reconstruction.backends.cuda_graph import upload_program

    tensors, module = load_file(tensor_path), build_module(spec)

    def get_tensors(kind: str) -> list[Tensor]:
        return [tensors[f"{kind}.{n}"] for n in range(sum(name.startswith(kind) for name in tensors))]

    for name, values in get_weights(module).items():
        values.copy_(tensors[f"weight.{name}"])
    module, fixed = upload_program(Program(module, list, get_tensors("constant")), torch.device(device))
    inputs = [values.to(device) for values in get_tensors("input")]
    fusion.compile_kernels(*fusion.trace_module(module, inputs, fixed), output_path)


def export_shipped_graphs() -> None:
    for path in graph_store.SHIPPED_DIRECTORY.glob("*.onnx"):
        path.unlink()
    specs = list(list_shipped_specs())
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for spec, graph in zip(specs, pool.map(export_spec, specs), strict=True):
            (graph_store.SHIPPED_DIRECTORY / f"{spec.name}.onnx").write_bytes(graph)
    MANIFEST_PATH.write_text(json.dumps({"fingerprint": graph_store.fingerprint_traced_code()}) + "\n")


def main(spec_json: str, device: str, tensor_path: str, output_path: str) -> None:
    if os.name == "posix":
        os.nice(10)  # below the priority of the driver processes
    torch.set_num_threads(1)
    spec = GraphSpec(**json.loads(spec_json))
    if device == "cpu":
        Path(output_path).write_bytes(export_spec(spec))
    else:
        _compile_spec(spec, device, tensor_path, Path(output_path))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else export_shipped_graphs()
