"""The comparisons in the supplement of Shang et al. (2021), at 64 x 64 with white noise."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from spcam import orders, walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.evaluation.study import Study, spread
from spcam.evaluation.table import Table
from spcam.reconstruction import solvers
from spcam.reconstruction.blocks import FullyConnected, TwoStage, UNet, two_stage
from spcam.training.images import resize
from spcam.training.similarity import rmse, ssim
from spcam.training.stages import Examples, fit_stages

SIZE = 64
NETWORKS = ("ppb", "fcl", "dcan", "two-step-dcan", "ost", "ost-aux", "tst")
_TWIST_IMAGES = 500  # as in the paper
_FIRST_STAGES = {"3 FCL": (3, 0), "FCL + 1-level U-Net": (1, 1), "FCL + 3-level U-Net": (1, 3)}


def pattern_matrix(name: str, count: int) -> Tensor:
    """Patterns as rows of unit length. The first is all on, and the others have a mean of about zero."""
    if name.lower() in ("grey", "gray"):
        rows = np.random.default_rng(0).uniform(-1, 1, (count, SIZE * SIZE))
        rows[0] = 1
    else:
        rows = 2.0 * walsh.split_patterns(orders.named_order(name, SIZE)[:count], SIZE)[::2] - 1
    return nn.functional.normalize(torch.tensor(rows.reshape(count, -1), dtype=torch.float32))


def with_noise(readings: Tensor, snr_db: float, seed: int) -> tuple[Tensor, Tensor]:
    """Readings (count, M) with white noise, set against each row's own power, and its deviation."""
    deviation = readings.square().mean(1, keepdim=True).sqrt() * 10 ** (-snr_db / 20)
    deviates = np.random.default_rng(seed).standard_normal(readings.shape, np.float32)
    return readings + deviation * torch.from_numpy(deviates), deviation


def scores(images: Tensor, scenes: Tensor) -> list[str]:
    return [spread(score(images, scenes[: len(images)]), 4) for score in (rmse, ssim)]


def applied(network: nn.Module, readings: Tensor) -> Tensor:
    device = next(network.parameters()).device
    return torch.cat([network(part.to(device)).cpu() for part in readings.split(16)])


class Case:
    """One set of patterns at one noise level."""

    def __init__(self, study: Study, patterns: str, compression: int, snr_db: float, images: int) -> None:
        if not (1 <= compression <= SIZE * SIZE // 2 and snr_db > -100):
            raise InputError("The compression must be from 1 to 2048, and the SNR above -100 dB.")
        self.name = "no noise" if snr_db == math.inf else f"{snr_db:g} dB"
        self.matrix = pattern_matrix(patterns, SIZE * SIZE // compression)
        self._study = study
        scenes = resize(study.training[:images], SIZE)
        scenes = torch.cat([scenes, scenes[: images - len(scenes)].flip(2)])
        self.title = f"M = {len(self.matrix)} {patterns} patterns, {len(scenes)} training images"
        self._session = study.session_for(patterns, f"{compression}x", f"snr-{snr_db:g}", len(scenes))
        self._examples = Examples(with_noise(scenes.flatten(1) @ self.matrix.T, snr_db, 1)[0], scenes)
        self._readings, self._noise = with_noise(study.test.flatten(1) @ self.matrix.T, snr_db, 2)
        # The solvers want orthonormal patterns: Walsh's are, and grey ones are combined until they are.
        self._mixing = torch.linalg.inv(torch.linalg.cholesky(self.matrix @ self.matrix.T))
        rows = self._mixing @ self.matrix
        self._operator = solvers.Operator(
            lambda images: images.flatten(1) @ rows.T, lambda values: (values @ rows).view(-1, SIZE, SIZE)
        )

    def _inputs(self, method: str, readings: Tensor) -> Tensor:
        if method != "ppb":
            return readings
        return 2 * self._operator.adjoint(readings @ self._mixing.T).flatten(1) - 1

    def network(self, method: str, build: Callable[[], TwoStage] | None = None) -> TwoStage:
        examples = self._examples._replace(readings=self._inputs(method, self._examples.readings))
        build = build or partial(two_stage, method, len(self.matrix), SIZE)
        return fit_stages(method, build, examples, self._study.steps, self._session)

    def images(self, method: str) -> Tensor:
        if method in NETWORKS:
            return applied(self.network(method), self._inputs(method, self._readings))
        if method in _FIRST_STAGES:
            layers, levels = _FIRST_STAGES[method]

            def build() -> TwoStage:
                first = FullyConnected(len(self.matrix), SIZE, layers)
                return TwoStage(first, UNet(levels) if levels else nn.Identity())

            return applied(self.network(f"fcl-{layers}-unet-{levels}", build), self._readings)
        solve, count = (solvers.twist, _TWIST_IMAGES) if method == "twist" else (solvers.lsqr, None)
        parts = zip(
            (self._readings[:count] @ self._mixing.T).split(50), self._noise[:count].split(50), strict=True
        )
        return torch.cat([solve(self._operator, *part) for part in parts])

    def responses(self, learned: bool) -> Array:
        """The middle of the matrix that is an inverse times the forward model."""
        middle = slice(SIZE * SIZE // 2, SIZE * SIZE // 2 + 128)
        impulses = self.matrix.T[middle]
        if learned:
            network = self.network("fcl")
            images = applied(network, impulses) - applied(network, 0 * impulses)
        else:
            images = self._operator.adjoint(impulses @ self._mixing.T)
        return images.flatten(1)[:, middle].T.numpy()


def inverses(cases: Sequence[Case]) -> dict[str, Array]:
    """Fig. S2, each on a scale of its own."""
    matrices = {"exact inverse": cases[0].responses(learned=False)}
    matrices |= {f"learned layer\n{case.name}": case.responses(learned=True) for case in cases}
    return {caption: matrix / matrix.max() for caption, matrix in matrices.items()}


def comparison(study: Study, cases: Sequence[Case], first_stages: bool) -> Table:
    """Fig. S1 and S6, or else Fig. S3."""
    methods = ["fcl", *_FIRST_STAGES, "ost"] if first_stages else ["lsqr", "twist", *NETWORKS]
    columns = [[scores(case.images(method), study.test) for method in methods] for case in cases]
    rows = [
        [method, *(cell for cells in row for cell in cells)]
        for method, *row in zip(methods, *columns, strict=True)
    ]
    header = ["method", *(f"{score}, {case.name}" for case in cases for score in ("RMSE", "SSIM"))]
    return Table(
        f"{cases[0].title}, {study.steps} steps a stage, {len(study.test)} test images", header, rows
    )


def cost(compression: int, device: torch.device) -> Table:
    """Table S2. Neither figure depends on the training."""
    rows: list[list[str | float]] = []
    readings = SIZE * SIZE // compression
    for method in NETWORKS:
        network = two_stage(method, readings, SIZE).eval().requires_grad_(False)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        times_ms = []
        for frame in torch.rand(60, 1, SIZE * SIZE if method == "ppb" else readings):
            start = time.perf_counter()
            applied(network, frame)
            times_ms.append(1e3 * (time.perf_counter() - start))
        stages = (f"{sum(p.numel() for p in stage.parameters()):,}" for stage in network.children())
        rows.append([method, *stages, float(np.median(times_ms))])
    header = ["method", "weights, first stage", "weights, second stage", "ms per image"]
    return Table(f"M = {readings}, one image at a time, in plain torch on {device}", header, rows)
