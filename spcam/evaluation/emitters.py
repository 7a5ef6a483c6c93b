"""How much of a weak emitter a cube keeps. Two emitters with overlapping lines lie on a broad background."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from spcam import walsh
from spcam.arrays import Array
from spcam.evaluation.protocol import detect, mean_readings
from spcam.noise import Noise
from spcam.reconstruction.reconstructor import Reconstructor

_BACKGROUND_NM = 560, 200  # centre and width
_LINES_NM = (620, 18), (634, 14)
_FWHM_PER_SIGMA = 2.355


@dataclass(frozen=True)
class EmitterScene:
    """The light is set so that a matched filter finds the weaker emitter at `z_score` standard deviations."""

    z_score: float = 8
    pattern_count: int = 512
    band_count: int = 1500
    size: int = 64
    region_width: int = 8
    is_disc: bool = False
    line_scale: float = 1  # multiplies the lines' FWHM; 2.355 makes their widths standard deviations
    amplitude: float = 0.3  # relative to the background's peak; negative for absorption
    background: str = "ramp"  # "ramp" from 0.75 to 1, "texture", "cell" on a dark field, or "none"
    companion_width: int = 0  # of one more square for each emitter, which makes its line a principal spectrum
    dark_std: float = 0  # in photons
    is_calibrated: bool = True


class Retention(NamedTuple):
    """Means over the noise draws, for the worse emitter."""

    abundance: float  # as a share of the abundance in `direct`
    cross_talk: (
        float  # in the other emitter's map, as a share of the true amplitude; `direct`'s is subtracted
    )


def build_spectra(scene: EmitterScene) -> Array:
    """The spectra (3, L) of the two emitters and the background, from 400 to 800 nm."""
    wavelengths = np.linspace(400, 800, scene.band_count)
    peaks = np.array([*((center, width * scene.line_scale) for center, width in _LINES_NM), _BACKGROUND_NM])
    return np.asarray(np.exp(-0.5 * ((wavelengths - peaks[:, :1]) * _FWHM_PER_SIGMA / peaks[:, 1:]) ** 2))


def draw_maps(scene: EmitterScene, rng: Generator) -> tuple[Array, Array]:
    """The emitters' regions (2, size, size) at random positions, and the abundances (3, size, size)."""
    size, half, width = scene.size, scene.size // 2, scene.region_width
    rows, columns = np.mgrid[:size, :size] + 0.5
    regions, maps = np.zeros((2, size, size)), np.zeros((3, size, size))
    for index in range(2):
        top, left = index * half + rng.integers(0, half - width + 1, 2)
        regions[index, top : top + width, left : left + width] = 1
        if scene.is_disc:
            regions[index] *= np.hypot(rows - top - width / 2, columns - left - width / 2) <= width / 2
        maps[index, index * half + 3 :, (1 - index) * half + 5 :][
            : scene.companion_width, : scene.companion_width
        ] = 1
    maps[:2] = scene.amplitude * (maps[:2] + regions)
    texture = ndimage.gaussian_filter(rng.normal(size=(size, size)), 1.5)
    maps[2] = {
        "ramp": 0.75 + 0.25 * columns / size,
        "texture": (0.75 + 0.2 * texture / texture.std()).clip(0.5),
        "cell": ndimage.binary_dilation(regions.any(0), iterations=size // 12),
        "none": 0,
    }[scene.background]
    return regions, maps


def simulate_counts(
    scene: EmitterScene, order: Array, regions: Array, maps: Array, rng: Generator
) -> tuple[Array, float]:
    """Counts (2M, L), and the photons in a pixel and band at an abundance of 1."""
    spectra = build_spectra(scene)
    details = walsh.transform(regions).reshape(2, -1)[:, order[order != 0]]
    signals = scene.amplitude**2 * np.square(details).sum(1, keepdims=True) * spectra[:2] ** 2
    lights = np.geomspace(1e-5, 1e5, 200)
    variances = lights[:, None] * (maps.sum((1, 2)) @ spectra) + 2 * scene.dark_std**2 + 1e-12
    z_scores = lights * np.sqrt((1 / variances @ signals.T).min(1))
    light = float(np.interp(scene.z_score, z_scores, lights))
    photons = light * mean_readings(np.abs(maps), order).T * np.sign(maps.sum((1, 2))) @ spectra
    return detect(photons.clip(0), rng, Noise(dark_std=scene.dark_std)), light


def invert_directly(counts: Array, order: Array, size: int) -> Array:
    """The `direct` cube (size, size, n) of counts (2M, n), which may be negative after unmixing."""
    grids = np.zeros((counts.shape[1], size * size))
    grids[:, order] = (counts[::2] - counts[1::2]).T
    return np.moveaxis(walsh.transform(grids.reshape(-1, size, size)), 0, -1) / size**2


def measure_retention(scene: EmitterScene, draw_count: int, seed: int = 0) -> Retention:
    """Unmix `net`'s cube and `direct`'s by least squares with the true spectra, and compare the maps."""
    rng = np.random.default_rng(seed)
    noise = Noise(dark_std=scene.dark_std) if scene.is_calibrated else None
    net = Reconstructor(scene.pattern_count, scene.size, noise=noise, device="cpu")
    unmixing = np.linalg.pinv(build_spectra(scene))[:, :2].astype(np.float32)
    totals = np.zeros((2, 2, 2))  # method, region, map
    for _ in range(draw_count):
        regions, maps = draw_maps(scene, rng)
        counts, light = simulate_counts(scene, net.order, regions, maps, rng)
        unmixed = np.stack(
            [net.cube(counts) @ unmixing, invert_directly(counts @ unmixing, net.order, scene.size)]
        )
        weights = regions / (regions.sum((1, 2), keepdims=True) * light * scene.amplitude * draw_count)
        totals += np.einsum("ryx,myxe->mre", weights, unmixed)
    abundances = totals[0].diagonal() / totals[1].diagonal()
    return Retention(
        float(abundances.min()), float(np.abs(np.fliplr(totals[0] - totals[1]).diagonal()).max())
    )
