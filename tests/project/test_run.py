"""run.py, in a temporary checkout whose path has a space, with a fake uv and no network."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAKE_UV_SOURCE = Path(__file__).with_name("fake_uv.py").read_text()
BASE_PYTHON = Path(sys.executable).resolve()

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the fake executables need a #! line")


class Checkout:
    """A copy of run.py with its input files, and the only directory on its PATH."""

    def __init__(self, directory):
        self.root = directory / "my checkout"
        self.bin_directory = directory / "bin"
        self.log_path = directory / "uv.log"
        self.pip_config = directory / "pip.conf"
        self.root.mkdir()
        self.bin_directory.mkdir()
        for name in ("run.py", "pyproject.toml"):
            shutil.copy(ROOT / name, self.root)
        (self.root / ".python-version").write_text(sysconfig.get_python_version())
        # The polyglot header runs the script with BASE_PYTHON, whose path may have a space.
        self.uv_source = f'#!/bin/sh\n"exec" "{BASE_PYTHON}" "$0" "$@"\n{FAKE_UV_SOURCE}'
        self.add_executable("uv", self.uv_source)
        # A launcher with neither pip nor ensurepip, as on Debian.
        venv.create(directory / "launcher", symlinks=True)
        self.launcher = directory / "launcher/bin/python"
        self.ensurepip_blocker = get_site_packages(directory / "launcher") / "no_ensurepip.pth"
        self.ensurepip_blocker.write_text("import sys; sys.modules['ensurepip'] = None")

    def add_executable(self, name, source):
        (self.bin_directory / name).write_text(source)
        (self.bin_directory / name).chmod(0o755)

    def add_pip(self):
        self.add_executable("pip3", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m pip "$@"')

    def add_nvidia_gpu(self):
        self.add_executable("nvidia-smi", "#!/bin/sh\necho 580.65")

    def run(self, *arguments, exit_code=0, **variables):
        self.log_path.write_text("")
        environment = {
            "PATH": self.bin_directory,
            "HOME": self.bin_directory.parent,
            "FAKE_UV_LOG": self.log_path,
            "PIP_CONFIG_FILE": self.pip_config,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        command = [self.launcher, self.root / "run.py", *(arguments or ["demo"])]
        result = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        assert result.returncode == exit_code, result.stderr
        assert "Traceback" not in result.stderr
        return result

    def read_uv_calls(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]

    def read_install_call(self):
        """Return the last run's one call that installs the project."""
        calls = [call for call in self.read_uv_calls() if ".[test]" in call["arguments"]]
        [call] = [call for call in calls if "--dry-run" not in call["arguments"]]
        return call

    def read_torch_backends(self):
        arguments = self.read_install_call()["arguments"]
        return [argument.partition("=")[2] for argument in arguments if "--torch-backend" in argument]


def get_site_packages(venv_directory):
    return Path(sysconfig.get_path("purelib", "venv", {"base": venv_directory}))


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_commands_receive_their_arguments_and_only_the_first_run_installs(checkout):
    assert checkout.run("replay", "a b.zarr").stdout == "spcam ['replay', 'a b.zarr']\n"
    assert checkout.read_install_call()
    (checkout.bin_directory / "uv").unlink()
    result = checkout.run("test", "-k", "x")
    assert (result.stdout, result.stderr) == ("pytest ['-k', 'x']\n", "")


@pytest.mark.parametrize("nvidia_smi", [None, "#!/bin/sh\necho No devices were found; exit 6"])
def test_machine_without_nvidia_gpu_gets_cpu_build(checkout, nvidia_smi):
    if nvidia_smi:
        checkout.add_executable("nvidia-smi", nvidia_smi)
    assert "NVIDIA" not in checkout.run().stderr
    assert checkout.read_torch_backends() == ["cpu"]


def test_machine_with_nvidia_gpu_gets_build_for_its_driver(checkout):
    checkout.add_nvidia_gpu()
    assert "NVIDIA" not in checkout.run().stderr
    assert checkout.read_torch_backends() == ["auto"]


def test_unreachable_torch_index_selects_default_index(checkout):
    assert "Failed to fetch torch" in checkout.run(FAKE_UV_TORCH_INDEX_UNREACHABLE="1").stderr
    assert checkout.read_torch_backends() == []


def test_cpu_build_on_machine_with_nvidia_gpu_is_reported(checkout):
    checkout.add_nvidia_gpu()
    assert "no CUDA support" in checkout.run(FAKE_UV_TORCH_INDEX_UNREACHABLE="1").stderr


def test_torch_backend_variable_overrides_detection(checkout):
    checkout.run(UV_TORCH_BACKEND="cu126")
    assert checkout.read_torch_backends() == []
    assert checkout.read_install_call()["env"]["UV_TORCH_BACKEND"] == "cu126"


def test_failed_download_does_not_select_default_index_and_next_run_resumes(checkout):
    assert "Repeat this command" in checkout.run(exit_code=1, FAKE_UV_DOWNLOAD_FAILS="1").stderr
    assert checkout.read_torch_backends() == ["cpu"]
    checkout.run()
    assert "--reinstall" in checkout.read_install_call()["arguments"]


def test_changed_requirements_update_without_reinstalling(checkout):
    checkout.run()
    (checkout.root / "pyproject.toml").write_text("changed")
    checkout.run()
    assert "--reinstall" not in checkout.read_install_call()["arguments"]


def test_moved_checkout_is_reinstalled_and_keeps_added_packages(checkout):
    checkout.run()
    (get_site_packages(checkout.root / ".venv") / "own_driver.py").touch()
    checkout.root = checkout.root.rename(checkout.root.with_name("déplacé"))
    checkout.run()
    assert "--reinstall" in checkout.read_install_call()["arguments"]
    code = "import sys, own_driver; print(sys.path[-1])"
    output = subprocess.check_output([checkout.root / ".venv/bin/python", "-I", "-c", code], text=True)
    assert output.strip() == str(checkout.root)


@pytest.mark.parametrize("fault", ["other version", "uninstalled interpreter", "no pyvenv.cfg"])
def test_stale_venv_is_rebuilt(checkout, fault):
    checkout.run()
    python = checkout.root / ".venv/bin/python"
    python.unlink()
    if fault == "other version":
        checkout.add_executable("python3.11", "#!/bin/sh\necho 3.11")
        python.symlink_to(checkout.bin_directory / "python3.11")
        (checkout.root / ".venv/installed").write_text("0" * 64)  # the format of release 0.2.0
    elif fault == "uninstalled interpreter":
        python.symlink_to(checkout.bin_directory / "missing")
    else:
        (checkout.root / ".venv/pyvenv.cfg").unlink()
    assert checkout.run().stdout == "spcam ['demo']\n"
    assert "--clear" in checkout.read_uv_calls()[0]["arguments"]


def test_missing_interpreter_error_names_the_version(checkout):
    message = checkout.run(exit_code=1, FAKE_UV_NO_PYTHON="1").stderr
    assert f"py install {sysconfig.get_python_version()}" in message


def test_launcher_outside_path_is_a_candidate_interpreter(checkout):
    checkout.run()
    assert str(BASE_PYTHON.parent) in os.get_exec_path(checkout.read_uv_calls()[0]["env"])


def test_missing_pip_and_uv_error_names_the_package(checkout):
    (checkout.bin_directory / "uv").unlink()
    assert "apt install python3-pip" in checkout.run(exit_code=1).stderr


def test_outdated_uv_installs_a_current_one(checkout):
    checkout.run(FAKE_UV_VERSION="0.9.30")
    assert Path(checkout.read_install_call()["program"]).is_relative_to(checkout.root)


@pytest.mark.parametrize("pip_source", ["pip3", "ensurepip"])
def test_missing_uv_is_installed_by_pip(checkout, tmp_path, pip_source):
    (checkout.bin_directory / "uv").unlink()
    if pip_source == "pip3":
        checkout.add_pip()
    else:
        pytest.importorskip("ensurepip")
        checkout.ensurepip_blocker.unlink()
    with zipfile.ZipFile(tmp_path / "uv-99-py3-none-any.whl", "w") as wheel:
        script = zipfile.ZipInfo("uv-99.data/scripts/uv")
        script.external_attr = 0o100755 << 16
        wheel.writestr(script, checkout.uv_source)
        wheel.writestr("uv-99.dist-info/METADATA", "Metadata-Version: 2.1\nName: uv\nVersion: 99\n")
        wheel.writestr("uv-99.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("uv-99.dist-info/RECORD", "")
    checkout.pip_config.write_text("[install]\nuser = true\nrequire-virtualenv = true")
    checkout.run(PIP_NO_INDEX="1", PIP_FIND_LINKS=tmp_path)
    assert "--no-index" in checkout.read_install_call()["arguments"]
    assert [path.name for path in checkout.root.glob(".venv*")] == [".venv"]


def test_pip_settings_reach_uv_unless_its_own_variables_are_set(checkout, tmp_path):
    checkout.add_pip()
    checkout.pip_config.write_text(
        "[global]\nindex-url = file:///global\ncert = /global.pem\nclient-cert = /pip.pem\n"
        f"find-links = {tmp_path} /missing file:///missing {tmp_path.as_uri()}\n"
        "extra-index-url =\n  file:///a\n  file:///b\n"
        "[install]\nindex-url = file:///install\n[download]\nindex-url = file:///download"
    )
    checkout.run(PIP_CERT="/variable.pem", SSL_CLIENT_CERT="/uv.pem")
    expected = {
        "UV_DEFAULT_INDEX": "file:///install",
        "UV_INDEX": "file:///a file:///b",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_FIND_LINKS": f"{tmp_path},{tmp_path.as_uri()}",
        "SSL_CERT_FILE": "/variable.pem",
        "SSL_CLIENT_CERT": "/uv.pem",
    }
    environment = checkout.read_install_call()["env"]
    assert {name: environment.get(name) for name in expected} == expected
