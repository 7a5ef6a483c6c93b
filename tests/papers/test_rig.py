from itertools import islice

import numpy as np
import pytest
from msgspec.structs import replace

import spcam
from spcam import orders, walsh
from spcam.acquisition.collecting import collect
from spcam.acquisition.devices import ModulatorInfo, Readings
from spcam.acquisition.mirrors import Placement, pack
from spcam.acquisition.rig import Field, load_rig
from spcam.acquisition.sync import SyncCheck
from spcam.reconstruction.model import load_model
from spcam.simulators.flaws import as_collected
from spcam.simulators.optics import Optics, Pictures
from spcam.simulators.options import SimulatorOptions
from spcam.simulators.scenes import Scene
from spcam.training import sources

DMD = ModulatorInfo(model="", serial="", rows=768, columns=1024, capacity=0)
RIG = """
calibration_folder = "."
[simulator]
scene = "white.npy"
paced = false
seed = 1
stripe_loss = 0.05
vignetting = 0.5
[settings]
size = 32
patterns = 40
"""


def still(image):
    return Scene(lambda _: np.float32(image[None]), None, np.ones((1, 1)))


@pytest.mark.parametrize("field", [Field(), Field(rotate=90, flip=True, invert=True)])
def test_a_stencil_dims_each_pixel_of_every_picture(field):
    greys = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    pictures = walsh.split_patterns(np.array([0, 197]), 64)
    bits = pack(pictures, Placement(0, 128, 768, field, greys.tobytes()), DMD)
    on = (np.unpackbits(bits, axis=2) ^ field.invert)[..., 128:896]
    shares = np.rot90(on.reshape(4, 64, 12, 64, 12).mean((2, 4)), field.rotate // 90, (1, 2))
    shares = shares[..., ::-1] if field.flip else shares
    assert np.abs(shares - pictures * greys / 255).max() <= 0.5 / 144


def test_optics_before_the_dmd_turn_shift_and_blur():
    image = np.zeros((64, 64))
    image[31:33, 47:49] = 1  # a quarter of the field to the right of the middle
    seen = as_collected(still(image), SimulatorOptions(rotation_deg=90, shift=(0, 0.125), blur=2 / 64)).at(0)[
        0
    ]
    places = np.indices(seen.shape).reshape(2, -1)
    assert np.average(places, 1, seen.ravel()) == pytest.approx([15.5, 39.5], abs=0.01)
    assert np.cov(places, aweights=seen.ravel(), bias=True)[0, 0] == pytest.approx(4.25, rel=0.01)


def test_optics_after_the_dmd_lose_the_corners_and_fine_patterns():
    assert as_collected(still(np.ones((256, 256))), SimulatorOptions(vignetting=0.6)).at(0)[
        0, [0, 128], [0, 128]
    ] == pytest.approx([0.4, 1], abs=0.01)
    bits = pack(walsh.split_patterns(np.array([3 * 64 + 7]), 64), Placement(0, 128, 768, Field()), DMD)
    optics = Optics(still(np.ones((64, 64))), SimulatorOptions(stripe_loss=0.1, stray_light=0))
    assert optics.light(Pictures(bits), slice(None), np.zeros(1)) == pytest.approx(np.full((2, 1), 0.25))


def test_sums_that_mimic_a_shift_pass_once_they_repeat():
    levels = np.r_[0, 1, np.full(64, 0.5), 1, 0]
    odd = levels.copy()
    odd[20:26] = 0.3, 0.5, 0.5, 0.7, 0.3, 0.5
    elsewhere = np.r_[odd[:2], np.roll(odd[2:-2], 20), odd[-2:]]
    check, rng = SyncCheck(1e12), np.random.default_rng(0)
    findings = [
        check.judge(Readings(rng.poisson(1e6 * shown)[:, None], np.arange(68.0)), "block", 1.0)
        for shown in (odd, odd, odd, elsewhere)
    ]
    assert [finding.slipped for finding in findings] == [True, False, False, True] and not findings[2].fault


def test_pairs_are_collected_resumed_learned_from_and_used_live(tmp_path, scenes, spcam_command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = 0.2 + 0.8 * scenes(3, 32)
    np.save("white.npy", np.ones((64, 64)))
    np.save("images.npy", shown)
    (tmp_path / "rig.toml").write_text(RIG)
    rig, pairs = load_rig("rig.toml"), tmp_path / "pairs.zarr"

    def interrupt(numbers, *_):
        yield from islice(numbers, 1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collect(rig, shown, pairs, interrupt)
    with pytest.raises(spcam.InputError, match="other images or settings"):
        collect(replace(rig, field=Field(flip=True)), shown, pairs)
    spcam_command("collect", "rig.toml", "images.npy", "-o", pairs)

    counts, order = (
        sources.load_readings(pairs, None, None, None).counts,
        orders.named_order("variance", 32)[:40],
    )
    radii_squared = np.square((np.indices((32, 32)) + 0.5) / 32 - 0.5).sum(0)
    expected = walsh.transform(shown * 0.5 ** (2 * radii_squared)).reshape(3, -1)[:, order]
    expected /= 1 + 0.05 * np.add(*np.divmod(order, 32))
    differences = counts[:, ::2] - counts[:, 1::2]
    assert differences / differences[0, 0] == pytest.approx(expected / expected[0, 0], abs=0.002)

    spcam_command(
        "train", "images.npy", "--readings", pairs, "--method", "fcl", "--steps", 2, "-o", "m.safetensors"
    )
    model = load_model(tmp_path / "m.safetensors")
    assert "fcl" in spcam_command("reconstruct", pairs, "--model", "m.safetensors", "-o", "out.npy")
    with spcam.Camera.open("rig.toml", model="m.safetensors") as camera:
        frame = camera.snap()
        assert (frame.method, frame.model_id) == ("fcl", model.identity)
        with pytest.raises(spcam.SpcamError, match="40 patterns, not 64"):
            camera.snap(patterns=64)
