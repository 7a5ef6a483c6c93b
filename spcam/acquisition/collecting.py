"""Collecting training pairs: facing a white target, the DMD itself supplies each scene."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from spcam.acquisition import light
from spcam.acquisition.description import describe
from spcam.acquisition.hardware import Hardware
from spcam.acquisition.light_monitor import Action, LightMonitor
from spcam.acquisition.players import Take, make_player
from spcam.acquisition.rig import Rig
from spcam.acquisition.schedule import make_plan
from spcam.acquisition.sequences import Block
from spcam.arrays import Array
from spcam.errors import DeviceError, InputError
from spcam.files import opening
from spcam.files.options import ReadOptions
from spcam.files.recorder import Recorder
from spcam.imaging import detector, spectral
from spcam.stream import Pairs, Setup, Verdict

ATTEMPTS = 50  # at one block
_AGAIN = "Then repeat the command: it goes on where it stopped."


class Collector:
    """Opens the devices, and sets them as the rig file says."""

    def __init__(self, hardware: Hardware) -> None:
        hardware.open()
        hardware.check_acquire()
        settings = replace(hardware.rig.settings, mode="frames")
        self._hardware, self._plan = hardware, make_plan(settings, hardware)
        hardware.load([], self._plan.placement)
        exposure_ms = self._plan.settings.exposure_ms
        if settings.auto_exposure:
            exposure_ms = light.auto_exposure_ms(hardware, exposure_ms)
        self._player = make_player(hardware, exposure_ms)
        self._proof = proof = self._player.arm()
        self._origin_s = hardware.clock_s
        self._light_monitor = LightMonitor(
            "frames", len(self._plan.blocks), hardware.detector_info.saturation_counts
        )
        lit = light.LitChannels(hardware.detector_info)
        lit.update(proof.white, proof.black)
        self.setup = describe(
            hardware, self._plan, self._player, hardware.calibration(), lit.mask, self._origin_s
        )
        self._band = spectral.band(self.setup, None).astype(np.float32)

    def check_light(self) -> None:
        filled = light.fill(
            self._proof.white, self._proof.black, self._hardware.detector_info.saturation_counts
        )
        if filled >= 1:
            raise DeviceError(
                "The white target saturates the spectrometer. Shorten the exposure, or dim the lamp."
            )
        if self._player.check.no_light:
            raise DeviceError("No light reaches the spectrometer. Face a lit, uniform white target.")

    def summed_setup(self) -> Setup:
        """Pairs are kept as sums over the lit channels, a thousandth of the size of their spectra."""
        setup = self.setup
        return Setup(
            size=setup.size,
            order=setup.order,
            patterns=setup.patterns,
            channels=1,
            block_pairs=setup.patterns,
            noise=detector.signal_noise(setup, 1, self._band),
            exposure_ms=setup.exposure_ms,
            period_ms=setup.period_ms,
            zoom=setup.zoom,
            simulated=setup.simulated,
            description=setup.description,
        )

    def measure(self, scene: Array, number: int) -> Pairs:
        """One frame of a scene (size, size) in [0, 1]."""
        stencil = np.round(255 * scene).astype(np.uint8).tobytes()
        self._hardware.load(self._plan.blocks, replace(self._plan.placement, stencil=stencil))
        takes = self._measure_frame()
        counts = np.concatenate([take.counts[2:-2] for take in takes])
        return Pairs(
            block=number,
            frame=number,
            indices=self._plan.order,
            counts=detector.signal(counts, self.setup) @ self._band[:, None],
            times_s=np.concatenate([take.times_s[2:-2] for take in takes]) - self._origin_s,
        )

    def _measure_frame(self) -> list[Take]:
        takes: list[Take] = []
        self._light_monitor.reset()
        while len(takes) < len(self._plan.blocks):
            take = self._verified(self._plan.blocks[len(takes)])
            match self._light_monitor.validate_block(take.block, take.counts):
                case Action.ACCEPT:
                    takes.append(take)
                case Action.RESTART_FRAME:
                    takes.clear()
                case Action.MARK_FRAME:
                    raise DeviceError(f"The light keeps changing during a frame. Check the lamp. {_AGAIN}")
        return takes

    def _verified(self, block: Block) -> Take:
        for _ in range(ATTEMPTS):
            *_, take = self._player.play([block])
            assert isinstance(take, Take)
            if not (fault := take.finding.fault):
                return take
        raise DeviceError(f"A block keeps failing its check: {fault}. Check the trigger cable. {_AGAIN}")


def collect(
    rig: Rig,
    scenes: Array,
    output: Path,
    watch: Callable[[Iterable[int], str, int, int], Iterable[int]] = lambda numbers, *_: numbers,
) -> None:
    """Record one frame for each of the scenes (count, size, size), or for those that `output` still lacks."""
    digest = hashlib.sha256(scenes.tobytes() + f"{rig.settings}{rig.field}".encode()).hexdigest()
    note = f"Training pairs for {len(scenes)} images. Images and settings: {digest[:12]}"
    done, time_s = 0, 0.0
    if output.exists():
        begun = opening.read(output, ReadOptions())
        if begun.note != note:
            raise InputError(f"{output} exists, with other images or settings. Choose another name.")
        done, time_s = begun.frames, float(begun.frame_times_s.max(initial=0))
        fixed = replace(rig.settings, exposure_ms=begun.setup.exposure_ms, auto_exposure=False)
        rig = replace(rig, settings=fixed)
    with Hardware(rig) as hardware:
        collector = Collector(hardware)
        collector.check_light()
        recorder = Recorder(output, note, resume=True)  # left open by a failure, so that it can be resumed
        recorder.write(collector.summed_setup())
        recorder.flush()
        for number in watch(range(done, len(scenes)), "Collecting", done, len(scenes)):
            pairs = collector.measure(scenes[number], number)
            recorder.write(replace(pairs, times_s=pairs.times_s + time_s))
            recorder.write(
                Verdict(block=number, frame=number, pairs=len(pairs.indices), verified=True, ends_frame=True)
            )
            recorder.flush()
        recorder.close()
