import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import spcam
from spcam.evaluation import emitters
from spcam.evaluation.protocol import detect, mean_readings, psnr_db
from spcam.reconstruction import atoms, batching, cubes, detection
from spcam.reconstruction.layout import Layout, build_layout
from spcam.reconstruction.linear import Detector
from spcam.reconstruction.methods import build_method
from spcam.reconstruction.model import shipped_model


@pytest.fixture(scope="module")
def net():
    return spcam.Reconstructor(noise=spcam.Noise())


def materials(scene, wavelengths):
    spectra = np.exp(-(((np.linspace(0, 1, wavelengths) - np.c_[[0.1, 0.4, 0.6, 0.9]]) / 0.25) ** 2))
    bands = np.einsum("ml,mrc->lrc", spectra, [scene(seed=seed) for seed in range(4)])
    return bands / bands.max()


def bands_of(cube):
    return np.moveaxis(cube, -1, 0)


@pytest.mark.parametrize("wavelengths", [1, 3, 30, 200])
@pytest.mark.parametrize("alpha", [2, 50, 1e5])
def test_a_cube_is_as_good_as_its_bands_alone(net, scene, wavelengths, alpha):
    bands = materials(scene, wavelengths)
    counts = detect(alpha * mean_readings(bands, net.order), np.random.default_rng(0))
    gain_db = (
        psnr_db(bands_of(net.cube(counts.T)) / alpha, bands) - psnr_db(net(counts) / alpha, bands)
    ).mean()
    assert gain_db > (1 if wavelengths >= 30 and alpha <= 50 else -0.02)


@pytest.mark.parametrize("alpha", [100, 5000])
def test_a_narrow_line_in_a_small_region_survives(net, scene, alpha):
    bands = materials(scene, 600)
    shining = bands.copy()
    shining[300:303, 40:46, 10:16] += 1
    counts = detect(alpha * mean_readings(shining, net.order), np.random.default_rng(0))
    line = (bands_of(net.cube(counts.T)) / alpha - bands)[:, 40:46, 10:16].mean((1, 2))
    alone = (net(counts[300:303]) / alpha - bands[300:303])[:, 40:46, 10:16].mean()
    assert line[300:303].mean() > max(0.5, alone - 0.03)
    assert np.abs(np.delete(line, [300, 301, 302])).max() < 0.08


@pytest.mark.parametrize("method", ["net", "tikhonov"])
def test_each_wavelength_may_have_its_own_noise(scene, method):
    rng, bands = np.random.default_rng(0), materials(scene, 60)
    noise = spcam.Noise(rng.uniform(0.5, 4, 60), rng.uniform(0, 2000, 60), rng.uniform(0, 100, 60))
    solver = spcam.Reconstructor(method=method, noise=noise)
    spectra = detect(500 * mean_readings(bands, solver.order).T, rng, noise)
    cube = solver.cube(spectra)
    assert np.allclose(cube.sum((0, 1)), 500 * bands.sum((1, 2)), rtol=0.01)
    # `net` pools the pair sums, so its totals differ from the linear ones by the noise of pair 0.
    linear = solver.spectra(spectra, np.ones((1, 64, 64)))
    assert np.allclose(linear, cube.sum((0, 1)), rtol=5e-3 if method == "net" else 1e-4)
    assert psnr_db(bands_of(cube) / 500, bands).mean() > 26


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"z_score": 25},
        {"band_count": 1100},
        {"band_count": 20, "line_scale": 2.355},
        {"line_scale": 0.1},
        {"region_width": 2},
        {"region_width": 16},
        {"pattern_count": 1024, "size": 32, "region_width": 4},
        {"amplitude": -0.3},
        {"background": "texture"},
        {"background": "none", "dark_std": 5},
        {"dark_std": 30, "is_calibrated": False},
        {"region_width": 3, "companion_width": 20},
    ],
    ids=str,
)
def test_weak_emitters_keep_their_abundance_and_stay_apart(changes):
    retention = emitters.measure_retention(emitters.EmitterScene(**{"band_count": 150} | changes), 12)
    assert 0.85 < retention.abundance < 1.5
    assert retention.cross_talk < 0.15


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_a_scene_without_emitters_gets_none(net, is_calibrated):
    """The noise that `direct` shows in each emitter's map is the yardstick."""
    rng, spectra = np.random.default_rng(0), emitters.build_spectra(emitters.EmitterScene(band_count=300))
    unmixing, ramp = np.linalg.pinv(spectra)[:, :2], np.tile(np.linspace(0.75, 1, 64), (1, 64, 1))
    solver, shares = net if is_calibrated else net.with_noise(None), []
    for _ in range(10):
        counts = detect(2 * mean_readings(ramp, net.order).T * spectra[2], rng)
        direct = emitters.invert_directly(counts @ unmixing, net.order, 64)
        shares.append((solver.cube(counts) @ unmixing).std() / direct.std())
    assert np.mean(shares) < 0.1


@pytest.mark.parametrize("band_count", [20, 300])
def test_region_spectra_do_not_shrink_weak_emitters(net, band_count):
    rng, scene = np.random.default_rng(0), emitters.EmitterScene(band_count=band_count, line_scale=2.355)
    unmixing = np.linalg.pinv(emitters.build_spectra(scene))[:, :2]
    regions, maps = emitters.draw_maps(scene, rng)
    counts, _ = emitters.simulate_counts(scene, net.order, regions, maps, rng)
    direct = np.einsum("ryx,yxr->r", regions, emitters.invert_directly(counts @ unmixing, net.order, 64))
    assert ((net.spectra(counts, regions) @ unmixing).diagonal() > 0.95 * direct).all()


def test_more_lines_than_components_all_survive(net):
    rng, bands = np.random.default_rng(0), np.full((100, 64, 64), 0.2)
    corners = rng.integers(0, 56, (100, 2))
    for band, (top, left) in zip(bands, corners, strict=True):
        band[top : top + 8, left : left + 8] += 1
    cube = bands_of(net.cube(detect(200 * mean_readings(bands, net.order), rng).T)) / 200
    assert min((estimate - 0.2)[band > 1].mean() for estimate, band in zip(cube, bands, strict=True)) > 0.7


def build_arguments(spectra, device="cpu"):
    """The arguments of `reconstruct_cube`, for the default patterns and an ideal detector."""
    model = shipped_model()
    layout = build_layout(model.order(64)[: len(spectra) // 2], model.priors[64])
    detector = torch.tensor(np.hstack(Detector.build_columns(spcam.Noise(), spectra.shape[1])))
    return (
        copy.deepcopy(build_method("net", model, 64)).to(device),
        torch.tensor(spectra, dtype=torch.float32).to(device),
        Detector(*detector.to(device).split(1, 1)),
        Layout.from_tensors([tensor.to(device) for tensor in layout.tensors()]),
    )


@pytest.mark.parametrize("band_count", [1, 12, 200])
def test_the_fixed_shape_path_agrees_with_the_one_that_skips_rows(net, monkeypatch, band_count):
    rng, scene = np.random.default_rng(0), emitters.EmitterScene(band_count=200, background="texture")
    counts, _ = emitters.simulate_counts(scene, net.order, *emitters.draw_maps(scene, rng), rng)
    counts = counts[:, 110 - band_count // 2 :][:, :band_count]
    arguments = build_arguments(counts)
    expected = cubes.reconstruct_cube(*arguments)
    for module in (atoms, batching, detection):
        monkeypatch.setattr(module, "can_branch", lambda tensor: False)
    assert (cubes.reconstruct_cube(*arguments) - expected).abs().max() < 0.01 * expected.max()
    assert np.array_equal(arguments[1], counts)


class OperationLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.devices = [], set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and "unsafe_view" not in function.name():
            self.names.append(function.name())
        self.devices |= {value.device.type for value in args if isinstance(value, torch.Tensor)}
        return function(*args, **kwargs or {})


def test_a_cube_can_be_captured_in_one_graph():
    """The meta device has no values, so reading one on the host raises an error."""
    arguments = build_arguments(np.zeros((1024, 2048)), "meta")
    with torch.no_grad():
        cubes.reconstruct_cube(*arguments)  # fills the caches
        with OperationLog() as log:
            assert cubes.reconstruct_cube(*arguments).shape == (64, 64, 2048)
    assert log.devices == {"meta"}
    assert {name for name in log.names if "linalg" in name} == {"aten::linalg_vector_norm"}
    assert len(log.names) < 850
