"""The process-wide state that CUDA work needs."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

# A capture fails if another thread captures or synchronises the device, as the tuning of kernels does.
CAPTURE_LOCK = threading.RLock()
_tf32_lock = threading.Lock()
_tf32_settings: list[bool] = []  # the caller's, then False for each further thread that has disabled it


@contextmanager
def disable_tf32() -> Iterator[None]:
    """cuDNN rounds to TF32 by default, which makes many 8-bit activations differ from those of a CPU."""
    with _tf32_lock:
        _tf32_settings.append(torch.backends.cudnn.allow_tf32)
        torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        with _tf32_lock:
            torch.backends.cudnn.allow_tf32 = _tf32_settings.pop()


def _record_graph(step: Callable[[], object], memory_pool: tuple[int, int] | None) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(memory_pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
    try:
        step()
    finally:
        graph.capture_end()
    return graph


def capture_graph(
    step: Callable[[], object], stream: torch.cuda.Stream, memory_pool: tuple[int, int] | None = None
) -> torch.cuda.CUDAGraph:
    """Record the kernels of `step`, which must have run on `stream` before. This does not run them."""
    with CAPTURE_LOCK, torch.cuda.stream(stream):
        stream.synchronize()
        collects_garbage = gc.isenabled()
        gc.disable()  # destroying an old graph or pinned buffer would invalidate the capture
        try:
            return _record_graph(step, memory_pool)
        except RuntimeError:
            # torch's random generator stays in capture mode until a capture succeeds.
            with suppress(RuntimeError):
                _record_graph(lambda: torch.zeros(1, device=stream.device), None)
            raise
        finally:
            if collects_garbage:
                gc.enable()
