"""Fuses a module's operations into a few Triton kernels, with the compiler behind `torch.compile`.

At these sizes every kernel costs about the same. Library kernels cannot be fused with their neighbours, so
small matrix products and convolutions are first rewritten as products and sums, which can.
"""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor import standalone_compile
from torch._inductor.standalone_compile import CompiledArtifact
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from spcam.reconstruction.backends.cuda_graph import pack_tensors, unpack_tensors
from spcam.reconstruction.graphs import call_with_weights

_MAX_PRODUCTS = 2**24  # beyond this, cuBLAS and cuDNN are faster
_COMPILER_OPTIONS: dict[str, Any] = {"split_reductions": False, "compile_threads": 1}


def _decompose_product(left: Tensor, right: Tensor) -> Any:
    if left.numel() * right.shape[-1] > _MAX_PRODUCTS:
        return NotImplemented
    return (left.unsqueeze(-2) * right.mT.unsqueeze(-3)).sum(-1)


def _decompose_affine(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return left @ right + bias


def _decompose_convolution(
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
) -> Any:
    product_count = weight.numel() * images[:, 0].numel() // (stride[0] * stride[1])
    is_depthwise = groups == images.shape[1] == len(weight)
    if transposed or max(dilation) > 1 or not (groups == 1 or is_depthwise) or product_count > _MAX_PRODUCTS:
        return NotImplemented
    height, width = weight.shape[2:]
    padded = functional.pad(
        images.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0])
    )
    windows = padded.unfold(1, height, stride[0]).unfold(2, width, stride[1])
    products = windows.unsqueeze(4 if is_depthwise else 3) * weight  # (batch, y, x, out, in, height, width)
    if height * width > 9:
        result = products.sum((4, 5, 6))
    else:  # unrolled taps leave a short reduction over contiguous channels
        taps = [products[..., row, column] for row, column in product(range(height), range(width))]
        result = sum(taps[1:], taps[0]).sum(4)
    return (result if bias is None else result + bias).permute(0, 3, 1, 2)


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.mm.default: _decompose_product,
    torch.ops.aten.bmm.default: _decompose_product,
    torch.ops.aten.addmm.default: _decompose_affine,
    torch.ops.aten.convolution.default: _decompose_convolution,
}


def trace_module(
    module: nn.Module, inputs: Sequence[Tensor], fixed: Sequence[Tensor]
) -> tuple[GraphModule, list[Tensor]]:
    """A graph from (packed inputs, *fixed) to (packed outputs,), and arguments for it.

    `fixed` holds the constants followed by the weights.
    """
    shapes = [tensor.shape for tensor in inputs]

    def call_packed(*tensors: Tensor) -> tuple[Tensor]:
        return (pack_tensors(call_with_weights(module, [*unpack_tensors(tensors[0], shapes), *tensors[1:]])),)

    arguments = [pack_tensors(inputs), *(tensor.detach() for tensor in fixed)]
    with torch.no_grad():
        return make_fx(call_packed, _DECOMPOSITIONS, tracing_mode="fake")(*arguments), arguments


def compile_kernels(graph: GraphModule, arguments: list[Tensor], path: Path) -> None:
    with torch.no_grad():
        options = {"config_patches": _COMPILER_OPTIONS}
        compiled = standalone_compile(
            graph, [*arguments], dynamic_shapes="from_example_inputs", options=options
        )
        compiled(*arguments)  # tunes the kernels' launch parameters
    compiled.save(path=str(path))


def load_kernels(path: Path) -> Callable[..., Sequence[Tensor]]:
    return CompiledArtifact.load(path=str(path))
