"""Digits from their autocorrelations: a nonlinear problem, solved by two-step training (Shang et al., 2021).

    python examples/deautocorrelation.py MNIST.npz [--snr DB] [--steps N] [--size PIXELS] [--bfloat16]

MNIST.npz holds the arrays `train` and `test`, of shape (count, 28, 28). A repeated run resumes.
"""

import argparse
from pathlib import Path

import torch
from torch.fft import fftshift, ifftshift, irfft2, rfft2

from spcam.cli.training import with_progress
from spcam.evaluation.shang import applied, scores, with_noise
from spcam.evaluation.table import Table
from spcam.reconstruction.blocks import FullyConnected, TwoStage, UNet
from spcam.reconstruction.devices import choose_device
from spcam.training.images import as_scenes, describe, load_array, resize
from spcam.training.loop import Session
from spcam.training.stages import Examples, fit_stages


def autocorrelations(images):
    """Circular, with the zero shift in the middle."""
    return fftshift(irfft2(rfft2(images).abs().square()), (1, 2))


def gerchberg_saxton(correlations, iterations=200):
    """By turns, impose the measured Fourier magnitudes, and that light is not negative."""
    magnitudes = rfft2(ifftshift(correlations, (1, 2))).real.relu().sqrt()
    images = torch.rand(correlations.shape, generator=torch.Generator().manual_seed(0))
    for _ in range(iterations):
        images = irfft2(magnitudes * rfft2(images).sgn()).relu()
    return images


def aligned(images, scenes):
    """An autocorrelation cannot tell a shift or a half turn, so grant each image the best of those."""
    best = []
    for image, scene in zip(images, scenes, strict=True):
        twins = torch.stack([image, image.flip(0, 1)])
        matches = irfft2(rfft2(scene) * rfft2(twins).conj())
        twin, *shift = map(int, torch.unravel_index(matches.argmax(), matches.shape))
        best.append(twins[twin].roll(shift, (0, 1)))
    return torch.stack(best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--snr", type=float, default=21, help="In dB; the paper has 21 and 6.")
    parser.add_argument("--steps", type=int, default=3000, help="Of each of the two steps.")
    parser.add_argument("--size", type=int, choices=(16, 32, 64), default=32, help="The paper has 64.")
    parser.add_argument("--work", type=Path, default=Path("spcam-papers"), help="Keeps the networks.")
    parser.add_argument("--bfloat16", action="store_true")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    size, sets = given.size, {}
    for seed, (name, count) in enumerate({"train": 10_000, "test": 1000}.items()):
        scenes = resize(as_scenes(load_array(given.mnist, name)[:count], given.mnist), size)
        sets[name] = Examples(with_noise(autocorrelations(scenes).flatten(1), given.snr, seed)[0], scenes)
    readings, scenes = sets["test"]

    retrieved = aligned(gerchberg_saxton(readings.view_as(scenes)), scenes)
    rows = [["Gerchberg-Saxton", *scores(retrieved, scenes)]]
    for layers in (1, 3):
        prefix = given.work / f"digits_{size}_snr-{given.snr:g}_{layers}-layers_{given.steps}-steps"
        data = describe(given.mnist.name, sets["train"].scenes)
        session = Session(prefix, data, 0, choose_device("auto"), given.bfloat16, with_progress)

        def build(layers=layers):
            return TwoStage(FullyConnected(size * size, size, layers), UNet())

        network = fit_stages("tst", build, sets["train"], given.steps, session)
        first_step = TwoStage(network.first, torch.nn.Identity())
        rows.append([f"{layers} FCL", *scores(applied(first_step, readings), scenes)])
        rows.append([f"{layers} FCL, then U-Net", *scores(applied(network, readings), scenes)])
    title = (
        f"{len(scenes)} digits of {size} x {size} pixels, SNR {given.snr:g} dB, {given.steps} steps a stage"
    )
    print(Table(title, ["method", "RMSE", "SSIM"], rows).markdown())


if __name__ == "__main__":
    main()
