import numpy as np
import pytest
import torch
from scipy import ndimage
from typer.testing import CliRunner

from spcam.cli import app
from spcam.training import augmentation, pairs


@pytest.fixture(autouse=True)
def small_and_on_one_thread(monkeypatch):
    monkeypatch.setattr(
        augmentation,
        "_DRAWN_POOL_SIZES",
        dict.fromkeys((32, 64, 128), sum(augmentation._DRAWN_SHARES.values())),
    )
    monkeypatch.setattr(pairs, "_SIMULATED_PIXELS", 100 * 32 * 32)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def scenes():
    """Makes scenes in [0, 1] with edges and shading, like photographs."""

    def make(count, size=64, seed=0):
        noise = np.random.default_rng(seed).normal(size=(count, size, size))
        shapes = ndimage.gaussian_filter(noise, size / 10, axes=(1, 2))
        images = np.digitize(shapes / shapes.std(), [-0.6, 0.6]) + 0.4 * shapes / shapes.std()
        return np.float32((images - images.min()) / np.ptp(images))

    return make


@pytest.fixture
def images(tmp_path, scenes):
    np.save(tmp_path / "images.npy", scenes(20))
    return tmp_path / "images.npy"


@pytest.fixture(scope="session")
def spcam_command():
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
