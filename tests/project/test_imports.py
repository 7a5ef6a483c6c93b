"""Which directory may import which, and which libraries may share a process."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PLUGIN_PACKAGES = {"spcam.drivers", "spcam.simulators", "spcam.gui"}
HEAVY_PACKAGES = {"torch", "onnxruntime", "PyQt5"}


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_loaded_packages(code):
    script = f"import sys\n{code}\nprint(*{{name.split('.')[0] for name in sys.modules}})"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(result.stdout.splitlines()[-1].split())


def build_import_statements(directory):
    return "\n".join(f"import spcam.{directory}.{path.stem}" for path in (ROOT / directory).glob("[a-z]*.py"))


@pytest.mark.parametrize(
    ("directory", "allowed"),
    [
        ("spcam", set()),
        ("drivers", {"spcam.drivers"}),
        ("simulators", {"spcam.simulators", "spcam.drivers"}),
        ("gui", {"spcam.gui"}),
    ],
)
def test_directories_import_only_allowed_packages(directory, allowed):
    for path in (ROOT / directory).rglob("*.py"):
        packages = {".".join(name.split(".")[:2]) for name in list_imports(path)}
        assert packages & PLUGIN_PACKAGES <= allowed, path


def test_nothing_imports_pickle():
    for directory in ("spcam", "drivers", "simulators", "gui"):
        for path in (ROOT / directory).rglob("*.py"):
            assert not [name for name in list_imports(path) if "pickle" in name], path


def test_import_and_help_load_nothing_heavy():
    loaded = list_loaded_packages("import spcam.cli\nspcam.cli.app(['--help'], standalone_mode=False)")
    assert "typer" in loaded
    assert not loaded & HEAVY_PACKAGES


def test_version_option_prints_the_version():
    result = subprocess.run(
        [sys.executable, "-m", "spcam", "--version"], capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == ["spcam", version("spcam")]


def test_clients_drivers_and_simulators_load_nothing_heavy():
    statements = map(build_import_statements, ("drivers", "simulators"))
    loaded = list_loaded_packages("\n".join(["from spcam import Camera, open", *statements]))
    assert not loaded & HEAVY_PACKAGES


def test_the_window_loads_neither_torch_nor_onnxruntime():
    assert list_loaded_packages(build_import_statements("gui")) & HEAVY_PACKAGES == {"PyQt5"}


def test_reconstruction_and_training_need_few_libraries():
    loaded = list_loaded_packages("from spcam import Reconstructor, Tracker\nimport spcam.training.recipes")
    assert not loaded & {"PyQt5", "zmq", "msgspec", "zarr", "typer", "onnxruntime", "platformdirs", "imageio"}


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        "spcam." * (directory != "spcam") + ".".join(path.parent.relative_to(ROOT).parts)
        for directory in ("spcam", "drivers", "simulators", "gui")
        for path in (ROOT / directory).rglob("*.py")
    }
    assert set(listed) == found
