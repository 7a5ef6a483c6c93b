"""Two-step training against the shipped `net`, on simulated optics that break the forward model.

    python benchmarks/broken_optics.py TRAINING TEST FOLDER [--steps N] [--collect N] [--bfloat16]

FOLDER keeps the pairs and the models, so a repeated run resumes. Each method's images are scaled by the one
factor that suits them best, so that `net` is not blamed for light that the optics lose.
"""

import argparse
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import spcam
from spcam import orders, walsh
from spcam.acquisition.collecting import collect
from spcam.acquisition.devices import ModulatorInfo
from spcam.acquisition.mirrors import Placement, pack
from spcam.acquisition.rig import Field, simulated_rig
from spcam.cli.training import with_progress
from spcam.evaluation.protocol import IDEAL, detect, psnr_db
from spcam.evaluation.table import Table
from spcam.simulators.optics import Optics, Pictures
from spcam.simulators.options import SimulatorOptions
from spcam.simulators.scenes import Scene
from spcam.training import recipes, sources
from spcam.training.images import load_images, resize

ALPHA = 2500
BEFORE = {"blur": 0.012, "shift": (0.03, -0.02), "rotation_deg": 3.0}
AFTER = {"stripe_loss": 0.05, "vignetting": 0.6}
DMD = ModulatorInfo(model="", serial="", rows=768, columns=1024, capacity=0)


def readings_of(scenes, order, flaws, seed):
    """Scenes put before the simulated optics one by one, and read by an ideal detector."""
    size, options = scenes.shape[-1], SimulatorOptions(**flaws)
    pictures = Pictures(pack(walsh.split_patterns(order, size), Placement(0, 128, 768, Field()), DMD))
    light = []
    for start in range(0, len(scenes), 16):
        pictures.still_light = None
        scene = Scene(lambda _, start=start: scenes[start : start + 16], None, np.ones((1, 1)))
        light.append(Optics(scene, options).light(pictures, slice(None), np.zeros(1)).T)
    return detect(ALPHA * size**2 * np.concatenate(light), np.random.default_rng(seed))


def show_known_scenes(scenes, order, folder):
    path = folder / "before.npy"
    if not path.exists():
        np.save(path, readings_of(scenes, order, BEFORE, 1))
    return sources.load_readings(path, scenes.shape[-1], None, "variance")


def collect_on_the_rig(scenes, order, folder):
    path, white = folder / "after.zarr", folder / "white.npy"
    np.save(white, np.ones((64, 64)))
    if not path.exists() or spcam.open(path).frames < len(scenes):
        rig = simulated_rig(white, seed=0, paced=False, **AFTER)
        settings = replace(rig.settings, size=scenes.shape[-1], patterns=len(order))
        collect(replace(rig, settings=settings), scenes, path, with_progress)
    return sources.load_readings(path, None, None, None)


def score(images, scenes):
    return psnr_db(images * np.vdot(images, scenes) / np.vdot(images, images), scenes).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("training", "test", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--collect", type=int, default=550, help="How many pairs to collect on the rig.")
    parser.add_argument("--bfloat16", action="store_true")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    training, test = load_images(given.training), load_images(given.test)[:500]

    rows = []
    for place, flaws, size, patterns, count, teach in (
        ("before", BEFORE, 64, 512, None, show_known_scenes),
        ("after", AFTER, 32, 128, given.collect, collect_on_the_rig),
    ):
        order = orders.named_order("variance", size)[:patterns]
        shown, scenes = resize(training[:count], size).numpy(), resize(test, size).numpy()
        truth, model = given.folder / f"{place}-images.npy", given.folder / f"{place}.safetensors"
        if not model.exists():
            np.save(truth, shown)
            recipe = recipes.Recipe(
                "tst", given.steps, 0, given.bfloat16, readings=teach(shown, order, given.folder)
            )
            recipes.train(truth, model, recipe, with_progress)
        net, learned = (spcam.Reconstructor(order, size, model=file, noise=IDEAL) for file in (None, model))
        perfect, flawed = (readings_of(scenes, order, these, 2) for these in ({}, flaws))
        scores = [score(images, scenes) for images in (net(perfect), net(flawed), learned(flawed))]
        rows.append(
            [f"{place} the DMD", *map(str, (size, patterns, len(shown))), *scores, scores[2] - scores[1]]
        )
    header = ["flaws", "size", "M", "pairs", "net, no flaws", "net", "tst", "gain"]
    print(Table(f"Mean PSNR in dB of {len(test)} images, alpha {ALPHA}", header, rows).markdown())


if __name__ == "__main__":
    main()
