"""The simulated detector itself, whichever protocol it is read through: triggers, timing and noise."""

import math
import time
from collections import deque
from typing import NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.simulators.bench import DMD, RING, SPECTROMETER, Bench
from spcam.simulators.faults import Faults
from spcam.simulators.models import model_of
from spcam.simulators.options import SimulatorOptions
from spcam.simulators.plug import Plug

POLL_S = 0.0005
IDLE_POLL_S = 0.005
CHUNK_VALUES = 2**16  # computed at a time: few enough to stay in the cache
IN_FLIGHT = 2  # free-running spectra that were begun before they were asked for
AFTERGLOW = 0.3  # what is left of earlier light from one reading to the next, once triggering begins
EARLY_PULSES = 10  # of a held picture, which reach a buffer before the computer's next call
NORMAL_DRAWS = 2**20
FEW_PHOTONS = 20  # above this, Poisson noise is drawn as a normal of the same variance


class Spectrum(NamedTuple):
    counts: Array  # unsigned integers
    time_s: float
    due_s: float  # by the wall clock


class Unplugged(Exception):
    pass


class Sensor:
    def __init__(self, bench: Bench, options: SimulatorOptions) -> None:
        self.bench, self.model = bench, model_of(options)
        self.plug = Plug(bench, SPECTROMETER, "no-spectrometer" in options.defects)
        self.taken = 0
        self._paced, self._wired = options.paced, "no-cable" not in options.defects
        seed = None if options.seed is None else [options.seed, int(bench.opened[SPECTROMETER])]
        self._generator = np.random.default_rng(seed)
        self._faults = Faults(options.fault_rates(), bench, self._generator.spawn(1)[0])
        self._normal = self._generator.standard_normal(NORMAL_DRAWS, np.float32)
        self._truth = self.model.calibration()
        self._triggered = False
        self._ready: deque[Spectrum] = deque()
        self._backlog: list[Spectrum] = []
        self._cursor = 0  # the next pulse to look at
        self._cancelled = int(bench.cancelled)
        self._last_pulse_s = self._last_due_s = -math.inf
        self._last_light = bench.light.copy()
        self._afterglow = 0.0
        self.set_exposure(self.model.exposure_ms)

    def set_exposure(self, exposure_ms: float) -> None:
        step_us = self.model.exposure_step_us
        exposure_ms = round(1000 * exposure_ms) // step_us * step_us / 1000
        self._exposure_ms, self._cycle_s = exposure_ms, self.model.cycle_s(exposure_ms)
        noise = self._truth.noise(exposure_ms)
        self._gain, self._dark_mean, self._dark_variance = (
            values.astype(np.float32) for values in (noise.gain, noise.dark_mean, noise.dark_std**2)
        )

    def set_triggered(self, triggered: bool) -> None:
        if self._triggered and not triggered:
            self._ready.clear()
            self.take()  # it leaves the mode only when one more pulse has come
        elif triggered and not self._triggered:
            self._cursor, self._afterglow = int(self.bench.pulses), AFTERGLOW
        self._triggered = triggered

    def clear(self) -> None:
        self._backlog.clear()
        if self._triggered:
            self._ready.clear()
            self._cursor, self._cancelled = int(self.bench.pulses), int(self.bench.cancelled)
            for _ in range(EARLY_PULSES if self._wired and self.bench.hold_period_s else 0):
                self._expose_on_held_pulse()

    def available(self, most: int = 1) -> int:
        """How many spectra can be taken at once, up to about `most`."""
        if self.plug.broken:
            raise Unplugged
        if self._cancelled != (cancelled := int(self.bench.cancelled)):
            self._cancelled, self._cursor = cancelled, max(self._cursor, cancelled)
            if self._triggered:
                self._ready.clear()  # they were computed ahead, for pulses that now never come
                self._last_pulse_s = -math.inf
        if not self._triggered:
            while len(self._ready) <= IN_FLIGHT:
                self._expose_held(self._cycle_s)
        elif self._wired:
            if len(self._ready) < most and self._cursor < self.bench.pulses:
                self._expose_pulses()
            elif not self._ready:
                self._expose_on_held_pulse()
        now, due = time.perf_counter(), 0
        while due < min(most, len(self._ready)) and self._ready[due].due_s <= now:
            due += 1
        return due

    def take(self) -> Spectrum:
        """Wait for the next spectrum, however long that takes."""
        if self._backlog:
            return self._backlog.pop()
        polls = 0
        while not self.available():
            if self._ready:
                time.sleep(min(max(self._ready[0].due_s - time.perf_counter(), 0), 0.05))
            else:
                polls += 1
                time.sleep(POLL_S if polls < 100 else IDLE_POLL_S)
        spectrum = self.pop()
        self._backlog = [] if self._triggered else [spectrum] * self.model.backlog
        return spectrum

    def pop(self) -> Spectrum:
        spectrum = self._ready.popleft()
        self.bench.clock_s[()] = max(spectrum.time_s, float(self.bench.clock_s))
        self.taken += 1
        return spectrum

    def _expose_on_held_pulse(self) -> None:
        if pulse_s := float(self.bench.hold_period_s):
            self._expose_held(math.ceil(self._cycle_s / pulse_s) * pulse_s)

    def _expose_held(self, interval_s: float) -> None:
        if not self._triggered:
            self._faults.break_down(1)
        time_s = max(float(self.bench.clock_s), self._ready[-1].time_s if self._ready else 0) + interval_s
        now = time.perf_counter()
        on_time = now < self._last_due_s + interval_s
        self._last_due_s = (self._last_due_s if on_time else now) + self._paced * interval_s
        self._expose(self.bench.light[None].copy(), np.array([time_s]), [self._last_due_s])

    def _expose_pulses(self) -> None:
        bench = self.bench
        end = min(int(bench.pulses), self._cursor + max(1, min(CHUNK_VALUES // self.model.channels, 256)))
        places = np.arange(self._cursor, end) % RING
        self._cursor = end
        self._faults.break_down(len(places))
        if time.perf_counter() < bench.back_at_s[DMD]:
            self._cursor = int(bench.pulses)
            return
        # An edge that comes while it is still busy with the one before is lost.
        times_s = bench.pulse_s[places]
        if np.any(np.diff(times_s, prepend=self._last_pulse_s) < self._cycle_s):
            heard = []
            for place, time_s in zip(places, times_s, strict=True):
                if time_s - self._last_pulse_s >= self._cycle_s:
                    heard.append(place)
                    self._last_pulse_s = time_s
            places = np.array(heard, int)
        if not len(places):
            return
        light, self._last_pulse_s = bench.pulse_light[places], bench.pulse_s[places[-1]]
        pulses, seen, delays_s = self._faults.slip(light, self._last_light, self._cycle_s)
        self._last_light = light[-1]
        places = places[pulses]
        self._expose(seen, bench.pulse_s[places] + delays_s, bench.pulse_due_s[places].tolist())

    def _expose(self, light: Array, times_s: Array, dues_s: list[float]) -> None:
        if not dues_s:
            return
        count, components, channels = len(light), int(self.bench.components), self.model.channels
        if self._afterglow > 1e-5:
            fading = self._afterglow * AFTERGLOW ** np.arange(count + 1)
            light, self._afterglow = light + fading[:-1, None] * self.bench.all_on_light, fading[-1]
        doses = light[:, :components] * (self._exposure_ms * self._faults.lamp(times_s))[:, None]
        photons = doses.astype(np.float32) @ self.bench.spectra[:components, :channels]
        np.maximum(photons, 0, out=photons)
        glare = slice(channels * 2 // 5, channels * 2 // 5 + max(1, channels // 100))
        photons[self._faults.strikes("saturation", count), glare] += self.model.full_scale
        self._ready.extend(map(Spectrum, self._counts(photons), times_s.tolist(), dues_s, strict=True))

    def _counts(self, photons: Array) -> Array:
        """gain * Poisson(photons) + Normal(dark mean, dark deviation), then the converter's flaws."""
        few = (photons < FEW_PHOTONS) & (photons > 0)
        drawn = self._generator.poisson(photons[few])
        signal = photons * self._gain
        variance = signal * self._gain
        if len(drawn):
            photons[few], variance[few] = drawn, 0
            signal = photons * self._gain
        variance += self._dark_variance
        start = self._generator.integers(NORMAL_DRAWS - photons.size)
        signal += np.sqrt(variance, out=variance) * self._normal[start : start + photons.size].reshape(
            few.shape
        )
        if self.model.nonlinearity:  # the inverse of the stored correction, to within 0.02%
            np.minimum(signal, 2 * self.model.full_scale, out=signal)
            _, linear, square = self.model.nonlinearity
            rough = signal * (1 + signal * (linear + square * signal))
            signal *= 1 + rough * (linear + square * rough)
        signal += self._dark_mean + 0.5
        np.clip(signal, 0, self.model.full_scale, out=signal)
        return np.asarray(signal.astype(np.min_scalar_type(self.model.full_scale)))
