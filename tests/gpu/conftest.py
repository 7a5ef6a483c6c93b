"""These tests need a CUDA GPU. `benchmarks/gpu.py` runs them from a checkout, with nothing installed."""

import numpy as np
import pytest
import torch

from spcam.training import scenes


@pytest.fixture(autouse=True)
def require_gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def draw_scenes():
    return lambda count, size=64: scenes.draw("cells", count, size, np.random.default_rng(0))
