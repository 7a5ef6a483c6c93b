"""The CPU's fast path: onnxruntime runs an exported graph."""

import threading
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime

from spcam.arrays import Array
from spcam.reconstruction.backends.base import Program
from spcam.reconstruction.devices import CPU
from spcam.reconstruction.graphs import get_weights

WEIGHTS_LOCATION = "weights"  # of a graph's external data; no such file exists
_wrap_array = onnxruntime.OrtValue.ortvalue_from_numpy
_sessions: WeakValueDictionary[object, onnxruntime.InferenceSession] = WeakValueDictionary()


def _create_session(path: Path, program: Program, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.enable_mem_reuse = False  # with buffers this small it only costs time
    weights = b"".join(values.numpy().tobytes() for values in get_weights(program.module).values())
    options.add_external_initializers_from_files_in_memory([WEIGHTS_LOCATION], [weights], [len(weights)])
    return onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])


class OnnxBackend:
    name, device = "onnxruntime", CPU

    def __init__(self, program: Program, path: Path, threads: int) -> None:
        key = path, program.model_id, threads
        self._session = _sessions[key] = _sessions.get(key) or _create_session(path, program, threads)
        self._inputs = [values.copy() for values in program.build_example()]
        # onnxruntime works in place on these arrays, so they must outlive the binding.
        self._arrays = self._inputs + [tensor.contiguous().numpy() for tensor in program.constants]
        feed = {port.name: self._arrays[int(port.name)] for port in self._session.get_inputs()}
        self._outputs = [np.array(result) for result in self._session.run(None, feed)]
        self._binding = self._session.io_binding()
        for name, values in feed.items():
            self._binding.bind_ortvalue_input(name, _wrap_array(values))
        for port, buffer in zip(self._session.get_outputs(), self._outputs, strict=True):
            self._binding.bind_ortvalue_output(port.name, _wrap_array(buffer))
        self._lock = threading.Lock()  # guards the buffers

    def run(self, *inputs: Array) -> Sequence[Array]:
        with self._lock:
            for buffer, values in zip(self._inputs, inputs, strict=True):
                buffer[...] = values
            self._session.run_with_iobinding(self._binding)
            return [buffer.copy() for buffer in self._outputs]
