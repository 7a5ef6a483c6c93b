"""Muon (Jordan et al., 2024) for small layers: momentum, orthogonalised before each step.

torch's own version takes only two-dimensional weights.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps that push every singular value of (count, rows, columns) towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[nn.Parameter], lr: Tensor, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([weight.grad.flatten(1) for weight in weights])
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalise(gradients.lerp(momentum, _MOMENTUM))
            # This size of step lets Muon and Adam share one learning rate.
            scale = 0.2 * max(gradients.shape[1:]) ** 0.5
            updates = scale * updates + group["weight_decay"] * torch.stack([w.flatten(1) for w in weights])
            for weight, update in zip(weights, group["lr"] * updates, strict=True):
                weight.sub_(update.reshape(weight.shape))
