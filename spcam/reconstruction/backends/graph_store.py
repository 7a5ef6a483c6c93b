"""Where exported graphs and compiled kernels are: shipped with the package, or in the user's cache.

A subprocess makes what is missing. torch's tracers change global state and hold the GIL for seconds, so in
this process they would disturb the live image.
"""

import ast
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from dataclasses import asdict
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import save_file

from spcam.errors import SpcamError
from spcam.reconstruction.backends.base import Program
from spcam.reconstruction.graphs import GraphSpec, get_weights

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
SHIPPED_DIRECTORY = _PACKAGE_DIRECTORY.parent / "models" / "graphs"
# The modules whose code is traced into graphs, or shapes the tracing.
TRACED_MODULES = (
    "__init__", "blocks", "eight_bit", "graphs", "layout", "learned", "linear", "net", "noise_estimation",
    "noise_layout", "paper", "refiners", "slopes", "tensor_ops", "backends/onnx_export",
)  # fmt: skip
_compiler_lock = threading.Lock()  # one subprocess at a time leaves the other cores to the drivers
_compilers: set[subprocess.Popen[str]] = set()
_is_exiting = threading.Event()


def fingerprint_source(*sources: str) -> str:
    """A hash of Python code that ignores comments, docstrings and formatting."""
    digest = hashlib.sha256()
    for source in sources:
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value = ast.Constant("")
        digest.update(ast.unparse(tree).encode())
    return digest.hexdigest()[:16]


@cache
def fingerprint_traced_code(*more_modules: str) -> str:
    paths = (_PACKAGE_DIRECTORY / f"{name}.py" for name in (*TRACED_MODULES, *more_modules))
    return fingerprint_source(*(path.read_text("utf-8") for path in paths))


def _get_cache_directory() -> Path:
    if directory := os.environ.get("SPCAM_CACHE"):
        return Path(directory)
    import platformdirs

    return platformdirs.user_cache_path("spcam", appauthor=False)


def get_onnx_path(spec: GraphSpec) -> Path:
    """The shipped graph, or else the path in the cache, which need not exist."""
    shipped = SHIPPED_DIRECTORY / f"{spec.name}.onnx"
    if shipped.exists():
        return shipped
    return _get_cache_directory() / f"{spec.name}-{fingerprint_traced_code()}.onnx"


def export_onnx(spec: GraphSpec) -> Path:
    """Export the graph to the cache, unless it is there."""
    path = get_onnx_path(spec)
    _run_compiler(spec, path, "cpu", {})
    return path


def get_kernels_path(program: Program, device: torch.device) -> Path:
    """Fused kernels are specific to the shapes, the GPU and torch's version, but not to the weights."""
    assert program.spec
    shapes = (
        [values.shape for values in program.build_example()],
        [values.shape for values in program.constants],
    )
    code = fingerprint_traced_code("backends/fusion", "backends/cuda_graph")
    gpu = device.index or 0, torch.cuda.get_device_name(device)
    key = shapes, code, torch.__version__, sys.version, gpu
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    return _get_cache_directory() / f"{program.spec.name}-{digest}.kernels"


def compile_kernels(program: Program, device: torch.device) -> Path:
    assert program.spec
    path = get_kernels_path(program, device)
    tensors = {f"input.{n}": torch.from_numpy(values) for n, values in enumerate(program.build_example())}
    tensors |= {f"constant.{n}": values for n, values in enumerate(program.constants)}
    tensors |= {f"weight.{name}": values for name, values in get_weights(program.module).items()}
    _run_compiler(program.spec, path, str(device), tensors)
    return path


def _run_compiler(spec: GraphSpec, path: Path, device: str, tensors: dict[str, torch.Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _compiler_lock, tempfile.TemporaryDirectory(dir=path.parent) as directory:
        if path.exists():  # another backend was waiting for the same file
            return
        tensor_path, output_path = Path(directory, "tensors"), Path(directory, "output")
        save_file({name: values.contiguous().clone() for name, values in tensors.items()}, tensor_path)
        arguments = json.dumps(asdict(spec)), device, str(tensor_path), str(output_path)
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "spcam.reconstruction.backends.compiler", *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            _compilers.add(process)
            if _is_exiting.is_set():
                process.kill()
            log, _ = process.communicate()
            _compilers.remove(process)
        if process.returncode:
            raise SpcamError(f"Compiling {spec.name} ended with status {process.returncode}: {log[-1000:]}")
        output_path.replace(path)


def stop_compilers() -> None:
    _is_exiting.set()
    for process in list(_compilers):
        process.kill()
