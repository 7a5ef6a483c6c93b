"""From a set of images to a model file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from spcam import orders, walsh
from spcam.errors import InputError
from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.reconstruction import STAGED
from spcam.reconstruction.devices import CPU, choose_device
from spcam.reconstruction.graphs import TrackerGraph
from spcam.reconstruction.linear import Method
from spcam.reconstruction.methods import new_method
from spcam.reconstruction.model import Model, shipped_model
from spcam.reconstruction.net import Network, TrackingNet
from spcam.reconstruction.prior import Prior
from spcam.reconstruction.reconstructor import Reconstructor
from spcam.tracking.space import space_of
from spcam.training import objectives, pairs, stages
from spcam.training.augmentation import SceneSampler
from spcam.training.batches import NOISELESS, BatchShape, Curriculum
from spcam.training.conditions import Conditions, Frame, Readings
from spcam.training.images import adapt_priors, describe, fit_priors, load_images, resize
from spcam.training.loop import Budget, Session, Watch
from spcam.training.sequences import Sequences
from spcam.training.steps import Case

BUDGETS = {
    "net": Budget(90_000, 2e-3, weight_decay=0.1),  # with less decay, activations outgrow their bytes
    "tracker": Budget(30_000, 7e-4),
    **dict.fromkeys(("paper", "noiseless", "dc-net"), Budget(20_000, 2e-3)),
    **dict.fromkeys(STAGED, Budget(3_000, stages.LEARNING_RATE)),
}
_ADAPTING = Budget(10_000, 7e-4, weight_decay=0.05)
_AS_PUBLISHED = "size 64", "variance order, M = 512", "alpha 50 +- 25"
_DEFAULT_CONDITIONS = {
    "net": ("sizes 32 to 128", "every order and M", "alpha 0.3 to 1e5; dark noise to 300 photons"),
    "tracker": ("size 64", "made-up video", "alpha 2 to 6000"),
    "noiseless": (*_AS_PUBLISHED[:2], "no noise"),
}
_HELD_OUT_SHARE = 0.06
_SCORED = 300  # of the images held out, at most


@dataclass(frozen=True)
class Recipe:
    method: str = "net"
    steps: int | None = None
    seed: int = 0
    bfloat16: bool = False
    device: str = "auto"
    from_shipped: bool = False
    conditions: Conditions = field(default_factory=Conditions)
    readings: Readings | None = None
    batch_scale: int = 1  # multiplies the number of scenes in a batch

    def __post_init__(self) -> None:
        method, conditions = self.method, self.conditions
        has_noise = conditions.alpha or conditions.dark_photons
        if method not in BUDGETS:
            raise InputError(f"The methods that can be trained are {', '.join(BUDGETS)}, not {method!r}.")
        if self.from_shipped and method not in ("net", "paper"):
            raise InputError(f"Only net and paper can start from a shipped model, not {method}.")
        if self.batch_scale != 1 and method in ("tracker", *STAGED):
            raise InputError(f"The method {method} has a fixed batch size: leave out --batch-scale.")
        if self.readings and method not in STAGED:
            raise InputError(f"{method} cannot learn from readings. Choose from: {', '.join(STAGED)}.")
        if self.readings and (has_noise or conditions.fix_frame):
            raise InputError(
                "Measured readings bring their own light and noise: leave out --alpha and --rig."
            )
        if (method == "tracker" and (has_noise or conditions.fix_frame)) or (
            method == "noiseless" and has_noise
        ):
            raise InputError(f"The method {method} sets its own conditions: leave out those options.")


def split(images: Tensor) -> tuple[Tensor, Tensor]:
    """The images to train on, and the last few, which are kept for choosing between models."""
    kept = len(images) - int(_HELD_OUT_SHARE * len(images))
    return images[:kept], images[kept:]


def _frame(recipe: Recipe, priors: dict[int, Prior]) -> Frame | None:
    """The one kind of frame that the model is for, if it is for one only."""
    conditions = recipe.conditions
    if recipe.readings:
        return recipe.readings.frame
    if not conditions.fix_frame and recipe.method not in STAGED:
        return None
    size, order = conditions.size or 64, "variance" if conditions.order is None else conditions.order
    if isinstance(order, str):
        order = priors[size].order if order.lower() == "fitted" else orders.named_order(order, size)
    patterns = conditions.patterns or min(512, len(order))
    return Frame(size, orders.first_patterns(patterns, walsh.check_indices(order, size)))


def _conditions_in_words(recipe: Recipe, frame: Frame | None) -> dict[str, str]:
    size, patterns, noise = _DEFAULT_CONDITIONS.get(recipe.method, _AS_PUBLISHED)
    if frame:
        size, patterns = f"size {frame.size}", describe("listed", torch.tensor(frame.indices), "patterns")
    if alpha := recipe.conditions.alpha:
        noise = "; ".join(["alpha {:g} to {:g}".format(*alpha), *noise.split("; ")[1:]])
    if dark := recipe.conditions.dark_photons:
        noise = noise.partition(";")[0] + "; dark noise {:.3g} to {:.3g} photons".format(*dark)
    if readings := recipe.readings:
        noise = "as measured in " + describe(readings.name, torch.tensor(readings.counts), "frames")
    return {"size": size, "patterns": patterns, "noise": noise}


def _build_tracking_loss(
    net: TrackingNet, sequences: Sequences, device: torch.device
) -> tuple[Callable[..., Tensor], Callable[[], Case]]:
    """The filter that makes these batches runs on the CPU, so each is uploaded into the same buffers."""
    buffers = [values.to(device) for values in sequences.batch()]

    def upload_batch() -> Case:
        for buffer, values in zip(buffers, sequences.batch(), strict=True):
            buffer.copy_(values, non_blocking=True)
        return ()

    return lambda: objectives.tracking_error(TrackerGraph(net), *buffers), upload_batch


def _build_frame_loss(
    recipe: Recipe, methods: dict[int, Method], curriculum: Curriculum, rng: np.random.Generator
) -> tuple[Callable[..., Tensor], Callable[[], Case]]:
    """The `loss` and `choose_case` of a `Trainer`."""
    if recipe.method == "net":
        objective = objectives.BeatLinearMethods(curriculum.priors, curriculum.scenes.device)

        def compute_general_loss(shape: BatchShape) -> Tensor:
            return objective(methods[shape.size], curriculum.simulate_general(shape, recipe.batch_scale))

        return compute_general_loss, lambda: (curriculum.choose_shape(rng),)
    mean, spread = (NOISELESS, 0) if recipe.method == "noiseless" else (50, 0.5)

    def compute_published_loss() -> Tensor:
        batch = curriculum.simulate_published(mean, spread, 8 * recipe.batch_scale)
        return objectives.mean_squared_error(methods[batch.scenes.shape[-1]], batch)

    return compute_published_loss, tuple


def _fit_on_draws(
    recipe: Recipe,
    images: Tensor,
    priors: dict[int, Prior],
    frame: Frame | None,
    budget: Budget,
    session: Session,
) -> Method:
    """Train on readings that are simulated afresh for every step."""
    rng = session.start()
    methods = {size: new_method(recipe.method, prior) for size, prior in priors.items()}
    network = methods[64].get_submodule("network")
    for method in methods.values():
        method.register_module("network", network)
    if recipe.method == "tracker" or recipe.from_shipped:
        start = shipped_model(recipe.method).weights
        methods[64].load_state_dict({name: torch.tensor(values) for name, values in start.items()})
    methods = {size: method.to(session.device) for size, method in methods.items()}
    if isinstance(tracking_net := methods[64], TrackingNet):
        sequences = Sequences(SceneSampler(images, recipe.seed, CPU), space_of(priors[64]), rng)
        loss, choose_case = _build_tracking_loss(tracking_net, sequences, session.device)
    else:
        scenes = SceneSampler(images, recipe.seed, session.device)
        curriculum = Curriculum(scenes, priors, recipe.conditions, frame)
        loss, choose_case = _build_frame_loss(recipe, methods, curriculum, rng)
    convolutions = network.refiner if isinstance(network, Network) else network
    session.fit("", network, loss, rng, budget, convolutions, choose_case)
    return methods[64]


def _held_out_score(model: Model, images: Tensor, recipe: Recipe) -> str:
    """Beside the shipped `net`, so that users see what their training gained."""
    size, alpha = model.size or 64, math.sqrt(math.prod(recipe.conditions.alpha or (50, 50)))
    order = model.order(size)[:512] if model.patterns is None else model.patterns
    scenes = resize(images[:_SCORED], size).numpy()
    counts = detect(alpha * mean_readings(scenes, order), np.random.default_rng(0))
    own_db, shipped_db = (
        psnr_db(Reconstructor(order, size, "net", each, IDEAL, "cpu")(counts) / alpha, scenes).mean()
        for each in (model, None)
    )
    return (
        f"{own_db:.2f} dB on {len(scenes)} images that were held out, at M = {len(order)} "
        f"and alpha {alpha:.3g}; the shipped net has {shipped_db:.2f} dB"
    )


def train(source: Path, output: Path, recipe: Recipe, watch: Watch = Session.watch) -> Model:
    """Train and save a model. A run that is interrupted resumes from a checkpoint beside `output`."""
    if output.exists():
        raise InputError(f"{output} exists already: choose another name.")
    if not output.parent.is_dir():
        raise InputError(f"The folder {output.parent} does not exist.")
    device = choose_device(recipe.device)
    every_image = load_images(source)
    if not every_image.any():
        raise InputError(f"The images in {source} are all black.")
    every_image /= every_image.max()  # alpha is the light of the brightest pixel
    images, held_out = split(every_image)
    budget = _ADAPTING if recipe.from_shipped else BUDGETS[recipe.method]
    budget = replace(budget, steps=recipe.steps or budget.steps)
    priors = shipped_model().priors if recipe.method == "tracker" else fit_priors(images)
    if recipe.from_shipped:
        priors = adapt_priors(shipped_model().priors, priors, len(images))
    frame = _frame(recipe, priors)
    conditions = _conditions_in_words(recipe, frame)
    description = {
        "data": describe(source.name, images),
        "conditions": "; ".join(conditions.values()),
        "budget": f"{budget.steps} steps, seed {recipe.seed}"
        + f", batch scale {recipe.batch_scale}" * (recipe.batch_scale != 1)
        + ", from the shipped model" * recipe.from_shipped,
    }
    session = Session(output, f"{description} {recipe.method}", recipe.seed, device, recipe.bfloat16, watch)

    method: Method
    if frame and recipe.method in STAGED:
        prior = priors[frame.size]
        if recipe.readings:
            batch = pairs.measured(every_image, recipe.readings, prior)
        else:
            session.start()
            scenes = SceneSampler(images, recipe.seed, CPU)
            batch = pairs.simulated(Curriculum(scenes, priors, recipe.conditions, frame))
        method, score = pairs.fit(recipe.method, prior, batch, _HELD_OUT_SHARE, budget.steps, session)
        description |= score
    else:
        method = _fit_on_draws(recipe, images, priors, frame, budget, session)
    del description["conditions"]
    weights = {name: values.cpu().numpy() for name, values in method.state_dict().items()}
    model = Model(recipe.method, priors, weights, description | conditions, *(frame or ()))
    if len(held_out) and recipe.method not in ("tracker", *STAGED):
        model.training["score"] = _held_out_score(model, held_out, recipe)
    model.save(output)
    for stage in ("", "fcl", recipe.method):
        session.checkpoint(stage).unlink(missing_ok=True)
    return model
