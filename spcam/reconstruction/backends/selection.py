"""Which backends serve a program for each value of the `device` argument."""

import logging
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import torch

from spcam.errors import SpcamError
from spcam.reconstruction.backends import graph_store
from spcam.reconstruction.backends.adaptive import AdaptiveBackend, Reference, Upgrade
from spcam.reconstruction.backends.base import Backend, Program
from spcam.reconstruction.backends.cuda_graph import CudaGraphBackend
from spcam.reconstruction.backends.eager import EagerBackend
from spcam.reconstruction.devices import CPU, find_gpu

_log = logging.getLogger(__name__)
_get_gpu = cache(find_gpu)  # so that a failure to start is logged once


def _load_cached(path: Path, load_backend: Callable[[Path], Backend]) -> Backend | None:
    """None if the file is not there. A file in the cache that does not load is deleted, to be made again."""
    if not path.exists():
        return None
    try:
        return load_backend(path)
    except Exception as error:
        _log.warning("Cannot use %s: %s", path, error)
        if path.parent != graph_store.SHIPPED_DIRECTORY:
            path.unlink(missing_ok=True)
        return None


def _load_onnx_backend(program: Program, threads: int, path: Path) -> Backend:
    from spcam.reconstruction.backends.onnx_runtime import OnnxBackend

    return Reference(program).verify_backend(OnnxBackend(program, path, threads))


def _select_cpu_backends(program: Program, threads: int) -> tuple[Backend, list[Upgrade]]:
    eager = EagerBackend(program, CPU, threads)
    if not (spec := program.spec):
        return eager, []
    path, load_backend = graph_store.get_onnx_path(spec), partial(_load_onnx_backend, program, threads)
    if backend := _load_cached(path, load_backend):
        return backend, []
    export = Upgrade("The export to ONNX", lambda: load_backend(graph_store.export_onnx(spec)))
    return eager, [] if path.exists() else [export]


def _build_gpu_backend(program: Program, device: torch.device | None) -> Backend | None:
    if not (gpu := device or _get_gpu()):
        return None
    return CudaGraphBackend(program, gpu) if program.is_capturable else EagerBackend(program, gpu)


def _build_fused_backend(program: Program, device: torch.device | None) -> Backend | None:
    if not (gpu := device or _get_gpu()) or not find_spec("triton"):
        return None

    def load_backend(path: Path) -> Backend:
        from spcam.reconstruction.backends.fusion import load_kernels

        with torch.cuda.device(gpu):
            torch.cuda.current_stream().synchronize()  # binds the context to this thread, for the loader
            return CudaGraphBackend(program, gpu, load_kernels(path))

    cached = _load_cached(graph_store.get_kernels_path(program, gpu), load_backend)
    return cached or load_backend(graph_store.compile_kernels(program, gpu))


def build_backend(
    program: Program, device: torch.device | None, threads: int, cpu_backend: Backend | None = None
) -> AdaptiveBackend:
    """With `device` None, work starts on the CPU, and moves to a GPU if that proves faster.

    `cpu_backend` replaces the usual choice for the CPU.
    """
    upgrades: list[Upgrade] = []
    if device is None or device == CPU:
        initial, upgrades = (cpu_backend, []) if cpu_backend else _select_cpu_backends(program, threads)
    else:
        try:
            backend = _build_gpu_backend(program, device)
            assert backend
            initial = Reference(program).verify_backend(backend)
        except Exception as error:
            raise SpcamError(f"Cannot use the device {device}: {error} Choose 'auto' or 'cpu'.") from error
    if device is None:
        upgrades.insert(0, Upgrade("CUDA", partial(_build_gpu_backend, program, device)))
    if device != CPU and program.spec:
        upgrades.append(Upgrade("The fusion of CUDA kernels", partial(_build_fused_backend, program, device)))
    return AdaptiveBackend(program, initial, upgrades)
