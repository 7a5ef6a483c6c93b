"""Bands, region spectra and cubes of a tracked scene.

Each is the tracked band's image, scaled to each wavelength's light, plus an estimate of how the wavelength
differs. Those differences come from stored readings, which lag behind a moving scene. The tracked band has
both a current image and such readings, so its own lag corrects the differences, by a local regression.
"""

from typing import NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.tracking import MEAN
from spcam.tracking.atoms import blur_images
from spcam.tracking.colours import Colours
from spcam.tracking.components import find_components, refit_spectra
from spcam.tracking.light import COARSE_RANKS
from spcam.tracking.scene import Scene
from spcam.tracking.total_variation import estimate_contrast, regress_locally, restore_features, solve_images

_SOLVER_STEPS = 5
_LAG_SIGMA_PX, _GRAIN_FACTOR = 1.5, 2.0
_MAX_STALENESS = 10.0  # relative to the prior's variance; staler coefficients are left out


class _Solution(NamedTuple):
    """Images (1 + K, size, size) of the tracked band and K components, as functions of the band's image."""

    offsets: Array
    slopes: Array

    def compute_images(self, lead_image: Array) -> Array:
        return np.asarray(self.offsets + self.slopes * lead_image)


class SpectralImages:
    """Results for one verified state of `scene` and `colours`, in the unit of the readings.

    `verified_image` is the tracked band's image of that state. The methods take its current `lead_image`,
    which may include provisional pairs; all other work is cached.
    """

    def __init__(self, scene: Scene, colours: Colours, verified_image: Array) -> None:
        self._scene, self._space, self._colours = scene, scene.space, colours
        self._verified_lead = verified_image / np.float32(scene.unit or 1) - MEAN  # as `scene.image`
        self._uncertainty = colours.estimate_uncertainty()
        self._staleness = self._uncertainty.staleness / scene.space.variances
        self._rows = np.flatnonzero(self._staleness < _MAX_STALENESS)
        self._bands: dict[bytes, tuple[_Solution, Array]] = {}
        self._regions: dict[bytes, tuple[Array, Array]] = {}

    @property
    def _is_empty(self) -> bool:
        return not self._rows.size or not self._scene.unit

    def _solve_components(self, values: Array) -> tuple[_Solution, Array]:
        """Solve for whitened `values` (K, size * size). Also returns their images, not corrected for lag."""
        space, scene, uncertainty = self._space, self._scene, self._uncertainty
        deviation, unit = np.float32(scene.noise**0.5), np.float32(scene.unit)
        values = np.vstack([self._colours.sum_channels(self._colours.lead) / deviation, values])
        contrast = estimate_contrast(space, values, uncertainty)
        images = solve_images(space, values, uncertainty, contrast, self._verified_lead / scene.contrast**0.5)
        lagging_lead = images[0] * deviation
        images[0] = self._verified_lead / deviation
        corrections = restore_features(space, images, values, uncertainty, contrast)
        images += corrections
        # In a still scene the two images of the tracked band differ by their denoising alone.
        coarse = space.prior.order[1 : 2 * COARSE_RANKS]
        drift = scene.contrast * scene.uncompensated_drift()[coarse]
        lag_share = np.mean(drift / (drift + scene.noise), dtype=np.float32)
        # Where they differ least, the difference is the grain of the tracked image, and is left out.
        energies = blur_images(np.square(self._verified_lead - lagging_lead), _LAG_SIGMA_PX)
        grain_share = lag_share / (1 + energies / (np.median(energies) * _GRAIN_FACTOR + 1e-20))
        slopes = np.concatenate(
            [1 - grain_share[None], lag_share * regress_locally(images[1:], lagging_lead)]
        )
        images[0] = corrections[0] * deviation + lagging_lead + MEAN
        offsets = images - slopes * (lagging_lead + MEAN)
        return _Solution(unit * offsets, slopes), images[1:]

    def _solve_bands(self, weights: Array) -> tuple[_Solution, Array]:
        colours = self._colours
        shares = weights @ colours.shares
        values = np.array([colours.sum_channels(row) for row in weights])
        values -= np.outer(shares, colours.sum_channels(colours.lead))
        noise = ((weights - np.outer(shares, colours.lead)) * colours.deviations).astype(float)
        variances, directions = np.linalg.eigh(noise @ noise.T)
        is_independent = variances > 1e-8 * np.square(weights * colours.deviations).sum()
        deviations, directions = np.sqrt(variances[is_independent]), directions[:, is_independent]
        values = (directions / deviations).T @ values
        # On the principal axes, each component gets a contrast of its own.
        rotation = np.linalg.eigh(values[:, self._rows] @ values[:, self._rows].T)[1]
        solution, _ = self._solve_components((rotation.T @ values).astype(np.float32))
        return solution, np.c_[shares, directions * deviations @ rotation].astype(np.float32)

    def compute_band(self, weights: Array, index: int, lead_image: Array) -> Array:
        """The image of band `index` among `weights` (bands, channels), which are solved jointly."""
        if self._is_empty:
            return np.asarray(weights[index] @ self._colours.shares * lead_image)
        if (key := weights.tobytes()) not in self._bands:
            self._bands[key] = self._solve_bands(weights)
        solution, mixing = self._bands[key]
        return np.asarray(np.einsum("k,kyx->yx", mixing[index], solution.compute_images(lead_image)))

    def compute_spectra(self, regions: Array, lead_image: Array) -> Array:
        """Spectra (R, channels) of `regions` (R, size, size): linear in the readings, as in frames mode."""
        space, scene, (noise, staleness) = self._space, self._scene, self._uncertainty
        if (key := regions.tobytes()) not in self._regions:
            variances = staleness + noise * np.float32(scene.noise / max(scene.contrast, 1))
            weights = space.solve_adjoint(space.coefficients(regions), variances, _SOLVER_STEPS)
            weights[:, self._staleness >= _MAX_STALENESS] = 0
            measured = weights[:, self._rows] @ self._colours.get_rows(self._rows) * scene.unit
            self._regions[key] = measured, regions - space.pixels(weights)
        measured, unmeasured = self._regions[key]
        return np.asarray(
            measured + np.outer(np.tensordot(unmeasured, lead_image), self._colours.shares), np.float32
        )

    def compute_cube(self, lead_image: Array, *, denoise: bool) -> Array:
        """A cube (size, size, channels). Without `denoise`, the differences are their direct inverse."""
        space, colours, rows, shares = self._space, self._colours, self._rows, self._colours.shares
        if self._is_empty:
            return np.asarray(lead_image[..., None] * shares, np.float32)
        differences = colours.get_rows(rows)
        differences -= np.outer(differences @ colours.lead, shares)
        if not denoise:
            cube = np.zeros((space.size**2, len(shares)), np.float32)
            cube[rows] = differences * np.float32(self._scene.unit) * (self._staleness[rows, None] < 1)
            cube += np.outer(space.coefficients(lead_image), shares)
            cube = (space.walsh @ cube.reshape(space.size, -1)).reshape(space.size, space.size, -1)
            return np.asarray(space.walsh @ cube)
        differences /= colours.deviations
        weights = 1 / self._uncertainty.noise[rows] / (1 + self._staleness[rows]) ** 2
        basis = find_components(space, rows, differences, weights)
        values = np.zeros((len(basis), space.size**2), np.float32)
        values[:, rows] = basis @ differences.T
        solution, images = self._solve_components(values)
        spectra = (
            refit_spectra(basis, space.coefficients(images)[:, rows], differences, weights)
            * colours.deviations
        )
        spectra = np.vstack([shares, spectra - np.outer(spectra @ colours.lead, shares)])
        return np.asarray(np.tensordot(solution.compute_images(lead_image), spectra, (0, 0)), np.float32)
