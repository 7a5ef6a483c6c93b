"""Training from pairs of readings and true images, in one step or in two (Shang et al., 2021)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from spcam.reconstruction.blocks import FullyConnected, TwoStage, from_centred
from spcam.training.loop import Budget, Session
from spcam.training.similarity import rmse_and_dssim

BATCH = 16
LEARNING_RATE = 1e-3
TWO_STEP = ("tst", "two-step-dcan")


class Examples(NamedTuple):
    readings: Tensor  # (count, M)
    scenes: Tensor  # (count, size, size), about 0 to 1


def fit_stages(
    method: str, build: Callable[[], TwoStage], examples: Examples, steps: int, session: Session
) -> TwoStage:
    """Build a network and train it as `method` says.

    Each stage that has weights is worth `steps` steps, so one-step and two-step training see as many batches.
    """
    rng, network = session.start(), build().to(session.device)
    first, second = network.first, network.second
    readings, scenes = (values.to(session.device) for values in examples)

    def loss_of(*outputs: Callable[[Tensor], Tensor], frozen: bool = False) -> Callable[[], Tensor]:
        def loss() -> Tensor:
            rows = torch.randint(len(scenes), (BATCH,), device=session.device)
            with torch.set_grad_enabled(not frozen):
                rough = first(readings[rows])
            return torch.stack([rmse_and_dssim(from_centred(f(rough)), scenes[rows]) for f in outputs]).sum()

        return loss

    budget = Budget(steps, LEARNING_RATE)
    if isinstance(first, FullyConnected):
        first.standardise(readings)
    if method in ("fcl", *TWO_STEP):
        session.fit("fcl", first, loss_of(torch.clone), rng, budget)
    if method in ("ppb", *TWO_STEP):
        session.fit(method, second, loss_of(second, frozen=True), rng, budget, second)
    elif method != "fcl":
        loss = loss_of(second, torch.clone) if method == "ost-aux" else loss_of(second)
        session.fit(method, network, loss, rng, Budget(2 * steps, LEARNING_RATE), second)
    return network.eval().requires_grad_(False)
