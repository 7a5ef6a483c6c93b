import numpy as np
import pytest
import torch

from spcam.reconstruction import UNSHIPPED
from spcam.training import augmentation, loop, pairs, recipes
from spcam.training.conditions import Conditions

pytestmark = pytest.mark.gpu


@pytest.fixture
def train(tmp_path, draw_scenes, monkeypatch):
    """Trains on the GPU, and returns the loss of each step."""
    monkeypatch.setattr(augmentation, "_DRAWN_POOL_SIZES", dict.fromkeys((32, 64, 128), 100))
    monkeypatch.setattr(pairs, "_SIMULATED_PIXELS", 200 * 32 * 32)
    np.save(tmp_path / "images.npy", draw_scenes(16))

    def run(method, name, steps, watch=lambda losses: losses):
        seen = []
        conditions = Conditions() if method == "tracker" else Conditions(32, 64)
        recipe = recipes.Recipe(method, steps, device="cuda", conditions=conditions)
        path = tmp_path / f"{name}.safetensors"
        recipes.train(
            tmp_path / "images.npy", path, recipe, lambda losses, *_: seen.extend(watch(losses)) or ()
        )
        return torch.stack(seen).cpu().numpy()

    return run


@pytest.mark.parametrize("method", ["net", "paper", "tracker", *UNSHIPPED])
def test_graphed_steps_equal_eager_steps(train, monkeypatch, method):
    graphed = train(method, "graphed", 12)
    monkeypatch.setattr(loop, "GraphedSteps", lambda step, _device: step)
    assert graphed == pytest.approx(train(method, "eager", 12), rel=0.02, abs=1e-4)
    assert len(set(graphed)) == len(graphed)  # every replay draws a new batch


def test_steps_do_not_synchronise_and_lower_the_loss(train):
    def forbid_synchronisation(losses):
        try:
            for step, loss in enumerate(losses, 1):
                torch.cuda.set_sync_debug_mode("error" if 3 <= step < 90 else "default")
                yield loss
        finally:
            torch.cuda.set_sync_debug_mode("default")

    losses = train("paper", "model", 300, forbid_synchronisation)
    assert losses[-30:].mean() < losses[:10].mean() / 2
