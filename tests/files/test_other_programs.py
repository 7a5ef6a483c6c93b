"""Files as SPAS, the SPIHIM collection and ONE-PIX lay them out."""

import json
import zipfile

import numpy as np
import pytest
from scipy.io import savemat
from scipy.linalg import hadamard

import spcam
from spcam.settings import Zoom

NM = np.array([514.7382, 600.0, 750.2672])
DARK = 700


def shuffled(size):
    return np.r_[0, 1 + np.random.default_rng(1).permutation(size**2 - 1)]


def numbers_of(order):
    return (2 * np.asarray(order)[:, None] + [0, 1]).ravel()


def printed(values, form="{}"):
    return "[" + ", ".join(map(form.format, values)) + "]" if len(values) else "]"


@pytest.fixture
def spas(lab, tmp_path):
    def write(
        counts=None, size=32, *, name="tomato", prefix=None, key="spectral_data", camera=False, **fields
    ):
        order = shuffled(size)
        counts = lab.readings(lab.scene(size, 3), order, DARK) if counts is None else counts
        acquisition = {
            "class_description": "Acquisition parameters",
            "pattern_dimension_x": size,
            "pattern_dimension_y": size,
            "patterns": printed(numbers_of(order)),
            "wavelengths": printed(NM, "{:.4f}"),
        } | fields
        objects = [
            {
                "class_description": "Metadata",
                "experiment_name": name,
                "pattern_prefix": prefix or f"Walsh_{size}x{size}",
                "description": "a ripe one",
                "date": "--/--/----",
            },
            {"class_description": "DMD parameters", "picture_time_us": 1400, "patterns": 2 * size**2},
            {
                "class_description": "Spectrometer parameters",
                "integration_time_ms": 1.0,
                "start_pixel": 2,
                "dark_correction_enable": True,
            },
            *[{"class_description": "IDS camera configuration"}] * camera,
            {key: value for key, value in acquisition.items() if value is not ...},
        ]
        folder = tmp_path / name
        folder.mkdir()
        (folder / f"{name}_metadata.json").write_text(json.dumps(objects))
        (folder / f"{name}_metadata_cam.pkl").write_bytes(b"never opened")
        np.savez_compressed(folder / f"{name}_spectraldata.npz", **{key: counts})
        return folder

    return write


@pytest.mark.parametrize("part", ["", "tomato_metadata.json", "tomato_spectraldata.npz"])
def test_spas_by_folder_or_either_file(lab, spas, part):
    recording = spcam.open(spas() / part)
    np.testing.assert_allclose(lab.cube(recording), lab.scene(32, 3))
    np.testing.assert_array_equal(recording.setup.wavelengths_nm, NM)
    assert (recording.note, recording.setup.exposure_ms, recording.messages) == ("a ripe one", 1.0, [])
    assert recording.frame_times_s == pytest.approx([2047 * 0.0014])


@pytest.mark.parametrize(
    "variant",
    [
        {"key": "arr_0", "wavelengths": ...},
        {"camera": True, "patterns_wp": "None", "timestamps": None},
        {"mask_index": "]", "x_mask_coord": "]", "y_mask_coord": "]"},
        {"patterns": printed(numbers_of(shuffled(32)), "np.int32({})")},
        {"patterns": printed(numbers_of(shuffled(32)), "np.uint16({})")},
    ],
    ids=["early", "two arms", "no mask", "int32", "uint16"],
)
def test_spas_variants(lab, spas, variant):
    np.testing.assert_allclose(lab.cube(spcam.open(spas(**variant))), lab.scene(32, 3))


def test_spas_banks(lab, spas):
    scene, order = lab.scene(32, 3), shuffled(32)
    by_columns = lab.readings(scene.transpose(1, 0, 2), order, DARK)
    matlab = spas(by_columns, name="m", prefix="Hadamard_32x32", patterns=printed(numbers_of(order) + 1))
    np.testing.assert_allclose(lab.cube(spcam.open(matlab)), scene)
    fht = spas(lab.readings(scene, order, DARK, hadamard(32)), name="f", prefix="Hadamard_32x32")
    with pytest.raises(spcam.InputError, match="--basis sylvester"):
        spcam.open(fht)
    np.testing.assert_allclose(lab.cube(spcam.open(fht, basis="sylvester")), scene)


@pytest.mark.parametrize(
    "prefix", ["Raster_32x32", "Walsh_inv_32x32", "hadam1d", "hadam2d", "smatrix", "black"]
)
def test_spas_refuses_other_bases_by_name(spas, prefix):
    with pytest.raises(spcam.InputError, match=prefix):
        spcam.open(spas(prefix=prefix))


def test_spas_repetitions_and_their_times(lab, spas):
    counts = np.concatenate([lab.readings(lab.scene(32, 3, n), shuffled(32), DARK) for n in range(2)])
    with_camera = np.insert(numbers_of(shuffled(32)), [0, 100], -1)
    folder = spas(counts, patterns_wp=printed(with_camera), timestamps=printed([2.0] * 2 * 2049, "{:.4f}"))
    recording = spcam.open(folder)
    assert recording.frames == 2
    np.testing.assert_allclose(lab.cube(recording, 1), lab.scene(32, 3, 1))
    np.testing.assert_allclose(recording.raw(1).times_s[[0, 99, 100]], [4.102, 4.3, 4.304])


def test_spas_failed_reads_and_a_timeout(lab, spas):
    order = shuffled(32)
    whole = lab.readings(lab.scene(32, 3), order, DARK)
    counts = np.tile(whole, (3, 1))
    counts[[1, 21]] = counts[5000:] = 0
    recording = spcam.open(spas(counts))
    assert recording.frames == 2 and "1146, at rows 1, 21, 5000" in recording.messages[0]
    np.testing.assert_array_equal(recording.raw(0).indices, np.delete(order, [0, 10]))
    np.testing.assert_array_equal(recording.raw(0).counts, np.delete(whole, [0, 1, 20, 21], axis=0))
    np.testing.assert_array_equal(recording.raw(1).counts, whole)
    assert [frame.patterns for frame in recording.reconstruct("direct", patterns=1024)] == [1022, 1024]

    only = spcam.open(spas(counts[4096:], name="only", acquired_spectra=904))
    assert only.raw().counts.min() >= DARK and len(only.raw().indices) == 452 and "904" in only.messages[0]


def test_spas_zoom(spas):
    assert spcam.open(spas(zoom=4, xw_offset=512, yh_offset=192)).setup.zoom == Zoom(4, 0.25, 0.5)
    assert spcam.open(spas(name="cat_zoom_x12")).setup.zoom.factor == 12


def test_spas_freehand_mask(lab, spas):
    positions = np.flatnonzero(np.tri(30, 45))
    coordinates = {"x_mask_coord": "[10.0000, 55.0000]", "y_mask_coord": "[5.0000, 35.0000]"}
    recording = spcam.open(spas(mask_index=printed(positions, "{:.4f}"), **coordinates))
    box = np.zeros((30 * 45, 3))
    box[positions] = lab.scene(32, 3).reshape(-1, 3)[: len(positions)]
    np.testing.assert_allclose(
        recording.reconstruct(cube=True).to_numpy()[0], box.reshape(30, 45, 3), atol=1e-3
    )
    with pytest.raises(spcam.InputError, match="freehand mask"):
        recording.reconstruct("net")


def test_a_small_basis_keeps_its_light(lab, spas):
    np.testing.assert_allclose(
        lab.cube(spcam.open(spas(size=8))), lab.scene(8, 3).repeat(4, 0).repeat(4, 1) / 16
    )


def test_a_calibration_gives_photons(lab, spas, tmp_path):
    gain = np.array([9, 9, 0.5, 1, 2, 9])
    np.savez(tmp_path / "noise.npz", mu=np.full(6, DARK), sigma=np.full(6, 16), k=gain)
    folder = spas(lab.readings(lab.scene(32, 3) * gain[2:5], shuffled(32), DARK))
    (frame,) = spcam.open(folder, calibration=tmp_path / "noise.npz").reconstruct("direct", cube=True)
    assert "photons" in frame.unit
    np.testing.assert_allclose(frame.cube, lab.scene(32, 3), atol=1e-3)
    with pytest.raises(spcam.InputError, match="2 wavelengths"):
        spcam.open(folder, calibration=spcam.Noise([1, 2]))
    with pytest.raises(spcam.InputError, match="--calibration"):
        spcam.open(tmp_path / "noise.npz")


def test_spas_saturation_is_judged_from_the_counts(lab, spas):
    counts = lab.readings(lab.scene(32, 3), shuffled(32), DARK)
    counts[0, 1] = 65535
    (frame,) = spcam.open(spas(counts, saturation_detected=False)).reconstruct("direct")
    assert frame.saturated.tolist() == [False, True, False]


@pytest.mark.parametrize("part", ["metadata.json", "spectraldata.npz"])
def test_half_of_a_spas_acquisition(spas, part):
    path = spas() / f"tomato_{part}"
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(spcam.InputError, match=f"{part} is cut off"):
        spcam.open(path.parent)
    path.unlink()
    with pytest.raises(spcam.InputError, match=f"Put tomato_{part}"):
        spcam.open(path.parent)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"patterns": printed(np.arange(2048)[::-1])}, "positive and negative halves"),
        ({"wavelengths": "[1.0, 2.0]"}, "not of the same acquisition"),
        ({"pattern_dimension_x": 256, "pattern_dimension_y": 256}, "up to 128"),
        ({"patterns": ...}, "has no 'patterns'"),
    ],
)
def test_inconsistent_spas_metadata(spas, fields, cause):
    with pytest.raises(spcam.InputError, match=cause):
        spcam.open(spas(**fields))


def test_a_huge_table_is_refused_from_its_header(spas):
    folder = spas()
    with (
        zipfile.ZipFile(folder / "tomato_spectraldata.npz", "w") as archive,
        archive.open("arr_0.npy", "w") as file,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**10, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(spcam.InputError, match="limit"):
        spcam.open(folder)


@pytest.mark.parametrize("pairs", [204, 4096])
def test_spihim_raw(lab, tmp_path, pairs):
    scene, order = lab.scene(64, 3), shuffled(64)[:pairs]
    counts = lab.readings(scene.transpose(1, 0, 2), order, 1150).astype("u2")
    variables = {
        "M": counts,
        "spec": {"lambda_vec": NM},
        "par": {"pattern_indices": numbers_of(order) + 1.0, "CT": 0.004, "number_patterns": 2 * pairs},
        "opt": {"type": "hadamard", "cr": 1},
    }
    savemat(tmp_path / "cat_raw.mat", variables, do_compression=True)
    recording = spcam.open(tmp_path / "cat_raw.mat")
    assert recording.setup.exposure_ms == 4 and recording.setup.wavelengths_nm.tolist() == NM.tolist()
    np.testing.assert_array_equal(recording.raw().counts, lab.readings(scene, recording.setup.order, 1150))
    savemat(tmp_path / "cat_raw.mat", variables | {"opt": {"type": "fourier"}})
    with pytest.raises(spcam.InputError, match="fourier"):
        spcam.open(tmp_path)


@pytest.mark.parametrize("name", ["cat_1_100_pos_data.mat", "cat_1_100_neg_data.mat", "cat_1_100_data.mat"])
def test_spihim_preprocessed(lab, tmp_path, name):
    halves = lab.readings(lab.scene(64, 3), np.arange(4096), 1070).reshape(64, 64, 2, 3)
    positive, negative = halves[:, :, 0], halves[:, :, 1]
    for part, values in {"_pos": positive, "_neg": negative, "": positive - negative}.items():
        savemat(
            tmp_path / f"cat_1_100{part}_data.mat", {f"F_WT_lambda{part}": values, "spec": {"nm": NM, "x": 1}}
        )
    recording = spcam.open(tmp_path / name)
    np.testing.assert_allclose(lab.cube(recording), lab.scene(64, 3))
    assert recording.setup.order[0] == 0 and recording.setup.wavelengths_nm.tolist() == NM.tolist()


@pytest.fixture
def onepix(lab, tmp_path):
    def write(method, matrix=None, halves=("Hpos", "Hneg"), size=32):
        folder = tmp_path / "ONE-PIX_raw_acquisition_01_02_2025_10-00-00"
        folder.mkdir(exist_ok=True)
        labels = [f"{half}({u},{v})" for u in range(size) for v in range(size) for half in halves]
        counts = lab.readings(lab.scene(size, 3), np.arange(size**2), 0, matrix).astype("f4")
        for name, values in {"spectra": counts, "wavelengths": NM, "patterns_order": labels}.items():
            np.save(folder / f"{name}_01_02_2025_10-00-00.npy", values)
        if method:
            header = f"ONE-PIX acquisition\n------\nImaging method: {method}\nIntegration time: 4 ms\n"
            (folder / "raw_acquisition_parameters_01_02_2025_10-00-01.txt").write_text(header)
        return folder

    return write


@pytest.mark.parametrize(
    ("method", "matrix"), [("HadamardWalshSplit", None), ("Spyrit", None), ("HadamardSplit", hadamard(32))]
)
def test_onepix(lab, onepix, method, matrix):
    folder = onepix(method, matrix)
    for path in (folder, *folder.iterdir()):
        recording = spcam.open(path)
        np.testing.assert_allclose(lab.cube(recording), lab.scene(32, 3))
        assert recording.setup.exposure_ms == 4 and recording.messages == []


def test_onepix_never_guesses_the_basis(lab, onepix):
    with pytest.raises(spcam.InputError, match="--basis"):
        spcam.open(onepix(None, hadamard(32)))
    np.testing.assert_allclose(
        lab.cube(spcam.open(onepix(None, hadamard(32)), basis="sylvester")), lab.scene(32, 3)
    )
    for method in ("FourierSplit", "DCT", "Addressing"):
        with pytest.raises(spcam.InputError, match=method):
            spcam.open(onepix(method, halves=("posr", "negr")))


def test_onepix_whose_last_row_was_never_measured(onepix):
    (path,) = onepix("Spyrit").glob("spectra_*")
    np.save(path, np.load(path) * (np.arange(2048) < 2047)[:, None])
    recording = spcam.open(path)
    assert recording.raw().indices.tolist() == list(range(1023)) and "2047" in recording.messages[0]


def test_onepix_saturation_is_found_in_the_counts(onepix):
    (path,) = onepix("Spyrit").glob("spectra_*")
    np.save(path, (np.load(path) * [1, 40, 1]).clip(max=65535))
    (frame,) = spcam.open(path).reconstruct("direct")
    assert frame.saturated.tolist() == [False, True, False]


def test_wrong_explicit_basis_is_refused(lab, spas):
    readings = lab.measure_discs(shuffled(32))[:, None] * [0.01, 0.02, 0.03]
    with pytest.raises(spcam.InputError, match="--basis walsh"):
        spcam.open(spas(readings), basis="sylvester")
