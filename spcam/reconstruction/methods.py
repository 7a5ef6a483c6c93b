"""The methods by name, with their weights."""

import torch

from spcam.errors import InputError
from spcam.reconstruction import ITERATIVE, STAGED
from spcam.reconstruction.linear import Direct, Method, Tikhonov
from spcam.reconstruction.model import Model
from spcam.reconstruction.net import Net, Network, TrackingNet
from spcam.reconstruction.paper import Paper
from spcam.reconstruction.prior import Prior
from spcam.reconstruction.refiners import FloatRefiner

CLASSES: dict[str, type[Method]] = {
    "net": Net,
    "paper": Paper,
    "tikhonov": Tikhonov,
    "direct": Direct,
    "tracker": TrackingNet,
}
_FORMAT_1_NET = "net-format1"  # the network of `net` in models of format version 1


def uses_prior(name: str) -> bool:
    return name not in ("direct", "tv", "lsqr", "twist", *STAGED)


def get_architecture(name: str, model: Model) -> str:
    """The name under which `new_method` builds method `name` in the form that `model` has weights for."""
    return _FORMAT_1_NET if name == "net" and "network.refiner.smooth.weight" in model.weights else name


def new_method(name: str, prior: Prior, patterns: int = 1) -> Method:
    """With untrained weights. The papers' further methods are imported only when they are asked for."""
    if name in CLASSES:
        return CLASSES[name](prior)
    if name == _FORMAT_1_NET:
        return Net(prior, Network(FloatRefiner()))
    from spcam.reconstruction import iterative, learned

    return iterative.build(name, prior) if name in ITERATIVE else learned.build(name, prior, patterns)


def build_method(name: str, model: Model, size: int) -> Method:
    patterns = 1 if model.patterns is None else len(model.patterns)
    with torch.random.fork_rng([]):  # leaves the caller's random numbers alone
        method = new_method(get_architecture(name, model), model.priors[size], patterns)
    if method.state_dict():
        if model.method != name:
            raise InputError(
                f"This model holds weights for method {model.method!r}, not {name!r}. "
                f"Give a model made by `spcam train --method {name}`."
            )
        try:
            method.load_state_dict({key: torch.tensor(values) for key, values in model.weights.items()})
        except RuntimeError as error:
            raise InputError(f"The model's weights do not fit method {name!r}: {error}") from error
    return method.eval().requires_grad_(False)
