"""Faults that strike at random, each with its chance per reading."""

import time

import numpy as np

from spcam.arrays import Array
from spcam.simulators.bench import DMD, SPECTROMETER, Bench
from spcam.simulators.plug import unplug

DRIFT_DEPTH = 0.4
DRIFT_PER_READING = DRIFT_DEPTH / 1000
RIPPLE, RIPPLE_HZ = 0.004, 100
# For each fault, the range of its duration in readings and the relative brightness meanwhile.
OUTAGES = {"dropout": ((2, 7), 0.1), "lamp-off": ((10, 800), 0.0)}


class Faults:
    def __init__(self, rates: dict[str, float], bench: Bench, generator: np.random.Generator) -> None:
        self._rates, self._bench, self._generator = rates, bench, generator
        self._lamp, self._lamp_goal = 1.0, 1 - DRIFT_DEPTH
        self._dark_readings = dict.fromkeys(OUTAGES, 0)

    def strikes(self, name: str, readings: int) -> Array:
        rate = self._rates[name]
        return self._generator.random(readings) < rate if rate else np.zeros(readings, bool)

    def break_down(self, readings: int) -> None:
        """Perhaps hang the spectrometer for good, or unplug one of the devices."""
        if self._rates["unplug"] and self.strikes("unplug", readings).any():
            unplug(self._bench, (SPECTROMETER, DMD)[self._bench.unplugged.sum() % 2])
        elif self._rates["hang"] and self.strikes("hang", readings).any():
            while True:
                time.sleep(60)

    def lamp(self, times_s: Array) -> Array:
        """Its brightness at each reading."""
        brightness = np.ones(len(times_s))
        if self._rates["lamp-drift"]:
            for at, turns in enumerate(self.strikes("lamp-drift", len(times_s))):
                if turns:
                    self._lamp_goal = 1 - DRIFT_DEPTH * self._generator.integers(2).item()
                self._lamp += min(max(self._lamp_goal - self._lamp, -DRIFT_PER_READING), DRIFT_PER_READING)
                brightness[at] = self._lamp
            brightness *= 1 + RIPPLE * np.sin(2 * np.pi * RIPPLE_HZ * times_s)
        for name, (duration_range, outage_brightness) in OUTAGES.items():
            if not self._rates[name]:
                continue
            for index, begins in enumerate(self.strikes(name, len(times_s))):
                if begins:
                    self._dark_readings[name] = int(self._generator.integers(*duration_range))
                if self._dark_readings[name]:
                    self._dark_readings[name] -= 1
                    brightness[index] *= outage_brightness
        return brightness

    def slip(self, light: Array, previous: Array, period_s: float) -> tuple[Array, Array, Array]:
        """The readings that pulses with this light really yield: each one's pulse, light, and delay."""
        count = len(light)
        missed = self.strikes("missed-trigger", count)
        extra, stale = self.strikes("extra-trigger", count), self.strikes("stale-spectrum", count)
        inserted = extra | stale
        pulses = np.repeat(np.arange(count), 1 + inserted - missed)
        seen, delays_s = light[pulses], np.zeros(len(pulses))
        before = np.vstack([previous, light[:-1]]) if inserted.any() else light
        for pulse in np.flatnonzero(inserted):
            # A stale spectrum is the one before, over again. A stray edge exposes across two pictures.
            share = 0.0 if stale[pulse] else self._generator.random()
            at = np.searchsorted(pulses, pulse)
            seen[at], delays_s[at] = before[pulse] + share * (light[pulse] - before[pulse]), -period_s / 2
        self._bench.missed[()] += np.count_nonzero(missed)
        self._bench.inserted[()] += np.count_nonzero(inserted)
        return pulses, seen, delays_s
