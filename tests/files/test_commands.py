import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from spcam.cli import main
from spcam.stream import Gap


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Returns the error message or None, and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["spcam", *command.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or None, "".join(capsys.readouterr())

    return run


@pytest.fixture
def recorded(lab, tmp_path):
    setup = lab.setup(32, 1024, 4, wavelengths_nm=np.array([500.0, 510, 520, 530]), exposure_ms=1.5)
    events = [*lab.events(setup, 4, piece=32)][:-3]
    return lab.record(tmp_path / "a.zarr", [*events, Gap(time_s=3.9, reason="unplugged")], "[bold]leaf")


def test_reconstruct_leaves_out_an_unfinished_frame_and_says_so(lab, run, recorded):
    error, said = run("reconstruct a.zarr -o out/a.npy --method direct")
    assert error is None and "unfinished last frame" in said and "3 frames of 32 x 32 in counts" in said
    np.testing.assert_allclose(
        np.load("out/a.npy"), [lab.scene(32, 4, n).sum(-1) for n in range(3)], atol=1e-3
    )


def test_options_choose_frames_band_bins_and_patterns(lab, run, recorded):
    assert not run("reconstruct a.zarr -o a.npy --method direct --cube --frames 1: --band 505:525 --bin 2")[0]
    np.testing.assert_allclose(
        np.load("a.npy")[1], lab.scene(32, 4, 2)[..., 1:3].sum(-1, keepdims=True), atol=1e-3
    )
    assert not run("reconstruct a.zarr -o a.npy --method direct --frames 1 --patterns 1 --overwrite")[0]
    np.testing.assert_allclose(
        np.load("a.npy"), np.full((1, 32, 32), lab.scene(32, 4).sum() / 1024), rtol=1e-5
    )


def test_plain_readings_by_the_default_method(lab, run, tmp_path):
    scene = lab.scene(32) * 1000
    (tmp_path / "a.txt").write_text("\t".join(f"{x:.1f}" for x in lab.readings(scene, np.arange(1024))[:, 0]))
    np.savetxt("order.txt", np.arange(1024), "%d")
    error, said = run("reconstruct a.txt --order order.txt -o a.npy")
    assert error is None and "by net" in said
    assert np.corrcoef(np.load("a.npy").ravel(), scene.ravel())[0, 1] > 0.85


def test_many_files_go_on_past_a_bad_one(lab, run, recorded, tmp_path):
    (tmp_path / "bad.npz").write_text("not an archive")
    lab.record(tmp_path / "other" / "a.zarr", lab.events(lab.setup(), 1))
    error, said = run("reconstruct a.zarr bad.npz other/a.zarr gone.txt -o out/x.ome.tif --method direct")
    assert "2 of 4 files failed" in error and "bad.npz" in error and "gone.txt" in error and "[3/4]" in said
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["x_a-2.ome.tif", "x_a.ome.tif"]
    assert not run("reconstruct a.zarr -o {name}.gif --method direct")[0] and (tmp_path / "a.gif").exists()


def test_no_input_is_ever_replaced(lab, run, tmp_path):
    for name in ("a.npy", "b.npy"):
        np.save(name, lab.readings(lab.scene(), np.arange(1024)))
    before = (tmp_path / "a.npy").read_bytes()
    error, _ = run("reconstruct a.npy b.npy --order square --size 32 -o {name}.npy --overwrite")
    assert error.count("never replaced") == 2 and (tmp_path / "a.npy").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o a.jpg", "does not name a format"),
        ("-o a.png --cube", "no cube"),
        ("-o a.npy --bin 2", "--cube"),
        ("-o a.npy --cube --bin 5", "from 1 to 4"),
        ("-o a.npy --frames 7:9", "frames 0 to 2"),
        ("-o a.npy --frames last", "such as 5:20"),
        ("-o a.npy --frames ::0", "such as 5:20"),
        ("-o a.npy --band 900:950", "outside"),
        ("-o a.npy --band red", "such as 500:620"),
        ("-o a.npy --patterns 2000", "1024 pairs"),
        ("-o a.npy --patterns 0", "1 or more"),
        ("-o a.npy --method magic", "Choose from"),
        ("-o a.npy --colour", "is for .png"),
        ("-o a.csv --region 40,40 --method direct", "outside the image"),
        ("-o a.csv --region 4", "such as 10,20"),
        ("-o a.npy --calibration c.npz", "own recording"),
    ],
)
def test_bad_options_name_the_cause_and_write_nothing(run, recorded, tmp_path, options, cause):
    assert cause in run(f"reconstruct a.zarr {options}")[0]
    assert list(tmp_path.iterdir()) == [recorded]


def test_info(run, recorded):
    error, said = run("info a.zarr")
    assert error is None
    for fact in ("3 finished", "[bold]leaf", "500 to 530 nm", "1024 pairs", "1.5 ms", "3.90 s: unplugged"):
        assert fact in said


def test_describing_and_saving_need_no_torch(recorded):
    script = (
        "import sys, spcam.files.export; from spcam.cli import app;"
        "app(['info', sys.argv[1]], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, recorded], check=True, capture_output=True)


@pytest.mark.parametrize("page", ["files.md", "recording-format.md"])
def test_the_python_in_the_docs_runs(lab, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    setup = lab.setup(32, 256, 16, wavelengths_nm=np.linspace(450, 700, 16))
    lab.record("run.zarr", lab.events(setup, 2, reject={1}))
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    if page == "files.md":
        assert names["spectrum"].shape == (2,) and Path("green.ome.tif").exists()
    else:
        counts = lab.readings(lab.scene(32, 16), setup.order)
        np.testing.assert_array_equal(names["coefficients"], counts[::2] - counts[1::2])


def test_wrong_order_is_refused_unless_forced(lab, run, tmp_path):
    np.savetxt("a.csv", np.c_[np.arange(2048), lab.measure_discs(np.arange(1024))], delimiter=",")
    command = "reconstruct a.csv --order zigzag --size 32 --columns 2 --method direct -o a.npy"
    assert "fit best with --order natural" in run(command)[0] and not (tmp_path / "a.npy").exists()
    assert not run(f"{command} --force")[0] and (tmp_path / "a.npy").exists()


def test_reconstruct_prints_saturation(lab, run):
    np.save("a.npy", (lab.measure_discs(np.arange(1024))[:, None] * [0.01, 0.1]).clip(max=65535))
    error, said = run("reconstruct a.npy --order natural --size 32 --method direct -o a.csv")
    assert error is None and "Frame 0: Saturated channels: 1 of 2 (channels 1)." in said
