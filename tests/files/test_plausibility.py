"""A wrong order, basis or pairing is refused with the right one named, and unusual scenes are not."""

import numpy as np
import pytest
from scipy.linalg import hadamard

import spcam
from spcam.files.order_files import NAMES, get_named_order
from spcam.files.plausibility import ImplausibleReadingsError

ZIGZAG = get_named_order("zigzag", 32)
SHUFFLED = np.random.default_rng(3).permutation(1024)


@pytest.fixture
def open_readings(tmp_path):
    def open_readings(readings, order, **options):
        np.save(tmp_path / "readings.npy", readings)
        return spcam.open(tmp_path / "readings.npy", order, **{"size": 32} | options)

    return open_readings


def get_refusal(open_readings, readings, order, **options):
    with pytest.raises(ImplausibleReadingsError, match="--force") as refusal:
        open_readings(readings, order, **options)
    return refusal.value


def get_differences(recording):
    counts = recording.raw().counts[:, 0]
    return counts[::2] - counts[1::2]


@pytest.mark.parametrize("actual", NAMES)
def test_every_wrong_order_is_refused_with_the_right_one(lab, open_readings, actual):
    readings = lab.measure_discs(get_named_order(actual, 32))
    assert open_readings(readings, actual).messages == []
    for given in set(NAMES) - {actual}:
        refusal = get_refusal(open_readings, readings, given)
        assert refusal.candidate == {"order": actual} and f"--order {actual}." in str(refusal)


def test_wrong_size_is_refused(lab, open_readings):
    readings = lab.measure_discs(get_named_order("random", 32))
    assert get_refusal(open_readings, readings, "random", size=64).candidate == {
        "order": "random",
        "size": 32,
    }


@pytest.mark.parametrize("order", [SHUFFLED, np.arange(1024)], ids=["shuffled", "natural"])
@pytest.mark.parametrize(("actual", "given"), [("sylvester", None), ("walsh", "sylvester")])
def test_wrong_basis_is_refused(lab, open_readings, order, actual, given):
    readings = lab.measure_discs(order, matrix=hadamard(32) if actual == "sylvester" else None)
    candidate = get_refusal(open_readings, readings, order, basis=given).candidate
    assert candidate == {"basis": actual}
    image = lab.cube(open_readings(readings, order, **candidate))
    assert np.corrcoef(image.ravel(), lab.make_discs().ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    ("pairing", "arrange"),
    [
        ("alternating", lambda pairs: np.where(np.arange(1024)[:, None] % 2, pairs[:, ::-1], pairs).ravel()),
        ("blocks", lambda pairs: pairs.T.ravel()),
        ("differences", lambda pairs: pairs[:, 0] - pairs[:, 1]),
    ],
)
def test_other_pairings_are_refused_until_named(lab, open_readings, pairing, arrange):
    readings = lab.measure_discs(ZIGZAG)
    saved = arrange(readings.reshape(-1, 2))
    assert get_refusal(open_readings, saved, "zigzag").candidate == {"pairing": pairing}
    for frame_count in (1, 2):
        recording = open_readings(np.tile(saved, frame_count), ZIGZAG, pairing=pairing)
        assert recording.frames == frame_count
        np.testing.assert_array_equal(get_differences(recording), readings[::2] - readings[1::2])
    assert get_refusal(open_readings, readings, "zigzag", pairing=pairing, size=64).candidate == {
        "pairing": "interleaved"
    }


def test_square_table_of_coefficients(lab, open_readings):
    scene = lab.make_discs()
    table = lab.walsh(32) @ scene[..., 0] @ lab.walsh(32)
    for options in ({}, {"readings_in": "rows"}):
        assert get_refusal(open_readings, table, "zigzag", **options).candidate["pairing"] == "differences"
    np.testing.assert_allclose(
        lab.cube(open_readings(table, "natural", pairing="differences")), scene, atol=1e-4
    )


def test_unknown_order_is_refused_without_a_candidate(lab, open_readings):
    for actual, cause in [(SHUFFLED, "more contrast"), (np.r_[0, SHUFFLED[SHUFFLED > 0]], "do not decay")]:
        refusal = get_refusal(open_readings, lab.measure_discs(actual), "zigzag")
        assert refusal.candidate == {} and cause in str(refusal)


def test_scrambled_spots_are_refused_for_negative_light(lab, open_readings):
    spots = (np.random.default_rng(0).random((32, 32, 1)) < 0.01) * 1000.0
    readings = lab.readings(spots, np.r_[0, SHUFFLED[SHUFFLED > 0]])
    assert "energy would be negative" in str(get_refusal(open_readings, readings, "zigzag"))


@pytest.mark.parametrize("steps", [3, 4])
def test_fourier_readings_are_refused(lab, open_readings, steps):
    scene = lab.make_discs()[..., 0]
    spectrum = np.fft.fft2(scene)[np.divmod(ZIGZAG[:256], 32)]
    readings = scene.sum() + (spectrum[:, None] * np.exp(2j * np.pi * np.arange(steps) / steps)).real
    assert f"{steps}-step Fourier" in str(get_refusal(open_readings, readings.ravel(), "zigzag"))


def test_positive_halves_alone_are_refused(lab, open_readings):
    refusal = get_refusal(open_readings, lab.measure_discs(ZIGZAG)[::2], "zigzag")
    assert "single-sided" in str(refusal)


@pytest.mark.parametrize("row", [4, 301, 1200])
def test_missing_reading_is_located(lab, open_readings, row):
    readings = np.delete(lab.measure_discs(ZIGZAG), row)
    for options in ({}, {"frame_patterns": 1023}):
        message = str(get_refusal(open_readings, readings, "zigzag", **options))
        assert abs(int(message.split("about reading ")[1].split()[0]) - row) <= 64


def test_force_reads_noise(open_readings):
    readings = np.random.default_rng(0).normal(700, 16, 2048)
    assert "look like noise" in str(get_refusal(open_readings, readings, "zigzag"))
    np.testing.assert_allclose(open_readings(readings, "zigzag", force=True).raw().counts[:, 0], readings)


def test_dark_frames_do_not_decide_for_a_file(lab, open_readings):
    readings = np.r_[np.random.default_rng(0).normal(500, 1, 2048), lab.measure_discs(ZIGZAG)]
    assert open_readings(readings, "zigzag", frame_patterns=1024).frames == 2
    assert get_refusal(open_readings, readings, "square", frame_patterns=1024).candidate == {
        "order": "zigzag"
    }


@pytest.mark.parametrize("box", [np.s_[12:16, :16], np.s_[12:16, 12:14], np.s_[:2, 8:12]], ids=str)
def test_noise_free_rectangle_is_not_refused(lab, open_readings, box):
    scene = np.zeros((32, 32, 1))
    scene[box] = 50
    np.testing.assert_allclose(lab.cube(open_readings(lab.readings(scene, ZIGZAG), ZIGZAG)), scene)


ROWS, COLUMNS = np.mgrid[:32, :32]
SCENES = {
    "flat field": np.ones((32, 32)),
    "one spot": (ROWS == 5) & (COLUMNS == 22),
    "spots": np.random.default_rng(1).random((32, 32)) < 0.02,
    "square": (ROWS // 4 == 3) & (COLUMNS // 4 == 4),
    "finest bars": COLUMNS % 2,
    "oblique bars": (COLUMNS + 2 * ROWS) % 7 < 3,
    "checkerboard": (ROWS // 3 + COLUMNS // 3) % 2,
    "speckle": np.random.default_rng(2).exponential(0.2, (32, 32)),
}


@pytest.mark.parametrize("name", [*SCENES, "discs"])
def test_unusual_scenes_are_neither_refused_nor_flagged(lab, open_readings, name):
    scene, rng = SCENES.get(name, lab.make_discs()).reshape(32, 32, 1), np.random.default_rng(0)
    for order in ("zigzag", "variance", "random"):
        for pair_count in (32, 256, 1024):
            for photons in (300, 1e7):
                light = lab.readings(scene / scene.sum(), get_named_order(order, 32)[:pair_count]).clip(0)
                recording = open_readings(
                    rng.poisson(photons * light) + rng.normal(100, 3, light.shape), order
                )
                assert recording.setup.patterns == pair_count and not recording.frame_warnings
