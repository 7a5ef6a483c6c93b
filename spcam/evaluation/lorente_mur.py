"""The figures and tables of Lorente Mur et al. (2021), at 64 x 64 with M = 512."""

import math
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.evaluation.ranking import ALPHAS
from spcam.evaluation.study import Study, spread
from spcam.evaluation.table import Table
from spcam.reconstruction.blocks import FullyConnected
from spcam.reconstruction.layout import Layout, build_layout
from spcam.reconstruction.learned import Staged
from spcam.reconstruction.linear import Detector, Measurement, Method
from spcam.reconstruction.methods import new_method
from spcam.reconstruction.model import Model, shipped_model
from spcam.reconstruction.paper import Paper
from spcam.reconstruction.reconstructor import Reconstructor
from spcam.training import objectives
from spcam.training.augmentation import SceneSampler
from spcam.training.batches import NOISELESS, Batch, Curriculum, vary_alpha
from spcam.training.loop import Budget

SIZE, PATTERNS = 64, 512
_SPREAD = 0.5
_DIM_ALPHA = 10
_GALLERY_NETWORKS = {"noiseless": math.inf, "dcan": 50, "dc-net": 50}


class _Told(Paper):
    """The paper's method, which can be given alpha in place of its estimate."""

    known_alpha: float | None = None

    def direct_inverse(self, measured: Measurement, layout: Layout) -> tuple[Tensor, Tensor]:
        image, estimate = super().direct_inverse(measured, layout)
        return image, estimate if self.known_alpha is None else self.known_alpha / measured.unit


def _level(alpha: float, varying: bool = True) -> str:
    return "no noise" if alpha == math.inf else f"{alpha:g}" + f" ± {alpha * _SPREAD:g}" * varying


class Networks:
    """Trains the paper's networks as they are asked for, all on the shipped prior and with one budget."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._priors = shipped_model().priors
        self.order = self._priors[SIZE].order[:PATTERNS]

    @cached_property
    def _curriculum(self) -> Curriculum:
        session = self.study.session
        return Curriculum(SceneSampler(self.study.training, session.seed, session.device), self._priors)

    def trained(self, name: str, alpha: float, *, varying: bool = True, papers_way: bool = True) -> Method:
        """The paper's way, an image is right if it is the scene times the estimate of alpha, not alpha."""
        session = self.study.session_for(
            f"alpha-{alpha:g}", *["fixed"] * (not varying), *["true"] * (not papers_way)
        )
        curriculum, prior = self._curriculum, self._priors[SIZE]
        rng = session.start()
        method = _Told(prior) if name == "paper" else new_method(name, prior, PATTERNS)
        if isinstance(method, _Told) and not varying:
            method.known_alpha = alpha
        convolutions = network = method.to(session.device).get_submodule("network")

        def draw(count: int = 8) -> Batch:
            return curriculum.simulate_published(min(alpha, NOISELESS), _SPREAD * varying, count)

        if isinstance(method, Staged) and isinstance(first := method.network.first, FullyConnected):
            batch, convolutions = draw(1000), method.network.second
            measured = method.measure(batch.counts, batch.detector, batch.layout)
            first.standardise(method.inputs(measured, batch.layout)[0])
        errors = objectives.errors_by_estimate if papers_way else objectives.errors
        budget = Budget(self.study.steps, 1e-3)
        session.fit(name, network, lambda: errors(method, draw()).mean(), rng, budget, convolutions)
        return method.eval().requires_grad_(False)

    def model(self, name: str, alpha: float) -> Model:
        """For a `Reconstructor`, whose images are in photons."""
        method = self.trained(name, alpha, papers_way=False)
        weights = {key: values.cpu().numpy() for key, values in method.state_dict().items()}
        frame = (SIZE, self.order) if isinstance(method, Staged) else (None, None)
        return Model(name, self._priors, weights, {}, *frame)

    def score(self, method: Method, alpha: float, varying: bool = True) -> str:
        """PSNR the paper's way: of the image divided by the alpha that the method worked with."""
        rng, scenes, device = np.random.default_rng(0), self.study.test, self.study.session.device
        deviates = torch.tensor(rng.standard_normal((len(scenes), 1)), dtype=torch.float32)
        alphas = vary_alpha(alpha, _SPREAD * varying, deviates)
        counts = torch.from_numpy(detect(alphas.numpy() * mean_readings(scenes.numpy(), self.order), rng))
        layout = build_layout(self.order, self._priors[SIZE]).to(device)
        detector = Detector(*(values.to(device) for values in Detector.of(IDEAL)))
        batches = (
            Batch(shown.to(device), len(shown), alphas, part.to(device), detector, layout)
            for shown, part in zip(scenes.split(4), counts.split(4), strict=True)
        )
        return spread(-10 * torch.cat([objectives.errors_by_estimate(method, b) for b in batches]).log10())


def alpha_error(scenes: Array) -> Table:
    """Fig. 3."""
    rows: list[list[str | float]] = []
    for patterns in (512, 1024):
        solver = Reconstructor(patterns, SIZE, "direct", noise=IDEAL)
        light = mean_readings(scenes, solver.order)
        for alpha in (5, 50, 2500):
            estimates = solver.solve(detect(alpha * light, np.random.default_rng(0))).alpha
            errors = 100 * (np.asarray(estimates) / alpha - 1)
            quantiles = np.percentile(errors, [5, 25, 50, 75, 95])
            rows.append([str(patterns), str(alpha), *quantiles, 100 * np.mean(np.abs(errors) < 50)])
    header = ["M", "alpha", "5%", "25%", "median", "75%", "95%", "% of images within 50%"]
    return Table(f"Error of the estimate of alpha in %, over {len(scenes)} images", header, rows, 0)


def fixed_or_varying(networks: Networks, alpha: float = 50) -> Table:
    """Table 1. Wherever alpha is fixed, in training or in the test, the method is told it."""
    methods = [networks.trained("paper", alpha, varying=varying) for varying in (False, True)]
    rows = []
    for varying in (False, True):
        for method in methods:
            assert isinstance(method, _Told)
            method.known_alpha = None if varying else alpha
        rows.append([_level(alpha, varying), *(networks.score(m, alpha, varying) for m in methods)])
    header = ["tested at", *(f"trained at {_level(alpha, varying)}" for varying in (False, True))]
    return Table(f"PSNR in dB, the paper's way; {networks.study.steps} steps each", header, rows)


def proposed_or_free(networks: Networks, alphas: Sequence[float]) -> Table:
    """Table 2."""
    runs = [("noiseless", math.inf), *((name, alpha) for name in ("paper", "dcan") for alpha in alphas)]
    rows = []
    for name, alpha in runs:
        method = networks.trained(name, alpha)
        label = "free layer" if name == "dcan" else "proposed"
        rows.append([label, _level(alpha), *(networks.score(method, test) for test in ALPHAS)])
    header = ["method", "trained at", *(f"tested at {_level(alpha)}" for alpha in ALPHAS)]
    return Table(f"PSNR in dB, the paper's way; {networks.study.steps} steps each", header, rows)


def gallery(
    networks: Networks, counts: Array, order: Array, size: int
) -> tuple[Table, list[dict[str, Array]]]:
    """Fig. 4. Of a whole frame it takes the networks' patterns: as measured, and with added noise."""
    if size != SIZE or len(order) != size * size:
        raise InputError(f"The recording must hold all {SIZE * SIZE} patterns of a {SIZE} x {SIZE} image.")
    reference = Reconstructor(order, size, "direct")(counts)
    low, span = reference.min(), np.ptp(reference)
    measured = counts.reshape(-1, 2)[np.argsort(order)]  # by Walsh index
    # As noisy as the protocol's readings at that alpha, whatever the recording's own offset and unit.
    per_photon = reference.max() / _DIM_ALPHA
    deviation = np.sqrt(reference.sum() / 2 * per_photon)
    noisy = measured + np.random.default_rng(0).normal(0, deviation, measured.shape)

    models = {name: networks.model(name, alpha) for name, alpha in _GALLERY_NETWORKS.items()}
    names = [
        "direct",
        "lsqr",
        "twist",
        "tv",
        "tikhonov",
        *["bm3d"] * bool(find_spec("bm3d")),
        *models,
        "paper",
        "net",
    ]
    sheet = [{f"all {len(order)} patterns": (reference - low) / span} for _ in range(2)]
    rows = []
    for name in names:
        # In the order of acquisition where possible: shuffled, the lamp's drift would pass for noise.
        patterns = networks.order if name == "dcan" else order[np.isin(order, networks.order)]
        solver = Reconstructor(patterns, size, name, models.get(name))
        images = (solver(np.stack([measured[patterns].ravel(), noisy[patterns].ravel()])) - low) / span
        scores = psnr_db(images, (reference - low) / span)
        rows.append([name, *scores])
        for row, image, score in zip(sheet, images, scores, strict=True):
            row[f"{name}\n{score:.2f} dB"] = image
    halves = [dict(list(row.items())[start : start + 6]) for row in sheet for start in (0, 6)]
    header = ["method", "as measured", f"with the noise of alpha {_DIM_ALPHA}"]
    return Table(f"PSNR in dB of the recording, M = {PATTERNS}, no calibration", header, rows), halves
