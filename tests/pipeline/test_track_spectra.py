"""Spectra, colour and cubes in track mode, from noisy readings at the simulator's light levels."""

import numpy as np
import pytest

from spcam import walsh
from spcam.imaging import spectral
from spcam.imaging.engines import Engines
from spcam.imaging.imager import Imager
from spcam.imaging.view import Region, View
from spcam.noise import Noise
from spcam.orders import named_order
from spcam.simulators import drawing, scenes
from spcam.stream import Pairs, Setup, Verdict

FRAME_BLOCKS, BLOCK_S = 16, 0.096
ENGINES = Engines("cpu")
TEXTURE = 0.3 + scenes.resampled(drawing.draw(0), 64).mean(0)


def make_line(wavelengths_nm, center_nm, width_nm):
    return np.exp(-np.log(16) * np.square((wavelengths_nm - center_nm) / width_nm))


def make_emitter_spectra(wavelengths_nm):
    lines = (560, 200), (620, 18), (634, 14)
    return np.array([make_line(wavelengths_nm, *line) for line in lines])


def make_abundances(*emitters, background=None):
    """A background, and squares (component, top, left, width) of amplitude 0.3."""
    abundances = np.zeros((3, 64, 64))
    abundances[0] = np.linspace(0.75, 1, 64) if background is None else background
    for component, top, left, width in emitters:
        abundances[component, top : top + width, left : left + width] = 0.3
    return abundances


class NoisyRig:
    """Plays the blocks that the imager asks for, two blocks late. The detector is a binned Flame-S."""

    def __init__(self, make_spectra, abundances, view, light=1.0, channel_count=128, mode="track", **options):
        wavelengths_nm, binning = np.linspace(340, 860, channel_count), 2048 / channel_count
        spectra = make_spectra(wavelengths_nm)
        self.spectra = spectra * light * 27_600 * binning / (abundances.sum((1, 2)) @ spectra).max()
        self._dark_std, self._rng = 34 * binning**0.5, np.random.default_rng(options.get("seed", 0))
        self._sum_errors = options.get("sum_errors", np.zeros((4096, 1)))
        order = named_order("variance", 64)[: None if mode == "track" else 512]
        self.setup = Setup(
            size=64,
            order=order,
            patterns=512,
            channels=channel_count,
            mode=mode,
            wavelengths_nm=wavelengths_nm,
            noise=Noise(1.0, 0.0, self._dark_std) if options.get("calibrated", True) else None,
        )
        self.imager, self._queue, self.block_count = Imager(view, engines=ENGINES), [0, 1], 0
        self.imager.ingest(self.setup)

    def play_blocks(self, abundances, count):
        coefficients = walsh.transform(abundances).reshape(len(abundances), -1)
        total = coefficients[:, 0] @ self.spectra
        for block in range(self.block_count, self.block_count + count):
            indices = self.setup.order.reshape(-1, 32)[self._queue.pop(0)]
            differences = coefficients[:, indices].T @ self.spectra
            sums = total * (1.06 + self._sum_errors[indices])  # with stray light
            photons = np.stack([sums + differences, sums - differences], 1).reshape(64, -1) / 2
            counts = self._rng.normal(photons, np.sqrt(photons + self._dark_std**2)).astype(np.float32)
            labels = {"block": block, "frame": block // FRAME_BLOCKS}
            self.imager.ingest(Pairs(**labels, indices=indices, counts=counts, times_s=np.zeros(64)))
            ends_frame = (block + 1) % FRAME_BLOCKS == 0
            self.imager.ingest(Verdict(**labels, pairs=32, verified=True, ends_frame=ends_frame))
            requested = self.imager.schedule() or [(block + 2) % FRAME_BLOCKS]
            self._queue.append(next((index for index in requested if index not in self._queue), 0))
        self.block_count += count

    def unmix_spectra(self, spectra):
        """Abundances as shares of an emitter's true amplitude."""
        return spectra @ np.linalg.pinv(self.spectra) / 0.3

    def compute_colour(self, abundances):
        xyz = np.moveaxis(abundances, 0, -1) @ (self.spectra @ spectral.colour_matching(self.setup).T)
        return spectral.linear_rgb(xyz)


STEP_CASES = {
    "default": {},
    "dim": {"light": 0.3, "seed": 1},
    "small": {"width": 5},
    "textured": {"is_textured": True, "channel_count": 600},
    "uncalibrated": {"calibrated": False},
    "narrow band": {"band_nm": (605, 645)},
    "dark background": {"background": 0.002},
    "pattern-dependent sums": {
        "sum_errors": np.outer(np.random.default_rng(0).normal(0, 0.01, 4096), np.linspace(-1, 1, 128))
        * (np.arange(4096) > 0)[:, None]
    },
}


@pytest.mark.parametrize("turns_on", [False, True])
@pytest.mark.parametrize("case", STEP_CASES)
def test_results_settle_within_three_frames_of_a_step(case, turns_on):
    options = dict(STEP_CASES[case])
    width = options.pop("width", 8)
    background = TEXTURE if options.pop("is_textured", False) else options.pop("background", None)
    off = make_abundances((2, 41, 41, 8), background=background)
    on = make_abundances((2, 41, 41, 8), (1, 21, 13, width), background=background)
    regions, pixels = (Region(21, 13, width, width), Region(41, 41, 8, 8)), np.s_[21:, 13:]
    view = View(colour=True, regions=regions, band_nm=options.pop("band_nm", None))
    rig = NoisyRig(make_emitter_spectra, on, view, **options)
    colour_step = (rig.compute_colour(on) - rig.compute_colour(off))[21, 13]

    def measure_emitters():
        frame = rig.imager.cube()
        cube, colour = (x[pixels][:width, :width].mean((0, 1)) for x in (frame.cube, frame.colour))
        spectra = rig.unmix_spectra(frame.region_spectra)
        colour = colour @ colour_step / (colour_step @ colour_step)
        return np.array([spectra[0, 1], rig.unmix_spectra(cube)[1], colour, spectra[1, 2]])

    results = []
    for abundances, frame_count in zip((off, on, on) if turns_on else (on, off, off), (8, 3, 6), strict=True):
        rig.play_blocks(abundances, frame_count * FRAME_BLOCKS)
        results.append(measure_emitters())
    before, after, settled = results
    steps = np.abs(settled - before)[:3]
    assert steps.min() > 0.7
    assert (np.abs(after - settled)[:3] < 0.15 * steps).all(), results
    assert after[3] == pytest.approx(before[3], abs=0.15)  # the other emitter stays


@pytest.mark.parametrize("calibrated", [True, False])
def test_a_still_scene_keeps_averaging_its_spectra(calibrated):
    abundances = make_abundances((1, 21, 13, 8), background=TEXTURE)
    view = View(regions=(Region(32, 0, 32, 32),))
    rig, errors = NoisyRig(make_emitter_spectra, abundances, view, 0.02, 256, calibrated=calibrated), []
    for frame_count in (1, 15):
        rig.play_blocks(abundances, frame_count * FRAME_BLOCKS)
        spectrum = rig.imager.preview().region_spectra[0] - rig.imager.cube().cube.mean((0, 1))
        errors.append(np.diff(spectrum).std())
    assert errors[1] < 0.5 * errors[0]


@pytest.mark.parametrize(("light", "width"), [(0.1, 8), (0.25, 5), (0.6, 3), (2.0, 2)])
def test_weak_emitters_keep_their_abundance_and_stay_apart(light, width):
    """Each emitter is about 10 standard deviations above the noise."""
    abundances, measured = make_abundances((1, 13, 21, width), (2, 38, 41, width)), []
    for seed in range(4):
        rig = NoisyRig(make_emitter_spectra, abundances, View(), light, seed=seed)
        rig.play_blocks(abundances, 2 * FRAME_BLOCKS)
        cubes = [rig.imager.cube().cube]
        rig.imager.use(View(method="direct"))
        cubes.append(rig.imager.cube().cube)
        measured.append(
            [[rig.unmix_spectra(c[mask].mean(0))[1:] for mask in abundances[1:] > 0] for c in cubes]
        )
    net, direct = np.mean(measured, 0)
    assert (net.diagonal() > 0.85 * direct.diagonal()).all() and direct.diagonal().min() > 0.25, (net, direct)
    assert max(abs(net[0, 1]), abs(net[1, 0])) < 0.15


def make_dyes(wavelengths_nm):
    return np.array([make_line(wavelengths_nm, center_nm, 70) for center_nm in (620, 540, 450)])


@pytest.mark.parametrize("light", [0.1, 1.0])
def test_colour_of_the_demo_scene_is_better_than_in_frames_mode(light):
    frames = [scenes.resampled(drawing.draw(index * BLOCK_S / drawing.FRAME_S), 64) for index in range(160)]
    errors = {}
    for mode in ("frames", "track"):
        rig, scores = NoisyRig(make_dyes, frames[0], View(colour=True), light, mode=mode), []
        for index, abundances in enumerate(frames, 1):
            rig.play_blocks(abundances, 1)
            if index > 3 * FRAME_BLOCKS and index % FRAME_BLOCKS == 0:
                error = rig.imager.preview().colour - rig.compute_colour(abundances)
                chroma = np.square(error - error.mean(2, keepdims=True))
                scores.append([np.square(error).mean(), chroma.mean(), chroma[30:34, 20:].mean()])
        errors[mode] = np.mean(scores, 0)
    assert (errors["track"] < errors["frames"]).all(), errors["track"] / errors["frames"]
