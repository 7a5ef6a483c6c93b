"""A stand-in for uv, which logs its calls and installs a stub of spcam. FAKE_UV_* variables inject faults."""

import json
import os
import sys
import sysconfig
import venv
from pathlib import Path


def get_option(name):
    return sys.argv[sys.argv.index(name) + 1]


def write_module(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)


def install_packages():
    backends = [argument for argument in sys.argv if argument.startswith("--torch-backend=")]
    if backends and "FAKE_UV_TORCH_INDEX_UNREACHABLE" in os.environ:
        sys.exit("error: Failed to fetch torch")
    if "--dry-run" in sys.argv:
        return
    if "FAKE_UV_DOWNLOAD_FAILS" in os.environ:
        sys.exit("error: Failed to download")
    site_packages = Path(
        sysconfig.get_path("purelib", "venv", {"base": Path(get_option("--python")).parents[1]})
    )
    cuda_version = "13.2" if backends == ["--torch-backend=auto"] else None
    write_module(site_packages / "torch.py", f"class version: cuda = {cuda_version!r}")
    for name in ("spcam", "pytest"):
        write_module(site_packages / name / "__main__.py", f"import sys; print({name!r}, sys.argv[1:])")


def main():
    if sys.argv[1] == "--version":
        print("uv", os.environ.get("FAKE_UV_VERSION", "99.0.0"))
        return
    with Path(os.environ["FAKE_UV_LOG"]).open("a") as log:
        print(
            json.dumps({"program": sys.argv[0], "arguments": sys.argv[1:], "env": dict(os.environ)}), file=log
        )
    if sys.argv[1] == "venv":
        if "FAKE_UV_NO_PYTHON" in os.environ:
            sys.exit("error: No interpreter found")
        venv.create(sys.argv[-1], clear="--clear" in sys.argv, symlinks=True)
    elif "--target" in sys.argv:
        executable = Path(get_option("--target"), "bin", "uv")
        write_module(executable, Path(sys.argv[0]).read_text())
        executable.chmod(0o755)
    else:
        install_packages()


if __name__ == "__main__":
    main()
