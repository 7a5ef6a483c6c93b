"""Installs spcam into `.venv` beside this file, then runs the demo, the tests or any spcam command.

python run.py demo
python run.py test
"""

from __future__ import annotations  # this file runs on any Python from 3.9; `.venv` gets PYTHON_VERSION

import ast
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
MINIMUM_UV_VERSION = (0, 14)  # a release of uv knows only the PyTorch indexes that preceded it
VENV_DIRECTORY = ROOT / ".venv"
VENV_PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VENV_CONFIG = VENV_DIRECTORY / "pyvenv.cfg"
STAMP_FILE = VENV_DIRECTORY / "installed"

# uv reads none of pip's settings. Each maps to the variable that uv reads, then to that variable's aliases.
UV_VARIABLES = {
    "index-url": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "extra-index-url": ("UV_INDEX", "UV_EXTRA_INDEX_URL"),
    "find-links": ("UV_FIND_LINKS",),
    "trusted-host": ("UV_INSECURE_HOST",),
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("ALL_PROXY", "all_proxy"),
}


def read_output(command: list[str | Path]) -> str:
    """Return the standard output of `command`, or "" if it cannot start or exits with an error."""
    try:
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, errors="replace"
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def query_venv(expression: str) -> str:
    """Return the value of `expression` in the interpreter of `.venv`, or "" if that does not run."""
    code = f"import sysconfig; print({expression})"
    return read_output([VENV_PYTHON, "-I", "-c", code])


def compute_stamp() -> list[str]:
    """Return two hashes: of the checkout's path with the interpreter, and of the requirements."""
    environment = bytes(ROOT) + PYTHON_VERSION.encode() + VENV_CONFIG.read_bytes()
    return [
        hashlib.sha256(data).hexdigest() for data in (environment, (ROOT / "pyproject.toml").read_bytes())
    ]


def compare_stamp() -> tuple[bool, bool]:
    """Return whether `.venv` is complete and runs at this path, and whether its requirements are current."""
    try:
        stored, expected = STAMP_FILE.read_text().split(), compute_stamp()
        # On Windows VENV_PYTHON is a launcher, which remains when the base interpreter is uninstalled.
        base_directory = VENV_CONFIG.read_text("utf-8").partition("home = ")[2].partition("\n")[0]
    except FileNotFoundError:
        return False, False
    is_intact = stored[:1] == expected[:1] and VENV_PYTHON.exists() and Path(base_directory).exists()
    return is_intact, is_intact and stored == expected


def find_pip(temporary_directory: Path) -> list[str]:
    """Return the command that runs pip, or an empty list if there is none."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if find_spec("ensurepip"):
        venv.create(temporary_directory, with_pip=True, symlinks=os.name != "nt")
        return [str(temporary_directory / VENV_PYTHON.relative_to(VENV_DIRECTORY)), "-m", "pip"]
    executable = shutil.which("pip3")
    return [executable] if executable else []


def read_pip_settings(pip: list[str]) -> dict[str, str]:
    """Return the settings that `pip install` takes from its configuration files and PIP_* variables."""
    lines = read_output([*pip, "config", "list"]).splitlines() if pip else []
    return {
        key[len(section) :]: ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # in ascending precedence
        for key, _, value in (line.partition("=") for line in lines)
        if key.startswith(section)
    }


def is_available_link(link: str) -> bool:
    """Return whether `link` is a remote URL, or a path or `file:` URL that exists."""
    if link.startswith("file:"):
        from urllib.request import url2pathname  # a slow import, which only an installation needs

        return Path(url2pathname(link.removeprefix("file:"))).exists()
    return "://" in link or Path(link).exists()


def build_uv_environment(pip_settings: dict[str, str]) -> dict[str, str]:
    """Return the environment variables for uv: the user's own, and `pip_settings` where those are unset."""
    environment = {"UV_TLS_CA_STORE": "system,bundled"}  # as in pip; a TLS-inspecting proxy needs `system`
    for setting, variables in UV_VARIABLES.items():
        value = pip_settings.get(setting)
        if not value or any(variable in os.environ for variable in variables):
            continue
        if setting == "find-links":  # pip skips a missing directory, and uv fails on it
            value = ",".join(filter(is_available_link, value.split()))
        elif setting in ("extra-index-url", "trusted-host"):
            value = " ".join(value.split())
        if value:
            environment[variables[0]] = value
    if "UV_INDEX" in environment:  # pip takes the newest version in any index, and uv only the first index
        environment["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return {**environment, **os.environ}


def obtain_uv(pip: list[str], temporary_directory: Path, environment: dict[str, str]) -> str:
    """Return the path of uv: the one on PATH if it is recent, or else one in `temporary_directory`."""
    uv = shutil.which("uv")
    version = read_output([uv, "--version"]).split()[1:2] if uv else []
    if uv and version and tuple(map(int, version[0].split(".")[:2])) >= MINIMUM_UV_VERSION:
        return uv
    requirement = "uv>={}.{}".format(*MINIMUM_UV_VERSION)
    if uv and version:
        installer = [uv, "pip", "install", "--python", sys.executable]
    elif pip:
        installer = [*pip, "install"]
        overrides = {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_ROOT_USER_ACTION": "ignore"}
        environment = {**os.environ, **overrides}
    else:
        sys.exit(
            f"run.py needs pip or uv, and {sys.executable} has neither. Install one of them (on Debian or "
            "Ubuntu: `sudo apt install python3-pip`), then repeat this command."
        )
    target = temporary_directory / "uv"
    subprocess.call([*installer, "--quiet", "--target", target, requirement], env=environment)
    return shutil.which("uv", path=str(target / "bin")) or sys.exit(
        f"Could not install {requirement}; the installer's message is above. Check the network connection "
        "and pip's index settings, or put that release of uv on PATH, then repeat this command."
    )


def create_venv(uv: str, environment: dict[str, str]) -> None:
    """Create or repair `.venv`. Packages that the user added remain if its Python version is right."""
    if os.name == "nt" and Path(sys.prefix).resolve() == VENV_DIRECTORY:  # Windows locks a running program
        sys.exit(f"{VENV_DIRECTORY} must be rebuilt while it is not in use. Run `deactivate`, and repeat.")
    is_reusable = query_venv("sysconfig.get_config_var('py_version_short')") == PYTHON_VERSION
    mode = ["--allow-existing"] if is_reusable else ["--clear", "--force"]
    # The interpreter that runs this file is a candidate too, and may not be on PATH.
    search_path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).resolve().parent)])
    environment = {**environment, "PATH": search_path}
    command = [uv, "venv", "--python", PYTHON_VERSION, *mode, str(VENV_DIRECTORY)]
    if subprocess.call(command, cwd=ROOT, env=environment):
        sys.exit(
            f"uv could not create {VENV_DIRECTORY} with Python {PYTHON_VERSION}; its message is above. If it "
            f"found no such interpreter, install one and repeat this command: `py install {PYTHON_VERSION}` "
            f"or the python.org installer on Windows; the package python{PYTHON_VERSION} on Linux; or "
            f"`conda create -n spcam python={PYTHON_VERSION}`, with that environment activated."
        )


def install_packages(command: list[str], environment: dict[str, str]) -> None:
    """Run the `uv pip install` in `command` with the build of torch that suits this machine."""
    has_nvidia_gpu = bool(read_output(["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]))
    if "UV_TORCH_BACKEND" not in environment:
        # `auto` matches the NVIDIA driver. Without one it takes an Intel or AMD build, of no use to spcam.
        backend = "--torch-backend=" + ("auto" if has_nvidia_gpu else "cpu")
        # Only a failed resolution selects the default index, so a failed download cannot bring in CUDA.
        resolution = subprocess.run(
            [*command, backend, "--dry-run", "--quiet"], cwd=ROOT, env=environment, capture_output=True
        )
        if resolution.returncode:
            reason = resolution.stderr.decode(errors="replace").strip().splitlines()[:2]
            print("Taking torch from the default index, because PyTorch's failed:", *reason, file=sys.stderr)
        else:
            command = [*command, backend]
    if subprocess.call(command, cwd=ROOT, env=environment):
        sys.exit("The installation failed; uv's message is above. Repeat this command to resume it.")
    if has_nvidia_gpu and query_venv("__import__('torch').version.cuda") == "None":
        print(
            "This machine has an NVIDIA GPU, but the installed torch has no CUDA support. To use the GPU, "
            f"update its driver, allow access to PyTorch's index, delete {STAMP_FILE} and run this again.",
            file=sys.stderr,
        )


def install_project() -> None:
    is_intact, is_current = compare_stamp()
    if is_current:
        return
    print(f"Installing spcam into {VENV_DIRECTORY}. This takes a few minutes, once.", file=sys.stderr)
    STAMP_FILE.unlink(missing_ok=True)
    # Beside the checkout, because the system's temporary directory may forbid executables.
    with tempfile.TemporaryDirectory(prefix=".venv-", dir=ROOT) as name:
        pip = find_pip(Path(name))
        pip_settings = read_pip_settings(pip)
        environment = build_uv_environment(pip_settings)
        uv = obtain_uv(pip, Path(name), environment)
        # pip lets the user add packages to `.venv`. Bytecode shortens the first start.
        command = [uv, "pip", "install", "--python", str(VENV_PYTHON), "--compile-bytecode"]
        command += ["pip", "--editable", ".[test]"]
        if pip_settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
            command.append("--no-index")
        if not is_intact:
            create_venv(uv, environment)
            command.append("--reinstall")  # replaces partly written packages, and scripts with a former path
        install_packages(command, environment)
    # Without this, a script beside a clone named spcam imports that directory as a namespace package.
    site_packages = Path(ast.literal_eval(query_venv("ascii(sysconfig.get_path('purelib'))")))
    (site_packages / "spcam.pth").write_text(f"import sys; sys.path.append({str(ROOT)!a})")
    STAMP_FILE.write_text(" ".join(compute_stamp()))


def main(arguments: list[str]) -> int:
    if not arguments:
        sys.exit(__doc__)
    try:
        install_project()
    except KeyboardInterrupt:
        sys.exit("The installation was interrupted. Repeat this command to resume it.")
    except OSError as error:
        sys.exit(f"Cannot install into {VENV_DIRECTORY}: {error}")
    if arguments[0] == "test":
        return subprocess.call([VENV_PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT)
    command = [str(VENV_PYTHON), "-P", "-m", "spcam", *arguments]  # -P: the user's files shadow no library
    if os.name != "nt":
        os.execv(VENV_PYTHON, command)  # so that SIGTERM reaches spcam
    signal.signal(signal.SIGINT, lambda *_: None)  # spcam gets Ctrl-C too: wait while it frees the devices
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
