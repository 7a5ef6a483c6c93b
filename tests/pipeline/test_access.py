"""Who may connect, and which files a client with keys may name. Every service is on loopback."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import spcam
from spcam import Camera, InputError
from spcam.pipeline import messages
from spcam.pipeline.keys import make_keys
from spcam.pipeline.network import Address, Line, require_keys
from spcam.pipeline.plan import Plan, SimulatedRig
from spcam.pipeline.service.access import SharedDirectory
from spcam.pipeline.service.hub import Hub
from spcam.pipeline.service.loop import Service

SHIPPED_MODEL = Path(spcam.__file__).parent / "models" / "net.safetensors"
PRIVATE_TEXT = "private-words"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "0.0.0.0", "*", "rig-pc"])
def test_every_address_needs_keys(host):
    with pytest.raises(InputError, match="spcam keys"):
        require_keys(Address.parse(f"tcp://{host}:1"), None, "service")  # checks the text, and opens nothing


def test_loopback_is_not_served_without_keys():
    with pytest.raises(InputError, match=r"service\.key"):
        Hub("token", "127.0.0.1:0")


@pytest.mark.parametrize("token", ["", "token"])
def test_a_peer_without_keys_cannot_send_to_the_listen_address(tmp_path, token):
    service_key, client_key = make_keys(tmp_path)
    with (
        closing(Hub("token", "127.0.0.1:0", str(service_key))) as hub,
        closing(Line(hub.outer_address, messages.ToClient, token)) as without_keys,
        closing(Line(hub.outer_address, messages.ToClient, "", client_key)) as with_keys,
    ):
        senders = []
        while senders.count("with keys") < 20:
            without_keys.send(messages.Hello("without keys"))
            with_keys.send(messages.Hello("with keys"))
            if hub.door.poll(10):
                hub.answer_door()
            senders += [message.token for _, message in hub.receive()]
    assert set(senders) == {"with keys"}


def test_key_files_are_created_in_a_private_directory_inside_an_existing_one(tmp_path, monkeypatch):
    """On Windows a file's access list comes from the directory that it is created in, and from no mode."""
    tmp_path.chmod(0o777)
    directory_modes, parent_modes, mkdir, touch = {}, [], os.mkdir, Path.touch

    def record_mode(path, mode=0o777):
        mkdir(path, mode)
        directory_modes[Path(path)] = mode

    def record_parent_mode(path, mode):
        parent_modes.append(directory_modes.get(path.parent))
        touch(path, mode)

    monkeypatch.setattr(os, "mkdir", record_mode)
    monkeypatch.setattr(Path, "touch", record_parent_mode)
    key_files = make_keys(tmp_path)
    assert parent_modes == [0o700, 0o700] and set(tmp_path.iterdir()) == set(key_files)
    assert os.name != "posix" or all(path.stat().st_mode & 0o077 == 0 for path in key_files)


@pytest.mark.parametrize(
    "action",
    [
        messages.Record("run.zarr", ""),
        messages.Record("run.zarr", "", past=True),
        messages.Open("run.zarr"),
        messages.Change(view={"model": "lab.safetensors"}),
        messages.Follow(False, 1, messages.Change(view={"model": "lab.safetensors"})),
    ],
)
def test_without_a_shared_directory_no_file_can_be_named(action):
    with pytest.raises(InputError, match="started without --shared-directory"):
        SharedDirectory(None).confine_action(action)


@pytest.mark.skipif(os.name != "posix", reason="creating a symbolic link needs a privilege on Windows")
def test_links_out_of_the_shared_directory_are_refused(tmp_path):
    shared, private = tmp_path / "shared", tmp_path / "private.zarr"
    for path in (private, shared / "inner.zarr"):
        path.mkdir(parents=True)
    (private / ".zmetadata").touch()
    (shared / "inner.zarr" / ".zmetadata").symlink_to(private / ".zmetadata")
    (shared / "outer.zarr").symlink_to(private)
    (shared / "lab.safetensors").symlink_to(SHIPPED_MODEL)
    model_change = messages.Change(view={"model": "lab.safetensors"})
    for action in (messages.Open("inner.zarr"), messages.Open("outer.zarr"), model_change):
        with pytest.raises(InputError, match="link"):
            SharedDirectory(shared).confine_action(action)


def test_a_shared_directory_must_exist_and_needs_a_listen_address(tmp_path):
    plan = {"source": SimulatedRig(), "shared_directory": str(tmp_path / "absent")}
    for options, message in (({}, "--listen"), ({"listen": "127.0.0.1:0"}, "existing directory")):
        with pytest.raises(InputError, match=message):
            Service(Plan(**plan, **options))


def test_a_client_with_keys_names_only_recordings_and_models_in_the_shared_directory(launch, tmp_path):
    service_key, client_key = make_keys(tmp_path / "keys")
    shared = tmp_path / "shared"
    shared.mkdir()
    shutil.copy(SHIPPED_MODEL, shared / "lab.safetensors")
    shutil.copy(SHIPPED_MODEL, tmp_path / "private.safetensors")
    for directory in (tmp_path, shared):  # the first is the service's working directory
        (directory / "notes.txt").write_text(f"1\n{PRIVATE_TEXT}\n")
    options = ("--listen", "127.0.0.1:0", "--keys", service_key, "--shared-directory", "shared")
    demo = launch("demo", "--mode", "frames", "--patterns", 64, "--method", "direct", "--headless", *options)
    address = next(line for line in demo.stderr if "Listening" in line).split()[-1].rstrip(".")

    with pytest.raises(InputError, match=r"client\.key"):
        Camera.connect(address)
    with Camera.connect(address, client_key, timeout_s=120) as camera:
        assert not camera.local
        for name in (tmp_path / "x.zarr", "../x.zarr", "..\\x.zarr", ".x", "C:x.zarr", "NUL", "com1.zarr"):
            for action in (camera.record, camera.keep_last, camera.open_file):
                with pytest.raises(InputError, match="plain file name"):
                    action(name)
        with pytest.raises(InputError, match="no spcam recording") as refusal:
            camera.open_file("notes.txt", order="variance")
        assert PRIVATE_TEXT not in str(refusal.value)
        private_model = tmp_path / "private.safetensors"
        for model in (
            private_model,
            str(private_model),
            "../private.safetensors",
            private_model.name,
            "notes.txt",
        ):
            for action in (camera.configure, camera.snap):
                with pytest.raises(InputError):
                    action(model=model, method="tikhonov", patterns=32)
        assert (camera.status.view.model, camera.status.settings.patterns) == (None, 64)

        frame = camera.snap(model=Path("lab.safetensors"), method="tikhonov")
        assert frame.view.model == str(shared / "lab.safetensors")
        camera.record("run.zarr", frames=1)
        assert spcam.open(shared / "run.zarr").frames == 1
        with pytest.raises(InputError, match="reading options"):
            camera.open_file("run.zarr", order="notes.txt")
        camera.open_file("run.zarr")
        assert camera.status.playback.frames == 1
