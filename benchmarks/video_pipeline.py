"""The tracker's gain over frame-by-frame `net` through the whole simulated rig, markers and delays included.

python benchmarks/video_pipeline.py CLIPS.npz [--seconds S] [--animation OUT.gif]

Each mode runs live and is recorded. The recording then gives the image on show after each block, which is
scored against the simulator's scene at that moment. Without clips, the simulator's own scene is used.
--animation shows that scene in both modes, and scores their colour.
"""

import argparse
import logging
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import spcam
from spcam.acquisition.rig import load_rig
from spcam.evaluation.protocol import psnr_db
from spcam.evaluation.table import Table
from spcam.imaging import spectral
from spcam.imaging.imager import Imager
from spcam.imaging.view import View
from spcam.simulators.truth import Truth
from spcam.stream import Verdict

PAIRS_PER_S = 320  # at the default pace, less the markers
SETTLING_PAIRS = 2048
LIGHTS = 0.002, 1.0


def watch(folder, simulator, mode, seconds, colour=False):
    """Yields the frame on show and the true scene, after each block once the start is over."""
    rig, recording = folder / "rig.toml", Path(tempfile.mkdtemp(dir=folder), "run.zarr")
    rig.write_text(
        "[simulator]\nseed = 0\n" + "".join(f"{k} = {v!r}\n" for k, v in simulator.items()), "utf-8"
    )
    with spcam.Camera.open(rig, mode=mode, running=False) as camera:
        camera.record(recording)
        for _ in camera.stream(seconds=seconds, running=True):
            pass
    truth, imager, shown, pairs = Truth(load_rig(rig)), Imager(View(colour=colour)), None, 0
    for event in spcam.open(recording).events():
        finished = imager.feed(event)
        if isinstance(event, Verdict) and (now := imager.preview()):
            shown, pairs = now if mode == "track" else finished or shown, pairs + event.pairs
            if pairs > SETTLING_PAIRS:
                if colour:
                    xyz = truth.cube(now.setup, now.time_s) @ spectral.colour_matching(now.setup).T
                yield shown, spectral.linear_rgb(xyz) if colour else truth.image(now.setup, now.time_s)


def score(folder, simulator, mode, seconds):
    images, scenes = zip(
        *((f.image, scene) for f, scene in watch(folder, simulator, mode, seconds)), strict=True
    )
    peak = np.max(scenes)
    return psnr_db(np.array(images) / peak, np.array(scenes) / peak).mean(), peak


def compare_colour(folder, seconds):
    """Prints each mode's colour error on the simulator's scene. Returns each mode's frames."""
    sides, rows = [], []
    for mode in ("frames", "track"):
        frames, scenes = zip(*watch(folder, {}, mode, seconds, True), strict=True)
        errors = (np.array([frame.colour for frame in frames]) - scenes) / np.max(scenes)
        parts = errors, errors - errors.mean(-1, keepdims=True)
        rows.append([mode, *(-10 * np.log10(np.square(part).mean((1, 2, 3))).mean() for part in parts)])
        sides.append(frames)
    print(Table("PSNR in dB of linear sRGB", ["mode", "colour", "colour less its grey"], rows).markdown())
    return sides


def save_animation(sides, path):
    pictures = []
    for frames in zip(*sides, strict=False):
        picture = Image.new("RGB", (516, 280), "#15171c")
        for left, frame, label in zip((0, 260), frames, ("--mode frames", "--mode track"), strict=True):
            picture.paste(
                Image.fromarray(frame.srgb()).resize((256, 256), Image.Resampling.NEAREST), (left, 24)
            )
            ImageDraw.Draw(picture).text((left + 6, 4), label, font_size=14)
        pictures.append(picture.quantize(96, dither=Image.Dither.NONE))
    pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=100, loop=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="?", type=Path)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--animation", type=Path)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # each recording ends in an unfinished frame
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.animation:
            return save_animation(compare_colour(folder, options.seconds), options.animation)
        cases = {} if options.clips else {"the simulator's scene": {}}
        for (clip, frames), pace in product(
            np.load(options.clips).items() if options.clips else (), (128, 512)
        ):
            Image.fromarray(frames[0]).save(
                path := folder / f"{clip}.gif", save_all=True, append_images=map(Image.fromarray, frames[1:])
            )
            cases[f"{clip}, {pace}"] = {"scene": path.name, "frame_s": pace / PAIRS_PER_S}
        rows = []
        for (case, simulator), light in product(cases.items(), LIGHTS):
            (frames_db, alpha), (track_db, _) = (
                score(folder, simulator | {"light": light}, mode, options.seconds)
                for mode in ("frames", "track")
            )
            rows.append([case, f"{alpha:.0f}", frames_db, track_db, track_db - frames_db])
        rows.append(["mean", "", *np.mean([row[2:] for row in rows], 0)])
    print(
        Table(
            "PSNR in dB through the pipeline", ["clip, pace", "alpha", "frames", "track", "gain"], rows
        ).markdown()
    )


if __name__ == "__main__":
    main()
