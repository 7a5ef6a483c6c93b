"""Track mode: the estimate rests on all readings so far, each weighed by how true it still is."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.imaging import spectral
from spcam.imaging.engines import Engines
from spcam.imaging.estimator import COMPARED, Origin
from spcam.imaging.frame import Picture
from spcam.imaging.view import View
from spcam.noise import Noise
from spcam.stream import Setup
from spcam.tracking import MEAN, TICK_PAIRS, planning
from spcam.tracking.colours import Colours
from spcam.tracking.scene import Scene
from spcam.tracking.spectral_images import SpectralImages

if TYPE_CHECKING:
    from spcam.reconstruction.reconstructor import Reconstructor

_BLOCKS_AHEAD = 8


class _Part(NamedTuple):
    """Provisional pairs."""

    indices: Array
    spectra: Array  # (n, 2, channels)
    clipped: Array | None  # (n, channels)
    sums: Array  # (n, 2), over the tracked band


class TrackEstimator:
    """An `Estimator`. A preview starts from the last verified state, so that it leaves no trace."""

    def __init__(self, setup: Setup, view: View, engines: Engines) -> None:
        self._setup, self._engines = setup, engines
        self._display = engines.display(setup.size)
        space, noise = self._display.space, setup.noise
        self._verified = Scene(space)
        self._saturated = np.zeros(setup.channels, bool)
        self._provisional: list[_Part] = []
        # Worked out when first needed: the scene to expect for the next block, and the scene on show.
        self._expected: Scene | None = None
        self._previewed: Scene | None = None
        self._shown: dict[str, Array] = {}
        self._spectral: SpectralImages | None = None  # of the verified scene
        self._frames_per_output = view.average
        self._pending_frames, self._averaged = 0, 1  # measured frames since, and in, the last finished one
        dark = None if noise is None else np.broadcast_to(2 * noise.dark_variance_photons, setup.channels)
        self._colours = Colours(space, np.zeros(setup.channels, np.float32), dark)
        whole = len(setup.order) // setup.block_pairs * setup.block_pairs
        self._blocks = setup.order[:whole].reshape(-1, setup.block_pairs)
        self.use(view)

    def use(self, view: View) -> None:
        setup = self._setup
        self._method = view.method
        self._band = spectral.band(setup, view.band_nm)
        self._matching = spectral.colour_matching(setup) if view.colour else None
        if view.average != self._frames_per_output:
            self._frames_per_output, self._pending_frames = view.average, 0
        self._wanted = np.zeros(setup.size**2, bool)
        self._wanted[setup.order[: view.first_patterns]] = True
        # Networks made for frames are given the tracker's present values of one frame's coefficients.
        self._borrowed: Reconstructor | None = None
        if view.method not in COMPARED or (view.method == "net" and view.model):
            order = setup.order[: setup.patterns]
            self._borrowed = self._engines.reconstructor(
                order, setup.size, view.method, view.model, calibrated=True
            )
        self._follow()

    def _follow(self) -> None:
        lead = (self._band & ~self._saturated).astype(np.float32)
        if not np.array_equal(lead, self._colours.lead):
            self._verified = self._colours.follow(lead, self._verified)
            self._provisional = [part._replace(sums=self._sums(part.spectra)) for part in self._provisional]
        self._expected = self._spectral = None
        self._changed()

    def _changed(self) -> None:
        self._previewed, self._shown = None, {}

    @property
    def origin(self) -> Origin:
        unit = "counts" if self._setup.noise is None else "photons"
        model_id = (self._borrowed or self._display).model_id
        known = int(np.count_nonzero(self._scene.fresh()))
        method = self._borrowed.method if self._borrowed else self._method
        return Origin(unit, model_id, self._display.device, known, self._averaged, method)

    @property
    def empty(self) -> bool:
        return not self._verified.pairs and not any(len(part.indices) for part in self._provisional)

    @property
    def starts_afresh(self) -> bool:
        return not self._pending_frames

    def begin_frame(self) -> None:
        self._averaged = max(self._pending_frames, 1)

    def end_frame(self) -> bool:
        """The filter averages the readings itself, so `View.average` sets how many frames it is given."""
        if self.empty:
            return False
        self._averaged = self._pending_frames + 1
        self._pending_frames = self._averaged % self._frames_per_output
        return not self._pending_frames

    def add(self, indices: Array, signal: Array, clipped: Array | None) -> None:
        wanted = slice(None) if self._wanted[indices].all() else self._wanted[indices]
        flags = None if clipped is None else (clipped[::2] | clipped[1::2])[wanted]
        spectra = signal.reshape(len(indices), 2, -1)[wanted]
        self._provisional.append(_Part(indices[wanted], spectra, flags, self._sums(spectra)))
        self._changed()

    def _sums(self, spectra: Array) -> Array:
        # Unlike a matrix product, this rounds a row alike whichever rows are summed with it.
        return np.asarray(np.einsum("phc,c->ph", spectra, self._colours.lead))

    def _ticks(self) -> Iterator[tuple[slice, Array, Array]]:
        """The provisional pairs in the tracked band, a tick at a time."""
        indices = np.concatenate([part.indices for part in self._provisional])
        pairs = np.concatenate([part.sums for part in self._provisional], dtype=float)
        for start in range(0, len(indices), TICK_PAIRS):
            tick = slice(start, start + TICK_PAIRS)
            yield tick, indices[tick], pairs[tick]

    def _expect(self) -> Scene:
        self._expected = self._expected or self._verified.expected(0.5)
        return self._expected

    @property
    def _scene(self) -> Scene:
        if self._provisional and not self._previewed:
            self._previewed = self._expect()
            for _, indices, pairs in self._ticks():
                self._previewed = self._previewed.glimpse(indices, pairs, self._colours.dark_variance())
        return self._previewed or self._verified

    def keep(self) -> None:
        if not self._provisional:
            return
        spectra = np.concatenate([part.spectra for part in self._provisional])
        clipped = None
        if any(part.clipped is not None for part in self._provisional):
            clipped = np.concatenate(
                [
                    np.zeros_like(part.spectra[:, 0], bool) if part.clipped is None else part.clipped
                    for part in self._provisional
                ]
            )
        if not np.array_equal(saturated := self.saturated(), self._saturated):
            self._saturated = saturated
            self._follow()
        for tick, indices, pairs in self._ticks():
            scene = self._verified.after(indices, pairs, self._colours.dark_variance())
            self._verified = self._colours.take(
                scene, indices, spectra[tick], None if clipped is None else clipped[tick]
            )
        self._expected = self._spectral = None
        self.undo()

    def undo(self) -> None:
        if self._provisional:
            self._provisional = []
            self._changed()

    def saturated(self) -> Array:
        """A channel stays flagged until the all-on pattern, which is the brightest, leaves it unclipped."""
        flagged = self._saturated
        for part in self._provisional:
            if not part.indices.all():
                flagged = np.zeros_like(flagged)
            if part.clipped is not None:
                flagged = flagged | part.clipped.any(0)
        return flagged

    def _image(self, scene: Scene, method: str) -> Array:
        if self._borrowed and method == self._method:
            return np.asarray(self._as_a_frame(self._borrowed, scene) * scene.unit)
        if method == "net":
            return self._display(scene)
        if method == "tikhonov":
            return np.asarray((scene.image + scene.transient.image + MEAN) * scene.unit)
        return np.asarray((scene.space.pixels(scene.values * scene.fresh()) + MEAN) * scene.unit)

    def _lead_image(self, method: str) -> Array:
        if method not in self._shown:
            self._shown[method] = self._image(self._scene, method)
        return self._shown[method]

    @staticmethod
    def _as_a_frame(solver: Reconstructor, scene: Scene) -> Array:
        size, total = solver.size, MEAN * solver.size**2
        differences = scene.space.coefficients(scene.image + MEAN)[solver.order] * size
        gain = float(np.median(scene.uncertainties()[solver.order])) * size**2 / total
        counts = (total + np.outer(differences, [1, -1])).ravel() / 2
        return solver.with_noise(Noise(gain))(counts) * np.float32(gain)

    def _get_spectral_images(self) -> SpectralImages:
        if not self._spectral:
            image = self._image(self._verified, self._method)
            self._spectral = SpectralImages(self._verified, self._colours, image)
        return self._spectral

    def _find_joint_bands(self, weights: Array) -> tuple[Array, int]:
        """The bands to solve together with `weights`, and its index among them. X, Y and Z share edges."""
        if self._matching is not None:
            bands = self._matching * ~self.saturated()
            if (matches := np.flatnonzero((bands == weights).all(1))).size:
                return bands, int(matches[0])
        return weights[None].astype(np.float32), 0

    def solve(self, weights: Array, method: str) -> Picture:
        image = lead = self._lead_image(method)
        if not np.array_equal(weights, self._colours.lead):
            image = self._get_spectral_images().compute_band(*self._find_joint_bands(weights), lead)
        return Picture(image, max(float(image.max()), 0.0), self._scene.misfit(lead))

    def spectra(self, pixel_weights: Array) -> Array:
        return self._get_spectral_images().compute_spectra(pixel_weights, self._lead_image("tikhonov"))

    def cube(self) -> Array:
        lead = self._lead_image(self._method)
        return self._get_spectral_images().compute_cube(lead, denoise=self._method != "direct")

    def schedule(self) -> tuple[int, ...] | None:
        self._expect()  # now, between blocks, and not when the next pairs are waiting to be shown
        if self._setup.mode != "track" or not self._blocks.size:
            return None
        return tuple(
            planning.choose_blocks(self._verified, self._blocks, _BLOCKS_AHEAD, self._colours.change)
        )
