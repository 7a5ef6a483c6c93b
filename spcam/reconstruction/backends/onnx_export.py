"""Exports a module to ONNX without its weights, which `OnnxBackend` supplies."""

import logging
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import onnx
import torch
from torch import Tensor, nn

from spcam.reconstruction.backends.onnx_runtime import WEIGHTS_LOCATION
from spcam.reconstruction.graphs import call_with_weights, get_weights


class _WeightsAsInputs(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._call = partial(call_with_weights, module)  # not a submodule, so that it has no weights

    def forward(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self._call(tensors)


def _declare_external_weights(graph: onnx.GraphProto, weights: Sequence[Tensor]) -> None:
    """Turn the last inputs into constants, stored one after another, so that onnxruntime can pack them."""
    ports = graph.input[-len(weights) :]
    offsets = accumulate((values.nbytes for values in weights), initial=0)
    used_names = {name for node in graph.node for name in node.input}
    for port, values, offset in zip(ports, weights, offsets, strict=False):
        if port.name in used_names:
            constant = graph.initializer.add(
                name=port.name,
                dims=values.shape,
                data_type=port.type.tensor_type.elem_type,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            for key, value in {
                "location": WEIGHTS_LOCATION,
                "offset": offset,
                "length": values.nbytes,
            }.items():
                constant.external_data.add(key=key, value=str(value))
    variable_ports = [port for port in graph.input[: -len(weights)] if port.name in used_names]
    del graph.input[:]
    graph.input.extend(variable_ports)


def export_graph(module: nn.Module, example: Sequence[Tensor], other_example: Sequence[Tensor]) -> bytes:
    """Inputs are named by their index. An axis is dynamic if its length differs between the two examples."""
    weights = list(get_weights(module).values())
    tensors = (*example, *weights)
    dynamic_axes = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis in range(one.ndim) if one.shape[axis] != other.shape[axis]}
        for one, other in zip(tensors, (*other_example, *weights), strict=True)
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports optional packages that are absent
    with warnings.catch_warnings(action="ignore"):
        exported = torch.onnx.export(
            _WeightsAsInputs(module).eval(),
            (tensors,),
            input_names=[str(index) for index in range(len(tensors))],
            dynamic_shapes=(dynamic_axes,) if any(dynamic_axes) else None,
            verbose=False,
        )
    assert exported is not None
    model = exported.model_proto
    _declare_external_weights(model.graph, weights)
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with the exporting machine's paths
    return bytes(model.SerializeToString())
