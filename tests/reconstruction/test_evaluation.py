import re
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import spcam
from spcam.cli import app
from spcam.evaluation import speed
from spcam.evaluation.protocol import mean_readings, psnr_db

DOCS = Path(__file__).parents[2] / "docs"


def rows_of(*arguments):
    """The numbers in each row of the printed tables, by the row's first cell; the first table wins."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    rows = {}
    for line in result.stdout.splitlines():
        if line.startswith("|"):
            name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
            rows.setdefault(name, [float(cell) for cell in cells if re.fullmatch(r"-?\d+\.\d+", cell)])
    return rows


def test_psnr_has_a_range_of_one_and_a_cap():
    assert psnr_db(np.full((2, 4, 4), [[[0.1]], [[0]]]), np.zeros((4, 4))) == pytest.approx([20, 50])


def test_evaluate_scores_images_a_cube_and_a_recording(tmp_path, scene):
    images = np.stack([scene(seed=seed) for seed in range(4)])
    np.save(tmp_path / "images.npy", np.uint8(255 * images))
    np.savez(tmp_path / "cube.npz", cube=images[0, ..., None] * np.linspace(1, 2, 9), wavelengths_nm=range(9))
    np.savetxt(tmp_path / "order.txt", order := np.arange(4096), "%d")
    np.savetxt(tmp_path / "readings.txt", mean_readings(images[:1], order)[0])

    rows = rows_of("evaluate", tmp_path / "images.npy", "--cube", tmp_path / "cube.npz")
    assert all(
        20 < net < 45 and net > direct for net, direct in zip(rows["net"], rows["direct"], strict=True)
    )
    assert rows["cube"][0] > rows["each band alone"][0] + 1
    rows = rows_of("evaluate", "--recording", tmp_path / "readings.txt", "--order", tmp_path / "order.txt")
    kept = spcam.Reconstructor(order[:256], method="direct")(mean_readings(images[:1], order[:256]))
    assert rows["direct"][0] == pytest.approx(psnr_db(kept, images[0]).item(), abs=0.01)


def test_evaluate_scores_video(tmp_path, scene):
    np.savez(tmp_path / "clips.npz", pan=[np.roll(scene(32), step, 1) for step in range(20)])
    assert rows_of("evaluate", "--clips", tmp_path / "clips.npz")["pan"][-1] > 2


def test_bench_prints_every_case(monkeypatch):
    monkeypatch.setattr(speed, "_ROUNDS", 1)
    rows = rows_of("bench", "--device", "cpu")
    for case in ("net, M = 512", "paper, M = 512", "net, M = 512, cube of 2048", "64", "128"):
        median, slowest = rows[case]
        assert 0 < median <= slowest


def test_a_peer_without_spyrit_is_named():
    if find_spec("spyrit"):
        pytest.skip("this Python has SPyRiT")
    with pytest.raises(spcam.InputError, match="install spyrit"), speed.spyrit(Path(sys.executable)) as ask:
        ask(patterns=512, calls=1, wavelengths=1, pause_s=0, device="cpu")


@pytest.mark.parametrize(("page", "mean"), [("reconstruction", 15.51), ("video", 48.8)])
def test_the_examples_in_the_docs_run(page, mean):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.S):
        exec(code, names)
    assert names["image"].mean() == pytest.approx(mean, rel=0.02)
