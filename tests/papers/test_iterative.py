import numpy as np
import pytest
import torch
from scipy import optimize
from scipy.sparse.linalg import lsqr

import spcam
from spcam import orders
from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.imaging.engines import Engines
from spcam.imaging.imager import Imager
from spcam.imaging.view import View
from spcam.reconstruction import iterative, solvers
from spcam.stream import Pairs, Setup, Verdict

SOLVERS = ("tv", "twist", "lsqr")


def operator_of(matrix, size):
    rows = torch.tensor(matrix)
    return solvers.Operator(lambda x: x.flatten(1) @ rows.T, lambda y: (y @ rows).view(-1, size, size))


def counts_of(shown, order, alpha, noise=IDEAL):
    return detect(alpha * mean_readings(shown, order), np.random.default_rng(0), noise)


def test_lsqr_agrees_with_scipy():
    rng = np.random.default_rng(0)
    matrix, readings, noise = rng.normal(size=(20, 64)) / 8, rng.normal(size=(1, 20)), torch.tensor([[0.3]])
    rough = torch.tensor(readings @ matrix).view(1, 8, 8)
    flat, damping = (
        np.full(64, rough.mean().item()),
        solvers._strength(rough, torch.tensor(readings), noise)[1],
    )
    expected = flat + lsqr(matrix, readings[0] - matrix @ flat, damping.item(), atol=0, btol=0)[0]
    found = solvers.lsqr(operator_of(matrix, 8), torch.tensor(readings), noise)
    assert found.flatten().numpy() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["tv", "twist"])
def test_the_solvers_reach_the_minimum_that_a_general_optimiser_finds(name, scenes, monkeypatch):
    monkeypatch.setattr(solvers, "_ITERATIONS", 300)
    rng = np.random.default_rng(0)
    matrix = np.linalg.qr(np.c_[np.ones(64), rng.normal(size=(64, 39))]).Q.T
    readings = torch.tensor(matrix @ scenes(1, 8).ravel() + rng.normal(0, 0.1, 40))[None]
    operator, noise = operator_of(matrix, 8), torch.tensor([[0.1]])
    weight = solvers._tv_weight(operator.adjoint(readings), readings, noise)[0].item()

    def cost(x):
        image = x.reshape(8, 8)
        down, across = np.diff(image, axis=0, append=image[-1:]), np.diff(image, append=image[:, -1:])
        variation = np.sqrt(down**2 + across**2 + 1e-8).sum()
        return np.square(matrix @ x - readings[0].numpy()).sum() / 2 + weight * variation

    best = optimize.minimize(cost, np.full(64, 0.5), method="BFGS", options={"maxiter": 150})
    found = getattr(solvers, name)(operator, readings, noise).flatten().numpy()
    assert cost(found) <= 1.001 * best.fun
    assert found == pytest.approx(best.x, abs=0.02)


@pytest.mark.parametrize("noise", [IDEAL, None])
@pytest.mark.parametrize(("method", "gain_db"), [("tv", 0.5), ("twist", 0.5), ("lsqr", 0.1)])
def test_with_defaults_they_beat_the_direct_inverse(method, gain_db, noise, scenes):
    shown = scenes(4)
    solver, direct = (spcam.Reconstructor(512, 64, name, noise=noise) for name in (method, "direct"))
    counts = counts_of(shown, solver.order, 10)
    assert psnr_db(solver(counts) / 10, shown).mean() > psnr_db(direct(counts) / 10, shown).mean() + gain_db


@pytest.mark.parametrize("method", SOLVERS)
def test_the_weight_follows_the_noise(method, scenes):
    shown, solver = scenes(1, 32)[0], spcam.Reconstructor(1024, 32, method, noise=IDEAL)
    assert psnr_db(solver(counts_of(shown[None], solver.order, 1e7)[0]) / 1e7, shown) > 49


@pytest.mark.parametrize("method", SOLVERS)
def test_a_cube_is_its_bands_and_keeps_their_light(method, scenes):
    noise = spcam.Noise(np.linspace(1, 2, 18), 100, 3)
    solver = spcam.Reconstructor(128, 32, method, noise=noise)
    bands = scenes(18, 32) * np.linspace(0, 1e4, 18)[:, None, None]
    spectra = detect(mean_readings(bands, solver.order).T, np.random.default_rng(0), noise)
    cube = solver.cube(spectra)
    alone = solver.with_noise(spcam.Noise(2, 100, 3))(spectra[:, 17])
    assert cube[..., 17] == pytest.approx(alone, abs=1e-3 * float(alone.max()))
    assert cube.sum((0, 1))[1:] == pytest.approx(bands.sum((1, 2))[1:], rel=0.01)
    assert np.abs(cube[..., 0]).max() < 0.5
    corner = np.pad(np.ones((1, 16, 16)), ((0, 0), (0, 16), (0, 16)))
    assert solver.spectra(spectra, corner)[0, 1:] == pytest.approx(bands[1:, :16, :16].sum((1, 2)), rel=0.02)


@pytest.mark.parametrize("patterns", [1, 64])
@pytest.mark.parametrize("method", SOLVERS)
def test_no_light_gives_black(method, patterns):
    solution = spcam.Reconstructor(patterns, 32, method).solve(np.zeros(2 * patterns))
    assert not solution.image.any() and solution.misfit == 0


@pytest.mark.parametrize("mode", ["frames", "track"])
def test_the_imager_takes_them_in_both_modes(mode, scenes):
    shown, order = scenes(1, 32), orders.named_order("variance", 32)[:256]
    counts = counts_of(shown, order, 500).T
    imager = Imager(View(method="tv", mode=mode), engines=Engines())
    imager.feed(Setup(size=32, order=order, patterns=256, channels=1, noise=IDEAL))
    imager.feed(Pairs(block=0, frame=0, indices=order, counts=counts, times_s=np.arange(512) / 700))
    frame = imager.feed(Verdict(block=0, frame=0, pairs=256, verified=True, ends_frame=True))
    assert frame.method == "tv" and psnr_db(frame.image / 500, shown) > 22


def test_bm3d_improves_on_tikhonov(scenes):
    pytest.importorskip("bm3d", reason="the optional extra bm3d is not installed")
    shown = scenes(1, 32)
    solver, linear = (spcam.Reconstructor(1024, 32, name) for name in ("bm3d", "tikhonov"))
    counts = counts_of(shown, solver.order, 50)
    assert psnr_db(solver(counts) / 50, shown) > psnr_db(linear(counts) / 50, shown) + 0.3
    assert not solver(np.zeros(2048)).any()


def test_without_its_package_bm3d_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(iterative, "find_spec", lambda name: None)
    with pytest.raises(spcam.InputError, match="pip install"):
        spcam.Reconstructor(method="bm3d")
