"""The commands, as a user runs them. Every address is on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import psutil
import pytest
import xarray
import zmq
from typer.testing import CliRunner

import spcam
from spcam.cli import app
from spcam.pipeline import directory, messages
from spcam.pipeline.keys import load_keys, make_keys
from spcam.pipeline.network import Line
from spcam.pipeline.service.hub import Hub
from spcam.reconstruction.model import Model, shipped_model

ROOT = Path(__file__).parents[2]
QUICK = ("--mode", "frames", "--patterns", 64)


def figures(process):
    output, errors = process.communicate(timeout=200)
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return json.loads(output.splitlines()[-1])


def gone(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


@pytest.fixture
def join(eventually):
    def connect(process):
        pids = lambda: {process.pid, *(child.pid for child in psutil.Process(process.pid).children())}  # noqa: E731
        entry = eventually(lambda: next((each for each in directory.running() if each.pid in pids()), None))
        return spcam.Camera.connect(str(entry.address), timeout_s=120)

    return connect


def test_demo_records_exactly_its_frames_and_replay_ends_with_the_file(
    launch, tmp_path, letter, shows_the_letter
):
    options = ("--scene", letter[0], "--fault", "missed-trigger:0.01", "--seed", 2, "--record", "run.zarr")
    live = figures(launch("demo", "--mode", "frames", "--patterns", 128, *options, "--frames", 3, "--json"))
    assert live["frames"] == 3 and live["sync_losses"] > 0 and live["images"] > 0
    assert 0 < live["latency_ms_p50"] <= live["latency_ms_p99"]
    assert len(xarray.open_zarr(tmp_path / "run.zarr").counts) == live["spectra"]
    images = spcam.open(tmp_path / "run.zarr").reconstruct().to_numpy()
    assert len(images) == 3 and all(map(shows_the_letter, images))
    replayed = figures(launch("replay", "run.zarr", "--speed", 20, "--screenshot", "window.png", "--json"))
    assert iio.imread(tmp_path / "window.png").std() > 10
    assert (replayed["spectra"], replayed["frames"]) == (live["spectra"], 3)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"] if os.name == "posix" else ["SIGTERM"])
def test_however_it_ends_no_process_is_left_and_the_recording_opens(launch, join, eventually, tmp_path, name):
    demo = launch("demo", *QUICK, "--method", "direct", "--headless", "--record", "run.zarr", "--json")
    with join(demo) as camera:
        seen = camera.snap()
        camera.snap()
    children = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(getattr(signal, name))
    spectra = figures(demo)["spectra"] if name != "SIGKILL" and os.name == "posix" else None
    eventually(lambda: gone(children))
    recording = spcam.open(tmp_path / "run.zarr")
    assert len(children) >= 4 and seen.time_s in recording.frame_times_s
    assert spectra in (None, recording.readings)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no SIGTERM that a process can handle")
def test_sigterm_to_every_process_saves_every_reading(launch, join, child_named, eventually, tmp_path):
    demo = launch("demo", *QUICK, "--method", "direct", "--headless", "--record", "run.zarr", "--json")
    with join(demo) as camera:
        camera.snap()
        child_named("recorder", demo.pid).terminate()  # alone, it leaves the recording running
        camera.configure(running=False)
        time.sleep(1)  # longer than a stopping recorder waits for more events
        camera.snap()
    processes = [*psutil.Process(demo.pid).children(recursive=True), psutil.Process(demo.pid)]
    for process in processes:
        process.terminate()
    spectrum_count = figures(demo)["spectra"]
    eventually(lambda: gone(processes))
    recording = spcam.open(tmp_path / "run.zarr")
    assert recording.readings == spectrum_count and xarray.open_zarr(tmp_path / "run.zarr").closed
    assert "recorder restarted" not in [gap.reason for gap in recording.gaps]


def test_peers_with_keys_join_take_over_and_reconnect(launch, join, eventually, tmp_path):
    service_key, client_key = make_keys(tmp_path / "keys")
    _, other_key = make_keys(tmp_path / "other")
    # The stranger knows the service's public key, but is not the client that it admits.
    other_key.write_text(
        other_key.read_text().replace(
            load_keys(other_key, "client").peer, load_keys(client_key, "client").peer
        )
    )
    demo = launch("demo", *QUICK, "--headless", "--listen", "127.0.0.1:0", "--keys", service_key, "--json")
    with join(demo) as local:
        address = str(
            next(entry for entry in directory.running() if str(entry.address) == local.address).outer_address
        )
    worker = launch("worker", address, "--keys", client_key)
    for keys in (None, other_key):
        with pytest.raises(spcam.SpcamError, match="keys of one pair"):
            spcam.Camera.connect(address, keys, timeout_s=0.7)
    with spcam.Camera.connect(address, client_key, timeout_s=120) as camera:
        eventually(lambda: " on " in camera.status.device)
        assert camera.snap().patterns == 64
        demo.kill()
        demo.wait()
        launch(
            "demo",
            "--mode",
            "frames",
            "--patterns",
            32,
            "--headless",
            "--listen",
            address,
            "--keys",
            service_key,
        )
        eventually(lambda: camera.status.settings.patterns == 32 and " on " in camera.status.device)
        worker.kill()
        assert camera.snap().patterns == 32
        eventually(lambda: " on " not in camera.status.device)


def test_key_files_of_format_1_open_and_admit_each_other():
    folder = Path(__file__).parent / "keys_version_1"  # as release 0.1.0 wrote them; they protect nothing
    with (
        closing(Hub("token", "127.0.0.1:0", str(folder / "service.key"))) as hub,
        closing(Line(hub.outer_address, messages.ToClient, "", folder / "client.key")) as line,
    ):
        assert hub.door.poll(120_000)
        hub.answer_door()
        assert line.socket.poll(120_000, zmq.POLLOUT) and line.send(messages.Hello("hi"))
        assert hub.socket.poll(120_000)
        assert next(hub.receive())[1].token == "hi"


def test_keys_are_private_never_replaced_and_checked(tmp_path):
    tmp_path /= "my keys é"
    assert re.search(r"""--keys ['"].*my keys é""", CliRunner().invoke(app, ["keys", str(tmp_path)]).output)
    assert os.name != "posix" or (tmp_path / "service.key").stat().st_mode & 0o077 == 0
    with pytest.raises(spcam.InputError, match="never replaces"):
        make_keys(tmp_path)
    with pytest.raises(spcam.InputError, match=r"Give service\.key"):
        load_keys(tmp_path / "client.key", "service")
    for content, message in [('{"spcam_keys": 2}', "newer"), ("hello", "as a key file")]:
        (tmp_path / "client.key").write_text(content)
        with pytest.raises(spcam.InputError, match=message):
            load_keys(tmp_path, "client")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["live", "absent.toml", "--record", "run.zarr"], "no rig file"),
        (["replay", "absent.zarr"], "no file"),
        (["demo", "--method", "magic"], "Choose from"),
        (["demo", "--patterns", 5000], "1 to 4096"),
        (["demo", "--record", "."], "already exists"),
        (["demo", "--listen", "127.0.0.1:port"], "not an address"),
        (["demo", "--listen", "127.0.0.1:0", "--record", "run.zarr"], "spcam keys"),
        (["demo", "--model", "absent.safetensors", "--record", "run.zarr"], "absent.safetensors"),
    ],
)
def test_mistakes_end_with_a_message_and_leave_nothing(launch, tmp_path, arguments, message):
    process = launch(*arguments, "--headless")
    _, errors = process.communicate(timeout=200)
    assert process.returncode and message in errors and "Traceback" not in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("tst", [], {"mode": "frames", "size": 32, "patterns": 3, "order": [0, 7, 5]}),
        ("net", [], {"mode": "track", "size": 32, "patterns": 3, "order": [0, 7, 5]}),
        ("tst", ["--mode", "track", "--order", "square"], {"mode": "track", "order": "square"}),
        ("tst", ["--method", "tikhonov"], {"mode": "track"}),
    ],
)
def test_a_model_for_one_kind_of_frame_asks_for_it(monkeypatch, tmp_path, method, options, expected):
    path, plans = tmp_path / "lab.safetensors", []
    Model(method, shipped_model().priors, {}, size=32, patterns=np.array([0, 7, 5])).save(path)
    monkeypatch.setattr("spcam.cli.live._spare_the_cores", str)
    monkeypatch.setattr("spcam.cli.session.run", lambda plan, *_: plans.append(plan))
    CliRunner().invoke(app, ["demo", "--model", str(path), "--json", *options], catch_exceptions=False)
    settings = plans[0].settings
    if isinstance(settings.get("order"), list):
        settings["order"] = settings["order"][:3]
    assert settings == expected


def python(folder, *arguments):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_the_examples(tmp_path):
    _, *rows = (line.split(",") for line in python(tmp_path, ROOT / "examples/sweep.py"))
    assert float(rows[-1][3]) / float(rows[1][3]) == pytest.approx(1.2, rel=0.08)
    assert "(time: 3)" in python(tmp_path, ROOT / "examples/time_lapse.py", "lapse.zarr")[0]
    analysis = python(tmp_path, ROOT / "examples/analyse_recording.py", "lapse.zarr")
    assert 350 < float(analysis[-1].split(",")[-1]) < 850 and len(analysis) >= 5


def test_the_scripting_page_runs_unguarded_and_without_torch(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scripting.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "script.py").write_text("\n".join([*blocks, "import sys; print('torch' in sys.modules)"]))
    *_, replayed, imported_torch = python(tmp_path, "script.py")
    assert "tikhonov on 16 pairs" in replayed and imported_torch == "False"
