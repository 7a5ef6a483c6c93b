"""Fitting a staged method to pairs of readings and true images, measured or simulated."""

import torch
from torch import Tensor

from spcam.errors import InputError
from spcam.reconstruction.layout import build_layout
from spcam.reconstruction.learned import Staged
from spcam.reconstruction.linear import Detector
from spcam.reconstruction.prior import Prior
from spcam.reconstruction.tensor_ops import TINY, per_image
from spcam.training.batches import Batch, Curriculum
from spcam.training.conditions import Readings
from spcam.training.images import resize
from spcam.training.loop import Session
from spcam.training.simulation import squared_errors
from spcam.training.stages import Examples, fit_stages

_SIMULATED_PIXELS = 10_000 * 64 * 64
_MAX_WEIGHTS = 2**26


def simulated(curriculum: Curriculum) -> Batch:
    assert curriculum.frame
    return curriculum.simulate_published(count=_SIMULATED_PIXELS // curriculum.frame.size**2)


def measured(images: Tensor, readings: Readings, prior: Prior) -> Batch:
    """The light is taken to be the same for all pairs, and is fitted to their totals."""
    if len(images) != len(readings.counts):
        raise InputError(
            f"There are {len(images)} images, but {readings.name} holds {len(readings.counts)} frames. "
            "Give one frame for each image, in the same order."
        )
    scenes, counts = resize(images, prior.size), torch.tensor(readings.counts, dtype=torch.float32)
    layout, totals = build_layout(readings.frame.indices, prior, False), scenes.sum((1, 2))
    alpha = counts @ layout.total_weights[0] @ totals / (totals @ totals)
    if not alpha > 0:
        raise InputError(f"The images or the readings in {readings.name} hold no light.")
    return Batch(scenes, len(scenes), alpha, counts, Detector.of(None), layout)


def fit(
    name: str, prior: Prior, batch: Batch, held_out_share: float, steps: int, session: Session
) -> tuple[Staged, dict[str, str]]:
    """The trained method, and its score on the last pairs, which it does not learn from."""
    patterns = batch.counts.shape[1] // 2
    if name != "ppb" and patterns * prior.size**2 > _MAX_WEIGHTS:
        raise InputError(
            f"At this size a fully connected layer takes up to {_MAX_WEIGHTS // prior.size**2} patterns."
        )
    session.start()
    method = Staged(prior, name, patterns)
    measurement = method.measure(batch.counts, batch.detector, batch.layout)
    inputs, alpha = method.inputs(measurement, batch.layout)
    to_output = batch.alpha / per_image(alpha * measurement.unit).clamp_min(TINY)
    # A frame too dark to set its own scale would otherwise ask for an enormous output.
    targets = (batch.scenes * to_output).clamp_max(10)
    kept = len(inputs) - int(held_out_share * len(inputs))
    fit_stages(name, lambda: method.network, Examples(inputs[:kept], targets[:kept]), steps, session)
    if kept == len(inputs):
        return method, {}
    images = torch.cat([method.network(part.to(session.device)).cpu() for part in inputs[kept:].split(16)])
    errors = squared_errors(images / to_output.expand_as(targets)[kept:], batch.scenes[kept:])
    score_db = -10 * errors.clamp_min(1e-5).log10().mean()
    return method, {"score": f"{score_db:.2f} dB on {len(images)} pairs that were held out"}
