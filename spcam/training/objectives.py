"""What each method's training minimises."""

import torch
from torch import Tensor, nn

from spcam.reconstruction.linear import Direct, Method, Tikhonov
from spcam.reconstruction.prior import Prior
from spcam.training.batches import Batch
from spcam.training.simulation import squared_errors

_ERROR_FLOOR = 4e-6  # past about 50 dB, more accuracy is worth nothing
_BEHIND_WEIGHT, _AHEAD_WEIGHT = 2.0, 0.04
_MARGIN = 0.1  # in log error, about 0.4 dB


def errors(method: Method, batch: Batch) -> Tensor:
    return squared_errors(
        method(batch.counts, batch.detector, batch.layout).image / batch.alpha, batch.scenes
    )


def mean_squared_error(method: Method, batch: Batch) -> Tensor:
    """Eq. 3."""
    return errors(method, batch).mean()


def errors_by_estimate(method: Method, batch: Batch) -> Tensor:
    """The paper's way, in which the network must also make up for the error of Eq. 12."""
    image, alpha, _ = method(batch.counts, batch.detector, batch.layout)
    return squared_errors(image / alpha.unsqueeze(2), batch.scenes)


def tracking_error(network: nn.Module, planes: Tensor, clues: Tensor, scenes: Tensor) -> Tensor:
    floor = 4 * _ERROR_FLOOR * scenes.square().mean((1, 2))
    return (squared_errors(network(planes, clues)[0], scenes) + floor).log().mean()


class BeatLinearMethods:
    """The mean log error, so that dim scenes do not swamp bright ones.

    Drawn scenes are there to keep the network from failing on them. They are so easy to improve that they
    would use up its capacity, so they count fully only until it beats both linear methods.
    """

    def __init__(self, priors: dict[int, Prior], device: torch.device) -> None:
        self._rivals = {
            size: (Direct(prior).to(device), Tikhonov(prior).to(device)) for size, prior in priors.items()
        }

    def __call__(self, method: Method, batch: Batch) -> Tensor:
        own = (errors(method, batch) + _ERROR_FLOOR).log()
        with torch.no_grad():
            drawn = batch.drawn()
            best = torch.minimum(*(errors(rival, drawn) for rival in self._rivals[method.size]))
            behind = own[batch.photographs :] + _MARGIN > (best + _ERROR_FLOOR).log()
            weights = torch.cat(
                [own.new_ones(batch.photographs), torch.where(behind, _BEHIND_WEIGHT, _AHEAD_WEIGHT)]
            )
        return (weights * own).mean()
