import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from spcam import orders
from spcam.evaluation import lorente_mur, shang
from spcam.evaluation.protocol import mean_readings
from spcam.evaluation.study import Study
from spcam.training import loop, stages

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "deautocorrelation.py")


@pytest.fixture(autouse=True)
def in_a_folder_with_small_batches(tmp_path, monkeypatch, scenes):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stages, "BATCH", 1)
    np.save("two.npy", scenes(2))


def rows_of(printed):
    lines = [line for line in printed.splitlines() if line.startswith("|")][2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def mean_of(cell):
    return float(cell.split()[0])


def test_the_estimate_of_alpha_is_the_brightest_pixel():
    rows = lorente_mur.alpha_error(np.full((3, 64, 64), 0.8)).rows
    assert [row[4] for row in rows if row[1] == "2500"] == pytest.approx([-18, -18], abs=2)
    assert rows[0][4] > 10  # noise raises the brightest pixel


def test_the_tables_of_lorente_mur_share_their_networks(spcam_command, monkeypatch):
    common = "two.npy", "two.npy", "--steps", 1
    assert [row[0] for row in rows_of(spcam_command("reproduce", "varying", *common))] == ["50", "50 ± 25"]
    table = rows_of(spcam_command("reproduce", "free-layer", *common, "--alpha", 50))
    assert [row[:2] for row in table] == [
        ["proposed", "no noise"],
        ["proposed", "50 ± 25"],
        ["free layer", "50 ± 25"],
    ]
    assert len(list(Path("spcam-papers").iterdir())) == 4
    monkeypatch.setattr(loop.Trainer, "save", None)  # any further step would fail
    assert rows_of(spcam_command("reproduce", "free-layer", *common, "--alpha", 50)) == table


def test_every_method_is_shown_on_a_recording_and_ranked(spcam_command, scenes, monkeypatch):
    monkeypatch.setattr(lorente_mur, "find_spec", lambda name: None)  # BM3D takes seconds
    np.save("frame.npy", mean_readings(scenes(1), orders.named_order("zigzag", 64))[0])
    printed = spcam_command(
        "reproduce", "gallery", "two.npy", "frame.npy", "--order", "zigzag", "-o", "all.png", "--steps", 1
    )
    noisy = {row[0]: float(row[2]) for row in rows_of(printed)}
    assert len(noisy) == 10 and noisy["tv"] > noisy["direct"] > 20
    assert np.asarray(Image.open("all.png")).std() > 30
    dim = {
        row[0]: float(row[1])
        for row in rows_of(spcam_command("reproduce", "peers", "two.npy", "two.npy", "--steps", 1))
    }
    assert dim["net"] > dim["dc-net, as trained"] > dim["direct"]


def test_the_tables_of_shang(spcam_command):
    command = (
        "reproduce",
        "two-step",
        "two.npy",
        "two.npy",
        "--steps",
        1,
        "--compression",
        256,
        "--snr",
        "inf",
    )
    rmse = {row[0]: mean_of(row[1]) for row in rows_of(spcam_command(*command))}
    assert list(rmse) == ["lsqr", "twist", *shang.NETWORKS]
    assert rmse["ppb"] == pytest.approx(rmse["lsqr"], abs=1e-3) and rmse["twist"] < rmse["lsqr"] < rmse["fcl"]
    assert len(rows_of(spcam_command(*command, "--first-stages"))) == 5
    spcam_command(*command, "--inverse", "inverse.png")
    assert Image.open("inverse.png").width > 256


def test_the_cost_counts_each_stage(spcam_command, monkeypatch):
    monkeypatch.setattr(shang, "NETWORKS", ("dcan",))
    assert rows_of(spcam_command("reproduce", "cost"))[0][:3] == ["dcan", "4,198,400", "8,129"]


@pytest.mark.parametrize("patterns", ["russian-doll", "random", "grey"])
def test_without_noise_lsqr_is_the_pseudo_inverse(patterns, scenes):
    shown = torch.from_numpy(scenes(2))
    case = shang.Case(Study(shown, shown, 1, loop.Session(Path("run"))), patterns, 64, np.inf, 2)
    matrix = case.matrix.double().numpy()
    expected = shown.flatten(1).numpy() @ matrix.T @ np.linalg.pinv(matrix).T
    assert case.images("lsqr").flatten(1).numpy() == pytest.approx(expected, abs=1e-3)
    assert (len(np.unique(matrix)) > 2) == (patterns == "grey")


def test_the_noise_has_the_stated_snr():
    readings = torch.full((1, 20_000), 3.0)
    assert (shang.with_noise(readings, 10, 0)[0] - readings).var() == pytest.approx(0.9, rel=0.03)


def test_the_nonlinear_example(monkeypatch, capsys):
    digits = np.zeros((4, 16, 16), np.uint8)
    digits[:, 4:9, 5] = digits[:, 8, 5:8] = 255
    np.savez("mnist.npz", train=digits, test=digits)
    monkeypatch.setattr(sys, "argv", [EXAMPLE, "mnist.npz", "--size", "16", "--steps", "1", "--snr", "60"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    rows = rows_of(capsys.readouterr().out)
    assert len(rows) == 5 and mean_of(rows[0][1]) < 0.1 < mean_of(rows[1][1])
