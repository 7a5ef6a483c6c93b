"""A trained model against the methods that need no training, on the frames that it was trained for."""

import numpy as np
from torch import Tensor

from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.evaluation.table import Table
from spcam.reconstruction.model import Model
from spcam.reconstruction.reconstructor import Reconstructor
from spcam.training.images import resize

ALPHAS = (2, 10, 50, 2500)
_RIVALS = ("direct", "lsqr", "tikhonov", "twist", "tv", "paper", "net")


def ranking(images: Tensor, model: Model) -> Table:
    size = model.size or 64
    order = model.order(size)[:512] if model.patterns is None else model.patterns
    scenes = resize(images, size).numpy()
    light = mean_readings(scenes, order)
    counts = {alpha: detect(alpha * light, np.random.default_rng(0)) for alpha in ALPHAS}
    rows: list[list[str | float]] = []
    for name, weights in (*((rival, None) for rival in _RIVALS), (model.method, model)):
        solver = Reconstructor(order, size, name, weights, IDEAL)
        scores = (psnr_db(solver(counts[alpha]) / alpha, scenes).mean() for alpha in ALPHAS)
        rows.append([f"{name}, as trained" if weights else name, *scores])
    title = f"Mean PSNR in dB of {len(scenes)} images at {size} x {size}, M = {len(order)}, with ideal optics"
    return Table(title, ["alpha", *map(str, ALPHAS)], rows)
