"""The `device` and `threads` arguments."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from spcam.errors import InputError

CPU = torch.device("cpu")
_log = logging.getLogger(__name__)


def parse_device(name: str) -> torch.device | None:
    """The device that `name` requests, or None for "auto". Only a request for CUDA loads its driver."""
    if name == "auto":
        return None
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no GPU {name!r}: install its CUDA build, or use the device 'cpu'.")
    return torch.device(name if kind == "cuda" else kind)


def find_gpu() -> torch.device | None:
    """The default GPU, if there is one and it runs a kernel. This starts CUDA, which takes seconds."""
    if not torch.cuda.is_available():
        return None
    try:
        torch.ones(1, device="cuda").sum().item()
    except Exception as error:
        _log.warning("CUDA failed to start, so spcam continues on the CPU: %s", error)
        return None
    return torch.device("cuda")


def choose_device(name: str) -> torch.device:
    """The device for a long job such as training, for which "auto" means a GPU if one works."""
    return parse_device(name) or find_gpu() or CPU


@contextmanager
def torch_threads(threads: int | None) -> Iterator[None]:
    """Run eager torch on `threads` threads, if given."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
