from types import SimpleNamespace

import numpy as np
import pytest
from scipy import fft, linalg, ndimage

from spcam.reconstruction.model import shipped_model


@pytest.fixture(scope="session")
def dense():
    """The operators at 32 x 32 as full matrices, built from SciPy's alone."""
    sylvester = linalg.hadamard(32)
    basis = sylvester[[int(f"{u ^ u >> 1:05b}"[::-1], 2) for u in range(32)]]
    cosine = fft.dct(np.eye(32), axis=0, norm="ortho")
    cosines, prior = np.kron(cosine, cosine), shipped_model().priors[32]
    return SimpleNamespace(
        patterns=np.kron(basis, basis).astype(float),
        covariance=cosines.T @ (prior.spectrum.reshape(-1, 1) * cosines),
        mean=prior.mean,
    )


@pytest.fixture(scope="session")
def scene():
    """Makes a scene in [0, 1] with edges and texture, like a photograph and with no symmetry."""

    def make(size=64, seed=0):
        rng = np.random.default_rng(seed)
        shapes, texture = (ndimage.gaussian_filter(rng.normal(size=(size, size)), s) for s in (size / 10, 1))
        image = np.digitize(shapes / shapes.std(), [-0.6, 0.6]) + 0.3 * shapes / shapes.std() + 0.3 * texture
        return (image - image.min()) / np.ptp(image)

    return make
