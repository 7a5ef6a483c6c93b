"""Runs every GPU test and benchmark, from a checkout with nothing of spcam installed.

python benchmarks/gpu.py [--peer PYTHON]

It needs Python 3.12, torch 2.11, NumPy, SciPy, safetensors, onnxruntime, psutil, pytest and hypothesis, or
later releases. SPyRiT 3.1.1 is timed too if this Python, or the one given, can import it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402
import torch  # noqa: E402

import spcam  # noqa: E402
from spcam.evaluation import speed  # noqa: E402
from spcam.evaluation.protocol import IDEAL  # noqa: E402
from spcam.evaluation.table import Table  # noqa: E402
from spcam.reconstruction.examples import build_frame_example  # noqa: E402
from spcam.training import recipes, scenes  # noqa: E402
from spcam.training.conditions import Conditions  # noqa: E402


def run_tests_and_compile() -> bool:
    """In parallel processes, which fill the kernel cache for the benchmarks. Returns whether all passed."""
    frames = {(case.patterns, case.method) for case in speed.HEADLINE_CASES}
    solvers = [f"Reconstructor({m}, 64, {method!r}, noise=spcam.Noise()," for m, method in frames]
    solvers += [f"Tracker({size}," for size in (64, 128)]
    commands = [["-c", f"import spcam; spcam.{solver} device='cuda').finish_tuning()"] for solver in solvers]
    pytest = ["-m", "pytest", "-q", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"]
    commands += [[*pytest, str(path)] for path in ROOT.glob("tests/gpu/test_*.py")]
    processes = [subprocess.Popen([sys.executable, *command], cwd=ROOT) for command in commands]
    exit_codes = [process.wait() for process in processes]
    return not any(exit_codes)


def count_gpu_operations(call) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
    return sum(event.device_type.name == "CUDA" for event in profile.events())


def measure_upgrades() -> Table:
    """`device="auto"` at 30 frames a second, until the cached fused kernels have served for a second."""
    start_s = time.perf_counter()
    solver = spcam.Reconstructor(noise=IDEAL)
    counts = build_frame_example(solver.order, 64)[0]
    calls: dict[str, list[tuple[float, float]]] = {}
    while len(calls.get("fused CUDA graph", [])) < 30 and time.perf_counter() - start_s < 60:
        (duration_ms,) = speed.time_calls(solver, counts, 1, 1 / 30)
        calls.setdefault(solver.backend, []).append((time.perf_counter() - start_s, duration_ms))
    rows = [
        [name, each[0][0], *np.percentile(np.array(each)[:, 1], [50, 100])] for name, each in calls.items()
    ]
    header = ["backend", "first image, s", "median, ms", "longest, ms"]
    return Table('net with device="auto" at 30 calls a second, with the kernels cached', header, rows, 3)


def compare_backends() -> Table:
    solver = spcam.Reconstructor(noise=IDEAL, device="cuda")
    counts = build_frame_example(solver.order, 64, 32)[0]
    rows = []
    for _ in range(2):
        rows.append([solver.backend, np.median(speed.time_calls(solver, counts, 500))])
        solver.finish_tuning()
    unfused = spcam.Reconstructor(noise=IDEAL, device="cuda")
    for row, each in zip(rows, (unfused, solver), strict=True):  # last, since profiling slows later launches
        row.append(str(count_gpu_operations(lambda each=each: each(counts[0]))))
    return Table("net, M = 512", ["backend", "median, ms", "kernels and copies"], rows, 3)


def measure_training(directory: Path) -> Table:
    np.save(directory / "images.npy", scenes.draw("cells", 16, 64, np.random.default_rng(0)))
    rows = []
    for device, batch_scale, step_count in (("cpu", 1, 20), ("cuda", 1, 600), ("cuda", 8, 600)):
        start_count = step_count // 4

        def time_steps(losses, *_, device=device, scale=batch_scale, start=start_count, total=step_count):
            for step, loss in enumerate(losses, 1):
                if step == start:
                    loss.item()
                    start_s = time.perf_counter()
                elif step == total - 1:  # the last step writes a checkpoint
                    loss.item()
                    step_s = (time.perf_counter() - start_s) / (step - start)
                    rows.append([device, str(32 * scale), 1e3 * step_s, f"{32 * scale / step_s:.0f}"])
            return ()

        conditions = Conditions(64, 512)
        recipe = recipes.Recipe(
            steps=step_count, device=device, conditions=conditions, batch_scale=batch_scale
        )
        recipes.train(directory / "images.npy", directory / f"{len(rows)}.safetensors", recipe, time_steps)
    return Table("Training net at M = 512", ["device", "batch", "step, ms", "scenes a second"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", type=Path, default=sys.executable if find_spec("spyrit") else None)
    peer_python = parser.parse_args().peer
    if not torch.cuda.device_count():
        sys.exit("torch finds no GPU.")
    start_s = time.perf_counter()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SPCAM_CACHE"] = directory
        passed = run_tests_and_compile()
        print(f"Tests and compilation took {time.perf_counter() - start_s:.0f} s.\n", flush=True)
        print(measure_upgrades().markdown(), flush=True)
        with speed.spyrit(peer_python) as peer:
            print(speed.headline("cuda", peer).markdown(), flush=True)
        print(speed.tracking("cuda").markdown(), flush=True)
        print(measure_training(Path(directory)).markdown(), flush=True)
        print(compare_backends().markdown(), flush=True)
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}: {time.perf_counter() - start_s:.0f} s."
    )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
