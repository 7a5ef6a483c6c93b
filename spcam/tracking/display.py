"""Runs the network that refines a tracked scene."""

import numpy as np

from spcam.arrays import Array
from spcam.reconstruction.backends.base import Program
from spcam.reconstruction.backends.selection import build_backend
from spcam.reconstruction.devices import parse_device
from spcam.reconstruction.graphs import GraphSpec, TrackerGraph
from spcam.reconstruction.methods import build_method
from spcam.reconstruction.model import shipped_model
from spcam.reconstruction.net import TrackingNet
from spcam.reconstruction.readings import check_threads
from spcam.tracking import MEAN
from spcam.tracking.scene import Scene
from spcam.tracking.space import UNKNOWN, space_of

PLANES, CLUES = TrackerGraph.PLANE_COUNT, TrackerGraph.CLUE_COUNT


def pack(scene: Scene, planes: Array, clues: Array) -> float:
    """Fill the network's inputs: `planes` (PLANES, size * size) and `clues`. Returns what 1 stands for."""
    scale = np.float32(scene.contrast**-0.5)
    np.multiply((scene.image + scene.transient.image).ravel(), scale, out=planes[0])
    np.multiply(scene.echoes.reshape(3, -1), scale, out=planes[1:4])
    np.multiply(scene.values + scene.transient.coefficients, scale, out=planes[4])
    np.multiply(scene.variances, scale * scale, out=planes[5])
    probes = scene.space.prior.order[1:256]
    prior = scene.space.variances[probes]
    drifted = np.minimum(scene.drifted(probes) / prior, 1)[scene.variances[probes] < UNKNOWN]
    drift = (scene.drift[probes] / prior).sum() / scene.contrast
    clues[:] = (
        MEAN * scale,
        scene.ticks / 16,
        drift,
        drifted.sum() / 8,
        10 * scene.speed_px,
        scene.noise / scene.contrast,
    )
    return float(1 / scale)


def _pack_inputs(scene: Scene) -> tuple[list[Array], float]:
    inputs = [np.empty((1, PLANES, scene.space.size**2), np.float32), np.empty((1, CLUES), np.float32)]
    return inputs, pack(scene, *(values[0] for values in inputs))


class Display:
    def __init__(self, size: int, device: str, threads: int | None) -> None:
        model = shipped_model("tracker")
        self.model_id = model.identity
        self.space = space_of(model.priors[size])
        net = build_method("tracker", model, size)
        assert isinstance(net, TrackingNet)
        counts = np.random.default_rng(0).poisson(1e4, (32, 2)) * np.linspace([1, 0], [0.5, 0.5], 32)
        example, _ = _pack_inputs(Scene(self.space).after(self.space.prior.order[:32], counts, 0.0))
        program = Program(TrackerGraph(net), lambda: example, [], GraphSpec("tracker", size), model.identity)
        self.backend = build_backend(program, parse_device(device), check_threads(threads))

    @property
    def device(self) -> str:
        return str(self.backend.device)

    def __call__(self, scene: Scene) -> Array:
        """The image, in the unit of the readings."""
        inputs, scale = _pack_inputs(scene)
        (images,) = self.backend.run(*inputs)
        return np.asarray(images[0] * np.float32(scale * scene.unit))
