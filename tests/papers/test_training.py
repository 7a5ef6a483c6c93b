import re
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from scipy import ndimage

import spcam
from spcam import orders
from spcam.evaluation.protocol import IDEAL, detect, mean_readings, psnr_db
from spcam.files.recorder import Recorder
from spcam.imaging.engines import Engines
from spcam.imaging.imager import Imager
from spcam.imaging.view import View
from spcam.reconstruction import UNSHIPPED
from spcam.reconstruction.blocks import two_stage
from spcam.reconstruction.model import load_model, shipped_model
from spcam.stream import Pairs, Setup, Verdict
from spcam.training import loop, recipes, sequences, similarity
from spcam.training.augmentation import SceneSampler
from spcam.training.batches import Curriculum
from spcam.training.conditions import Conditions, Frame
from spcam.training.images import load_images

SMALL = Conditions(32, 64)
ORDER = orders.named_order("variance", 32)[:64]


def train(images, name, method, steps=2, watch=loop.Session.watch, **more):
    recipe = recipes.Recipe(method, steps, **{"conditions": SMALL, "device": "cpu"} | more)
    return recipes.train(images, images.with_name(name), recipe, watch)


def events(counts, order=ORDER, noise=IDEAL, size=32):
    """Frames (count, 2M, channels) as a stream."""
    yield Setup(size=size, order=order, patterns=len(order), channels=counts.shape[2], noise=noise)
    for n, frame in enumerate(counts):
        times_s = n + np.arange(len(frame)) / 1000
        yield Pairs(block=n, frame=n, indices=order, counts=np.float32(frame), times_s=times_s)
        yield Verdict(block=n, frame=n, pairs=len(order), verified=True, ends_frame=True)


def record(path, stream):
    with Recorder(path) as recorder:
        for event in stream:
            recorder.write(event)
    return path


@pytest.mark.parametrize(
    ("method", "stop_in"), [("net", ""), ("tst", "fcl"), ("two-step-dcan", "two-step-dcan")]
)
def test_an_interrupted_run_resumes_as_the_same_run(method, stop_in, images, monkeypatch):
    whole = train(images, "whole", method, 4)
    monkeypatch.setattr(loop, "CHECKPOINT_S", 0)
    started_at = {}

    def interrupt(losses, label, done, steps):
        yield from islice(losses, 2 if label == stop_in else None)
        if label == stop_in:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(images, "parts", method, 4, interrupt)
    with pytest.raises(spcam.InputError, match="other settings"):
        train(images, "parts", method, 4, seed=1)
    monkeypatch.setattr(loop, "CHECKPOINT_S", 30)
    resumed = train(
        images, "parts", method, 4, lambda losses, label, done, _: started_at.update({label: done}) or losses
    )
    assert started_at[stop_in] == 2 and resumed.identity == whole.identity
    assert not list(images.parent.glob("*checkpoint*"))


def test_another_seed_gives_another_model(images):
    assert train(images, "a", "fcl").identity != train(images, "b", "fcl", seed=1).identity


@pytest.mark.parametrize("method", ["paper", *UNSHIPPED])
def test_every_method_trains_loads_and_scales_with_the_light(method, images, scenes):
    train(images, "model", method, 1)
    solver = spcam.Reconstructor(64, 32, model=images.with_name("model"))
    counts = detect(100 * mean_readings(scenes(1, 32), ORDER), np.random.default_rng(0))[0]
    image = solver(counts)
    assert solver.method == method and image.mean() > 10
    assert solver(1000 * counts) == pytest.approx(1000 * image, rel=1e-2)
    assert np.abs(solver(0 * counts)).max() < 1e-20


def test_the_second_step_leaves_the_layer_frozen_and_one_step_does_not(images):
    layer = "network.first.layers.0.weight"
    alone, frozen, joint = (train(images, m, m).weights[layer] for m in ("fcl", "two-step-dcan", "dcan"))
    assert alone.any() and np.array_equal(alone, frozen) and not np.array_equal(alone, joint)


def test_the_networks_have_the_published_sizes():
    counts = {
        name: sum(p.numel() for p in two_stage(name, 1024, 64).parameters()) for name in ("dcan", "ppb")
    }
    assert counts["dcan"] == 4_214_721 - 2 * 4096  # theirs has a batch normalisation
    assert counts["ppb"] == pytest.approx(1_936_325, rel=0.003)


def test_ssim_agrees_with_a_direct_computation(scenes):
    first, second = scenes(2, 32).astype(float)

    def local(values):
        return ndimage.gaussian_filter(values, 1.5, radius=5)[5:-5, 5:-5]

    a, b = local(first), local(second)
    covariance, variances = local(first * second) - a * b, local(first**2) - a**2 + local(second**2) - b**2
    expected = (2 * a * b + 1e-4) * (2 * covariance + 9e-4) / (a * a + b * b + 1e-4) / (variances + 9e-4)
    pair = torch.tensor(first[None]).float(), torch.tensor(second[None]).float()
    assert similarity.ssim(*pair).item() == pytest.approx(expected.mean(), abs=1e-4)
    loss = np.sqrt(np.square(first - second).mean()) + (1 - expected.mean()) / 2
    assert similarity.rmse_and_dssim(*pair).item() == pytest.approx(loss, abs=1e-4)


def test_measured_pairs_teach_optics_that_the_shipped_network_cannot_know(tmp_path, scenes, spcam_command):
    shown = scenes(420, 32)
    counts = detect(1e3 * mean_readings(shown[:, ::-1].copy(), ORDER), np.random.default_rng(0))
    np.save(tmp_path / "images.npy", shown[:400])
    np.save(tmp_path / "readings.npy", counts[:400])
    model = tmp_path / "m.safetensors"
    printed = spcam_command(
        "train", tmp_path / "images.npy", "--readings", tmp_path / "readings.npy", "--order", "variance",
        "--size", 32, "--method", "fcl", "--steps", 500, "-o", model,
    )  # fmt: skip
    assert "dB on 24 pairs" in printed
    upside_down = counts[400:]
    learned = spcam.Reconstructor(64, 32, model=model, noise=IDEAL)(upside_down) / 1e3  # by the fast path
    shipped = spcam.Reconstructor(64, 32, noise=IDEAL)(upside_down) / 1e3
    assert psnr_db(learned, shown[400:]).mean() > max(20, psnr_db(shipped, shown[400:]).mean() + 2)


def test_a_model_states_what_it_is_for_and_takes_a_recordings_calibration(images, spcam_command):
    noise = spcam.Noise(2, 100, [6, 8, 8, 8])
    rig = record(images.with_name("rig.zarr"), events(np.ones((1, 128, 4)), ORDER[::-1].copy(), noise))
    model = images.with_name("m.safetensors")
    spcam_command(
        "train", images, "--rig", rig, "--alpha", 5, 80, "--from-shipped", "--steps", 1, "-o", model
    )
    with safe_open(model, "np") as file:
        stated = file.metadata()
    assert stated["size"] == "size 32" and "64 patterns" in stated["patterns"]
    assert stated["noise"] == "alpha 5 to 80; dark noise 3 to 7.55 photons"
    assert stated["data"].startswith("images.npy: 19 images")
    adapted = load_model(model)
    assert np.array_equal(adapted.patterns, ORDER[::-1])
    for name, values in shipped_model().weights.items():
        assert adapted.weights[name] == pytest.approx(values, abs=1e-3)
    assert not np.array_equal(adapted.priors[32].spectrum, shipped_model().priors[32].spectrum)


def test_the_conditions_shape_the_batches():
    conditions = Conditions(alpha=(5, 6), dark_photons=(100, 100))
    flat, rng = torch.full((4, 32, 32), 0.5), np.random.default_rng(0)
    torch.manual_seed(0)
    scenes = SceneSampler(flat, 0, torch.device("cpu"))
    curriculum = Curriculum(scenes, shipped_model().priors, conditions, Frame(32, ORDER))
    batch = curriculum.simulate_general(curriculum.choose_shape(rng))
    assert 5 <= batch.alpha.min() <= batch.alpha.max() <= 6
    differences = batch.counts[: batch.photographs, 2::2] - batch.counts[: batch.photographs, 3::2]
    assert differences.var() == pytest.approx(5.5 * 512 + 2 * 100**2, rel=0.1)


def test_the_order_can_be_fitted_to_the_images(tmp_path):
    np.save(tmp_path / "bars.npy", np.random.default_rng(0).random((30, 1, 32)).repeat(32, 1))
    model = train(tmp_path / "bars.npy", "m", "fcl", conditions=Conditions(32, 20, "fitted"))
    assert model.patterns.max() < 32  # only patterns that change across
    assert np.array_equal(spcam.Reconstructor(20, 32, model=model).order, model.patterns)


@pytest.mark.parametrize(
    ("patterns", "size", "reason"),
    [
        (64, 64, "32 pixels wide, not 64"),
        (65, 32, "64 patterns, not 65"),
        (np.arange(64), 32, "other patterns"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(patterns, size, reason, images):
    model = train(images, "m", "fcl", 1)
    with pytest.raises(spcam.InputError, match=reason):
        spcam.Reconstructor(patterns, size, model=model)
    assert spcam.Reconstructor(patterns, size, "tv", model).method == "tv"  # its prior still serves


@pytest.mark.parametrize("mode", ["frames", "track"])
def test_a_model_alone_brings_its_method(mode, images, scenes):
    model = train(images, "m", "ppb", 1)
    shown = scenes(1, 32)
    view = View(model=str(images.with_name("m")), mode=mode, compare=True)
    imager = Imager(view, engines=Engines())
    *_, frame = map(imager.feed, events(1e4 * mean_readings(shown, ORDER)[..., None]))
    assert (frame.method, frame.model_id) == ("ppb", model.identity)
    assert psnr_db(frame.image / 1e4, shown) > 17


def test_a_folder_is_read_in_counting_order_whatever_its_formats(tmp_path):
    (tmp_path / "more").mkdir()
    Image.new("RGB", (300, 200), (51, 51, 51)).save(tmp_path / "scene 2.PNG")
    Image.fromarray(np.full((40, 40), 26214, np.uint16)).save(tmp_path / "scene 10.tif")
    Image.new("L", (20, 50), 255).save(tmp_path / "more" / "1.jpg")
    (tmp_path / "._scene 2.PNG").write_text("left by macOS")
    (tmp_path / "notes.txt").write_text("no picture")
    assert load_images(tmp_path).mean((1, 2)).tolist() == pytest.approx([1, 0.2, 0.4], abs=0.003)
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(spcam.InputError, match=r"cut\.png"):
        load_images(tmp_path)


def test_pictures_are_read_as_sharp_as_an_array_with_every_page_and_no_hidden_folder(tmp_path, scenes):
    twelve_bits = np.uint16(4095 * scenes(3))
    np.save(tmp_path / "images.npy", twelve_bits)
    first, *others = map(Image.fromarray, twelve_bits)
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    (tmp_path / ".copies").mkdir()
    first.save(tmp_path / ".copies" / "old.png")
    for source in (tmp_path, tmp_path / "images.npy"):
        assert np.allclose(load_images(source), twelve_bits / 4095, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "output", "reason"),
    [
        ("black.npy", "m.safetensors", "all black"),
        ("one.png", "m.safetensors", "name the folder"),
        ("notes.txt", "m.safetensors", "not a whole .npy"),
        ("absent", "m.safetensors", "No such file"),
        ("black.npy", "m", "must end in .safetensors"),
    ],
)
def test_bad_files_are_refused_with_the_reason(source, output, reason, tmp_path, spcam_command):
    np.save(tmp_path / "black.npy", np.zeros((3, 32, 32)))
    Image.new("L", (32, 32)).save(tmp_path / "one.png")
    (tmp_path / "notes.txt").write_text("no array")
    with pytest.raises(spcam.InputError, match=reason):
        spcam_command("train", tmp_path / source, "-o", tmp_path / output)


def test_adapting_starts_from_the_shipped_net_and_is_scored_beside_it(images):
    score = train(images, "model", "net", 1, from_shipped=True).training["score"]
    own_db, shipped_db = map(float, re.findall(r"([\d.]+) dB", score))
    assert own_db > 18 and own_db == pytest.approx(shipped_db, abs=0.3)


def test_the_tracker_trains_on_from_the_shipped_one(images, monkeypatch):
    monkeypatch.setattr(sequences, "_FIRST_SHOTS", 1)
    weights, start = (
        train(images, "model", "tracker", 1, conditions=Conditions()).weights,
        shipped_model("tracker").weights,
    )
    assert 0 < max(np.abs(weights[name] - start[name]).max() for name in start) < 1e-3


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--method", "tv"], "can be trained"),
        (["--method", "tst", "--from-shipped"], "shipped"),
        (["--alpha", 9, 1], "least"),
        (["--size", 48], "32, 64 or 128"),
        (["--size", 32, "--patterns", 2000], "1 to 1024"),
        (["--order", "spiral"], "neither a file"),
        (["--readings", "few.npy"], "--order and --size"),
        (["--readings", "few.npy", "--order", "square", "--size", 32], "20 images, but few.npy holds 3"),
        (["--readings", "few.npy", "--order", "square", "--size", 32, "--method", "net"], "cannot learn"),
        (["--rig", "bare.zarr"], "no calibration"),
    ],
)
def test_bad_options_are_refused_with_the_reason(options, reason, images, spcam_command, monkeypatch):
    monkeypatch.chdir(images.parent)
    np.save("few.npy", np.ones((3, 128)))
    record("bare.zarr", events(np.ones((1, 128, 1)), noise=None))
    with pytest.raises(spcam.InputError, match=reason):
        spcam_command("train", images, "-o", "m.safetensors", *options)
