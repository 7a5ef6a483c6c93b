"""The training loop, shared by every network."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from spcam.errors import InputError, SpcamError
from spcam.training.muon import Muon
from spcam.training.steps import Case, GraphedSteps

CHECKPOINT_S = 30.0
_WARM_UP_STEPS = 100
_CHECK_INTERVAL_STEPS = 100  # reading the weights on the host makes a GPU wait
_DECAY_SHARE = 0.7  # the learning rate falls to zero over this last part of the run
_MUON_LIMIT = 40_000  # weights in a layer; above it, Muon's step takes longer than the gradient

# Is given the losses to come, a label, the steps done and the steps in all; passes the losses on.
type Watch = Callable[[Iterable[Tensor], str, int, int], Iterable[Tensor]]


@dataclass(frozen=True)
class Budget:
    steps: int
    learning_rate: float = 4e-3
    weight_decay: float = 0.02


class Trainer:
    """Minimises `loss(*choose_case())` over the parameters of `network`.

    `choose_case` runs on the host and draws from `rng`. `loss` runs on the network's device alone, and draws
    from torch's generator, which `rng` seeds for every step. So a run resumed from `checkpoint` is the same.
    """

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[..., Tensor],
        choose_case: Callable[[], Case],
        rng: np.random.Generator,
        budget: Budget,
        checkpoint: Path,
        recipe: str,
    ) -> None:
        self.network, self.loss, self.choose_case, self.rng = network, loss, choose_case, rng
        self.budget, self.checkpoint, self.recipe = budget, checkpoint, recipe
        self.step = 0
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        device = self.parameters[0].device
        self._learning_rate, self._last_loss = (torch.zeros((), device=device) for _ in range(2))
        mixing = {p for p in self.parameters if p.ndim > 1 and 9 < p[0].numel() < p.numel() <= _MUON_LIMIT}
        others = [p for p in self.parameters if p not in mixing]
        on_gpu = device.type == "cuda"
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(others, self._learning_rate, betas=(0.9, 0.98), fused=True, capturable=on_gpu)
        ]
        if mixing:
            weights = (p for p in self.parameters if p in mixing)
            self.optimisers.append(Muon(weights, self._learning_rate, budget.weight_decay))
        self._run_step = GraphedSteps(self._optimise, device) if on_gpu else self._optimise
        if checkpoint.exists():
            self._resume()

    def _optimise(self, *case: object) -> None:
        self.network.zero_grad()
        loss = self.loss(*case)
        loss.backward()
        self._last_loss.copy_(loss.detach())
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        for optimiser in self.optimisers:
            optimiser.step()

    def run(self) -> Iterator[Tensor]:
        """Yields the loss of each remaining step, on the device."""
        steps, saved_s = self.budget.steps, time.monotonic()
        while self.step < steps:
            share = min(1, (self.step + 1) / _WARM_UP_STEPS, (1 - self.step / steps) / _DECAY_SHARE)
            self._learning_rate.fill_(share * self.budget.learning_rate)
            torch.manual_seed(self.rng.integers(2**32))
            self._run_step(*self.choose_case())
            self.step += 1
            should_save = self.step == steps or time.monotonic() - saved_s >= CHECKPOINT_S
            if should_save or self.step % _CHECK_INTERVAL_STEPS == 0:
                self._check_finite()
            if should_save:
                self.save()
                saved_s = time.monotonic()
            yield self._last_loss.clone()

    def _check_finite(self) -> None:
        if not (self._last_loss + nn.utils.get_total_norm(self.parameters)).isfinite():
            raise SpcamError(f"Training diverged before step {self.step}: check the images and the noise.")

    def save(self) -> None:
        tensors = {f"network/{name}": values for name, values in self.network.state_dict().items()}
        for number, optimiser in enumerate(self.optimisers if self.step < self.budget.steps else []):
            for slot, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{slot}/{name}": values for name, values in state.items()}
        metadata = {
            "recipe": self.recipe,
            "step": str(self.step),
            "rng": json.dumps(self.rng.bit_generator.state),
        }
        partial = self.checkpoint.with_name(self.checkpoint.name + ".partial")
        save_file({name: values.contiguous() for name, values in tensors.items()}, partial, metadata)
        partial.replace(self.checkpoint)

    def _resume(self) -> None:
        try:
            with safe_open(self.checkpoint, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {tuple(name.split("/")): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"{self.checkpoint} is damaged ({error}): delete it to start again.") from error
        if metadata.get("recipe") != self.recipe:
            raise InputError(
                f"{self.checkpoint} belongs to a run with other settings or data. "
                "Repeat that command to resume it, or delete the file."
            )
        self.network.load_state_dict({key[1]: v for key, v in tensors.items() if key[0] == "network"})
        for number, optimiser in enumerate(self.optimisers):
            saved = optimiser.state_dict()
            for key, values in tensors.items():
                if key[0] == str(number):
                    saved["state"].setdefault(int(key[1]), {})[key[2]] = values
            optimiser.load_state_dict(saved)
            for group in optimiser.param_groups:  # loading replaced the shared tensor by a copy
                group["lr"] = self._learning_rate
            for parameter, state in optimiser.state.items():  # fused Adam assumes the parameter's strides
                for name, values in state.items():
                    if values.shape == parameter.shape:
                        state[name] = torch.empty_like(parameter).copy_(values)
        self.step = int(metadata["step"])
        self.rng.bit_generator.state = json.loads(metadata["rng"])


@dataclass(frozen=True)
class Session:
    """What the runs of one command share. A finished run keeps its checkpoint, and is not run again."""

    prefix: Path  # of the checkpoints
    recipe: str = ""  # the data and settings; a checkpoint made under others is refused
    seed: int = 0
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    bfloat16: bool = False  # for convolutions: twice as fast where the processor has it, slower elsewhere
    watch: Watch = lambda losses, *_: losses

    def checkpoint(self, name: str) -> Path:
        return self.prefix.with_name(".".join(filter(None, [self.prefix.name, name, "checkpoint"])))

    def start(self) -> np.random.Generator:
        """Seed the weights of the next network, and give the generator for its batches."""
        torch.manual_seed(self.seed)
        return np.random.default_rng(self.seed)

    def fit(
        self,
        name: str,
        network: nn.Module,
        loss: Callable[..., Tensor],
        rng: np.random.Generator,
        budget: Budget,
        convolutions: nn.Module | None = None,
        choose_case: Callable[[], Case] = tuple,
    ) -> None:
        """Train `network`, of which `convolutions` is the part that can do with less precision."""
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        trainer = Trainer(network, loss, choose_case, rng, budget, self.checkpoint(name), self.recipe)
        with self._quickly(convolutions):
            for _ in self.watch(trainer.run(), name, trainer.step, budget.steps):
                pass
        network.zero_grad()

    @contextmanager
    def _quickly(self, convolutions: nn.Module | None) -> Iterator[None]:
        if convolutions is not None and self.bfloat16:
            autocast = torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)
            convolutions.forward = autocast(convolutions.forward)
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
            if convolutions is not None:
                vars(convolutions).pop("forward", None)
