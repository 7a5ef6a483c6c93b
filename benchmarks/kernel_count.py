"""Counts the GPU kernels of each shipped method at 64 x 64 and M = 512, with no GPU.

python benchmarks/kernel_count.py

Before fusion, each torch operation other than a view is at least one kernel. For the fused count, torch's
compiler schedules the graph for Triton and stops before it builds anything.
"""

from contextlib import suppress
from unittest.mock import patch

import torch
from torch._inductor import compile_fx, config, graph, scheduler
from torch.fx.experimental.proxy_tensor import make_fx

from spcam.evaluation.table import Table
from spcam.reconstruction.backends import compiler, fusion
from spcam.reconstruction.graphs import GraphSpec, get_weights


class ScheduledError(BaseException):
    """Ends a compilation once its kernels are known."""


def count_unfused(module, tensors) -> int:
    nodes = make_fx(lambda *given: module(*given))(*tensors).graph.nodes
    operations = [node.target for node in nodes if isinstance(node.target, torch._ops.OpOverload)]
    return sum(not each.is_view and each != torch.ops.aten._unsafe_view.default for each in operations)


def count_fused(module, tensors, input_count) -> int:
    counts = []

    def record_schedule(lowering):
        lowering.init_wrapper_code()
        lowering._update_scheduler()
        nodes = lowering.scheduler.nodes
        counts.append(sum(not isinstance(node, scheduler.NopKernelSchedulerNode) for node in nodes))
        raise ScheduledError

    fixed = [*tensors[input_count:], *get_weights(module).values()]
    traced, arguments = fusion.trace_module(module, tensors[:input_count], fixed)
    with (
        config.patch(fusion._COMPILER_OPTIONS | {"cpu_backend": "triton", "force_disable_caches": True}),
        patch.object(graph.GraphLowering, "compile_to_module", record_schedule),
        suppress(ScheduledError),
    ):
        compile_fx.compile_fx(traced, arguments)
    return counts[0]


def main() -> None:
    torch.set_grad_enabled(False)
    rows = []
    for architecture in ("net", "tracker", "paper", "tikhonov", "direct"):
        spec = GraphSpec(architecture, 64)
        module = compiler.build_module(spec).to(memory_format=torch.channels_last)
        tensors = compiler.build_arguments(spec, module, 512)
        counts = count_unfused(module, tensors), count_fused(module, tensors, min(len(tensors), 5))
        rows.append([architecture, *map(str, counts)])
    print(Table("GPU kernels", ["method", "operations", "fused kernels"], rows).markdown())


if __name__ == "__main__":
    main()
