"""The public interface of frame-by-frame reconstruction."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

import numpy as np
import numpy.typing as npt
import torch

from spcam import orders, walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.noise import Noise
from spcam.reconstruction import METHODS, UNSHIPPED, cubes
from spcam.reconstruction.devices import CPU, parse_device, torch_threads
from spcam.reconstruction.jobs import JobBackends
from spcam.reconstruction.layout import Layout, build_layout
from spcam.reconstruction.linear import Detector
from spcam.reconstruction.methods import build_method, get_architecture, uses_prior
from spcam.reconstruction.model import Model, load_model, shipped_model
from spcam.reconstruction.net import Net
from spcam.reconstruction.readings import as_readings, check_finite, check_noise, check_threads

MAX_WAVELENGTHS = 16384
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 16, 512
# Reconstructors of the same frame share a layout, which at size 128 can hold 250 MB.
_layouts: WeakValueDictionary[object, Callable[[bool], Layout]] = WeakValueDictionary()


@dataclass(eq=False, slots=True)
class Solution:
    """For a batch of frames, `alpha` and `misfit` are arrays of the batch's shape."""

    image: Array
    alpha: float | Array  # the light of the brightest pixel, in the image's unit
    misfit: float | Array  # rms difference from the readings, in standard deviations of the noise


class Reconstructor:
    """Turns the readings of one frame into an image.

    Args:
        patterns: how many pairs of the variance order a frame has, or its Walsh indices as an array.
        size: the image's width: 32, 64 or 128.
        method: "net", "paper", "tikhonov", "direct", "tv", "lsqr", "twist" or "bm3d".
        model: a file made by `spcam train`; by default, the shipped one. "net" then means its network.
        noise: the detector's noise. With it images are in photons. With None the noise is estimated from the
            readings, and images are in the readings' unit.
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" starts on the CPU, and moves to a faster GPU.
        threads: CPU threads. By default one: more gain little, and lose much on a busy machine.
    """

    def __init__(
        self,
        patterns: int | npt.ArrayLike = 512,
        size: int = 64,
        method: str = "net",
        model: str | os.PathLike[str] | Model | None = None,
        noise: Noise | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.size = walsh.check_size(size)
        if method not in METHODS + UNSHIPPED:
            raise InputError(f"There is no method named {method!r}. Choose from: {', '.join(METHODS)}.")
        self._threads = check_threads(threads)
        requested_device = parse_device(device)
        self._set_noise(noise)
        if not isinstance(model, Model):
            model = shipped_model(method) if model is None else load_model(Path(model))
        self.method = method = (
            model.method if method == "net" and model.method in ("paper", *UNSHIPPED) else method
        )
        self.model_id = model.identity
        prior = model.priors[self.size]
        if isinstance(patterns, int | np.integer):
            patterns = orders.first_patterns(int(patterns), model.order(self.size))
        elif np.isscalar(patterns):
            raise InputError(
                f"patterns must be a whole number or an array of Walsh indices, not {patterns!r}."
            )
        self.order = walsh.check_indices(patterns, self.size)
        self.order.flags.writeable = False
        if method == model.method:
            model.check_fit(self.size, self.order)

        self._method = build_method(method, model, self.size)
        self._get_layout = _layouts.setdefault(
            (self.size, self.order.tobytes(), model.identity),
            cache(partial(build_layout, self.order, prior)),
        )
        self._get_backends = cache(
            partial(
                JobBackends,
                self._method,
                get_architecture(method, model),
                model.identity,
                self._get_layout(uses_prior(method)),
                requested_device,
                self._threads,
            )
        )
        self._backends = self._get_backends(noise is None)

    def _set_noise(self, noise: Noise | None) -> None:
        check_noise(noise)
        self._noise = noise
        self._detector_columns = Detector.build_columns(noise)

    def with_noise(self, noise: Noise | None) -> Self:
        """The same reconstructor for another detector. All such copies share their backends."""
        other = copy.copy(self)
        other._set_noise(noise)
        other._backends = self._get_backends(noise is None)
        return other

    def finish_tuning(self) -> None:
        """Wait until each kind of call made so far has its fastest backend, as a benchmark needs.

        Otherwise that happens in the background. The first time on a GPU, it compiles kernels.
        """
        self._backends.finish_upgrades()

    @property
    def noise(self) -> Noise | None:
        return self._noise

    @property
    def device(self) -> str:
        """Where single frames are computed now."""
        return str(self._backends.frame.device)

    @property
    def backend(self) -> str:
        """What computes single frames now."""
        return self._backends.frame.name

    @property
    def unit(self) -> str:
        return "counts" if self._noise is None else "photons"

    def __call__(self, counts: npt.ArrayLike) -> Array:
        """Counts (..., 2M), halves interleaved, to images (..., size, size)."""
        return self.solve(counts).image

    def solve(self, counts: npt.ArrayLike) -> Solution:
        """As calling the reconstructor, but with the estimate of alpha and the misfit."""
        readings = as_readings(counts)
        if readings.shape[-1:] != (2 * len(self.order),):
            raise InputError(
                f"{len(self.order)} patterns need counts of shape (..., {2 * len(self.order)}), "
                f"with the positive and negative halves interleaved, not {readings.shape}."
            )
        check_finite(readings)
        batch = readings.shape[:-1]
        if len(self._detector_columns[0]) > 1:  # one noise per wavelength, which is the last batch axis
            check_noise(self._noise, batch[-1] if batch else 1)
        if not batch:
            image, alpha, misfit = self._backends.frame.run(readings[None], *self._detector_columns)
            return Solution(image[0], alpha.item(), misfit.item())
        images, alpha, misfit = self._solve_batch(readings.reshape(-1, readings.shape[-1]))
        return Solution(
            images.reshape(*batch, self.size, self.size), alpha.reshape(batch), misfit.reshape(batch)
        )

    def _solve_batch(self, frames: Array) -> tuple[Array, Array, Array]:
        inputs = frames, *Detector.build_columns(self._noise, len(frames))
        images = np.empty((len(frames), self.size, self.size), np.float32)
        alpha, misfit = np.empty((2, len(frames), 1), np.float32)
        backend, start = self._backends.batch, 0
        while start < len(frames):
            rows = slice(start, start + (_CPU_BATCH_SIZE if backend.device == CPU else _GPU_BATCH_SIZE))
            images[rows], alpha[rows], misfit[rows] = backend.run(*(values[rows] for values in inputs))
            start = rows.stop
        return images, alpha, misfit

    def _check_spectra(self, spectra: npt.ArrayLike) -> Array:
        readings = as_readings(spectra)
        if readings.ndim != 2 or len(readings) != 2 * len(self.order) or not readings.size:
            raise InputError(
                f"{len(self.order)} patterns need spectra of shape ({2 * len(self.order)}, wavelengths), "
                f"not {readings.shape}."
            )
        if readings.shape[1] > MAX_WAVELENGTHS:
            raise InputError(f"{readings.shape[1]} wavelengths are too many: the limit is {MAX_WAVELENGTHS}.")
        check_noise(self._noise, readings.shape[1])
        check_finite(readings)
        return readings

    def cube(self, spectra: npt.ArrayLike) -> Array:
        """Spectra (2M, L) to a cube (size, size, L)."""
        readings = self._check_spectra(spectra)
        if not isinstance(self._method, Net):
            images = torch.from_numpy(self._solve_batch(readings.T)[0]).flatten(1)
            return images.T.contiguous().view(self.size, self.size, -1).numpy()  # NumPy takes twice as long
        wavelength_count = readings.shape[1]
        backend = self._backends.get_cube_backend(wavelength_count)
        return backend.run(readings, *Detector.build_columns(self._noise, wavelength_count))[0]

    def spectra(self, spectra: npt.ArrayLike, weights: npt.ArrayLike) -> Array:
        """The spectra (R, L) of regions, given as weights (R, size, size), without making the cube.

        They are sums over a linear reconstruction, so no network shapes them.
        """
        readings, regions = self._check_spectra(spectra), as_readings(weights)
        if regions.shape[1:] != (self.size, self.size):
            raise InputError(f"weights must have shape (R, {self.size}, {self.size}), not {regions.shape}.")
        counts, region_weights, *detector = (
            torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
            for values in (readings, regions, *Detector.build_columns(self._noise, readings.shape[1]))
        )
        with torch_threads(self._threads):  # on the CPU, where one pass costs no more than an upload
            layout = self._get_layout(True)
            return cubes.region_spectra(
                self._method, counts, Detector(*detector), region_weights, layout
            ).numpy()
