"""The rig as a source: it carries out commands, turns takes into the stream, and recovers from faults."""

import time
from collections import deque
from collections.abc import Callable
from itertools import count
from pathlib import Path
from queue import Empty, Queue

from msgspec.structs import replace

from spcam.acquisition import light
from spcam.acquisition.calibrating import measure_calibration
from spcam.acquisition.calibration import Calibration, save_calibration
from spcam.acquisition.description import describe
from spcam.acquisition.hardware import Hardware
from spcam.acquisition.light_monitor import Action, LightMonitor
from spcam.acquisition.link import DeviceLost
from spcam.acquisition.messages import Ask
from spcam.acquisition.mirrors import zoom_factors
from spcam.acquisition.players import Part, Player, Take, make_player
from spcam.acquisition.reporter import Reporter
from spcam.acquisition.rig import Rig
from spcam.acquisition.schedule import Plan, Playlist, make_plan
from spcam.acquisition.sequences import MARKERS, Still
from spcam.errors import DeviceError, InputError
from spcam.settings import Settings
from spcam.source import Calibrate, Command, Configure, Quit, Report, Schedule
from spcam.stream import LIGHT_CHANGED

IDLE_S = 0.25
ALIGNMENT_S = 0.05
RETRY_S = 0.5
START_ATTEMPTS = 3
SLOW_RUN_S = 0.4  # a longer run is cut short for a command
REJECTIONS_TO_WARN = 10


class _Quit(Exception):
    pass


class _Interrupted(Exception):
    pass


class RigSource:
    """A `spcam.source.Source`. It starts, supervises and ends the two driver processes."""

    hardware: Hardware
    _plan: Plan
    _player: Player
    _lit: light.LitChannels
    _light_monitor: LightMonitor

    def __init__(self, rig: Rig, settings: Settings) -> None:
        self._rig = rig
        self._settings = settings
        self._waiting: deque[Configure | Calibrate] = deque()
        self._playlist: Playlist | None = None
        self._calibration: Calibration | None = None
        self._device = ""  # whose calibration that is
        self._origin_s: float | None = None  # the detector's clock when the rig first worked
        self._armed = False
        self._interruptible = self._closing = False
        self._exposure_due = settings.auto_exposure
        self._rejections = 0  # in a row
        self._failing_since: float | None = None

    def run(self, emit: Callable[[Report], None], commands: Queue[Command]) -> None:
        self._commands = commands
        self._report = Reporter(emit, self._settings)
        self.hardware = Hardware(self._rig, self._tick)
        try:
            self._open()
            self._supervise()
        except _Quit:
            pass
        finally:
            self._closing = True
            self._report.abandon_block("acquisition ended")
            self.hardware.close()
        self._report.health(state="stopped", progress=None)

    def _open(self) -> None:
        self.hardware.open()
        self.hardware.check_acquire()
        info = self.hardware.detector_info
        self._plan = make_plan(self._settings, self.hardware)
        self._settings = self._plan.settings
        self._player = make_player(self.hardware, self._settings.exposure_ms)
        if info.identity != self._device:
            self._calibration, self._device = self.hardware.calibration(), info.identity
            self._lit = light.LitChannels(info)

    def _supervise(self) -> None:
        for attempt in count(1):
            try:
                self._prepare()
                while True:
                    self._step()
            except DeviceError as error:
                if self._origin_s is None and (
                    attempt == START_ATTEMPTS or not isinstance(error, DeviceLost)
                ):
                    raise  # the rig has never worked, so this is no passing fault
                self._recover(error)

    def _recover(self, error: DeviceError) -> None:
        self._interrupt(str(error))
        self._armed = False
        while True:
            self._report.health(state="recovering", fault=str(error), progress=None)
            if self._failing_since is not None:
                self._check_patience(str(error))
                self._listen(RETRY_S)
            self._failing_since = self._failing_since or time.monotonic()
            try:
                return self._open()
            except DeviceError as again:
                error = again

    def _check_patience(self, fault: str) -> None:
        limit_s = self._rig.timing.reconnect_s
        if self._failing_since is not None and time.monotonic() - self._failing_since > limit_s:
            raise DeviceError(f"{fault} Gave up after trying for {limit_s:g} s.")

    def _step(self) -> None:
        self._listen(0)
        if self._refuse_bad_commands():
            self._carry_out(self._waiting[0])
        elif self._settings.alignment:
            counts = self.hardware.look(Still(self._settings.alignment), self._settings.exposure_ms)
            self._armed = False
            self._report.spectrum(counts[0])
            self._working()
            self._listen(ALIGNMENT_S)
        elif self._settings.running:
            self._measure()
        else:
            self.hardware.ask_dmd(Ask())
            if self.hardware.next_batch(0):  # a stray edge; this also notices a failure
                self._armed = False
            self._working()
            self._listen(IDLE_S)

    def _listen(self, timeout_s: float) -> None:
        """Take in commands, waiting this long for the first."""
        try:
            while True:
                command = self._commands.get(timeout=timeout_s) if timeout_s else self._commands.get_nowait()
                timeout_s = 0
                if isinstance(command, Quit):
                    raise _Quit
                if not isinstance(command, Schedule):
                    self._waiting.append(command)
                elif self._playlist:
                    self._playlist.wish(command.blocks, command.after_block)
        except Empty:
            self._report.heartbeat(self.hardware.spectra, self.hardware.temperature_c)

    def _tick(self) -> None:
        if not self._closing:
            self._listen(0)
            if self._interruptible and self._refuse_bad_commands():
                raise _Interrupted

    def _refuse_bad_commands(self) -> bool:
        """Returns whether a good one waits."""
        while self._waiting and isinstance(command := self._waiting[0], Configure):
            try:
                make_plan(command.settings, self.hardware)
                break
            except InputError as error:
                self._command_done(str(error))
        return bool(self._waiting)

    def _carry_out(self, command: Configure | Calibrate) -> None:
        """The command stays in line until it is done, so a fault on the way only delays it."""
        refusal = ""
        if isinstance(command, Configure):
            self._plan = make_plan(command.settings, self.hardware)
            before, self._settings = self._settings, self._plan.settings
            if before.auto_exposure and self._settings.auto_exposure:
                self._settings = replace(self._settings, exposure_ms=before.exposure_ms)
            self._exposure_due = self._settings.auto_exposure and not before.auto_exposure
            if self._settings.alignment or not self._settings.running:
                self._interrupt("aligning" if self._settings.alignment else "stopped")
            elif command.afresh:
                self._interrupt("a fresh frame was asked for")
        else:
            refusal = self._calibrate()
        self._prepare()
        self._command_done(refusal)

    def _command_done(self, refusal: str) -> None:
        self._waiting.popleft()
        self._report.command_done(refusal)

    def _calibrate(self) -> str:
        self._interrupt("calibrating")
        self._armed = False
        try:
            measured = measure_calibration(
                self.hardware, self._settings.exposure_ms, self._progress_of("calibrating")
            )
            if self._rig.calibration_folder:
                save_calibration(measured, Path(self._rig.calibration_folder))
        except (InputError, OSError) as error:
            return str(error)
        self._calibration = measured
        return ""

    def _progress_of(self, state: str) -> Callable[[float], None]:
        def show(progress: float) -> None:
            self._report.health(state=state, progress=round(progress, 2))
            self._tick()

        return show

    def _prepare(self) -> None:
        """Bring the devices in line with the settings, doing only what is needed."""
        plan = self._plan
        self.hardware.load(
            plan.blocks, plan.placement, self._progress_of("uploading"), plan.blocks_in_a_frame
        )
        exposure_ms = self._settings.exposure_ms
        if self._exposure_due:
            exposure_ms = light.auto_exposure_ms(self.hardware, exposure_ms)
            self._armed = self._exposure_due = False
        self._settings = settings = replace(plan.settings, exposure_ms=exposure_ms)
        if exposure_ms != self._player.exposure_ms:
            self._player, self._armed = make_player(self.hardware, exposure_ms), False
        if not self._armed:
            proof = self._player.arm()
            self._lit.update(proof.white, proof.black)
            self._armed = True
        if self._origin_s is None:
            self._origin_s = self.hardware.clock_s
        setup = describe(self.hardware, plan, self._player, self._calibration, self._lit.mask, self._origin_s)
        if self._report.setup(setup):
            saturation_counts = self.hardware.detector_info.saturation_counts
            self._light_monitor = LightMonitor(settings.mode, plan.blocks_in_a_frame, saturation_counts)
            self._playlist = None
        if not self._playlist:
            self._playlist = Playlist(plan)
            self._light_monitor.reset()
        markers = MARKERS * len(plan.blocks)
        self._report.health(
            state="aligning" if settings.alignment else "running" if settings.running else "stopped",
            settings=settings,
            progress=None,
            no_light=self._player.check.no_light,
            overhead_ms=self._player.period_us / 1000 - self._player.stretch * exposure_ms,
            stretch=self._player.stretch,
            marker_share=markers / (markers + 2 * len(plan.order)),
            zoom_factors=zoom_factors(plan.placement, settings.zoom, settings.size),
            exposure_limits_ms=self.hardware.exposure_limits_ms,
        )

    def _measure(self) -> None:
        assert self._playlist
        blocks = self._playlist.upcoming(self._player.run_length)
        self._interruptible = sum(map(len, blocks)) * self._player.period_s > SLOW_RUN_S
        frame_ended, action = False, Action.ACCEPT
        try:
            for take in self._player.play(blocks):
                if isinstance(take, Part):
                    self._report.pairs(take)
                    if self._interruptible:  # parts may come so often that no wait is long enough to tick
                        self._tick()
                    continue
                if not (take.finding.fault or action.rejects_block):  # a rejection voids the rest of the run
                    action = self._light_monitor.validate_block(take.block, take.counts)
                frame_ended |= self._close_block(take, action)
        except _Interrupted:
            self._report.abandon_block("the settings were changed")
            self._armed = False
            return
        finally:
            self._interruptible = False
        assert isinstance(take, Take)
        if action is Action.RESTART_FRAME:
            self._report.gap(LIGHT_CHANGED)
            self._playlist = Playlist(self._plan)
        if take.finding.fault:
            self._after_rejection(take)
        elif not action.rejects_block:
            self._after_success(take, frame_ended)

    def _close_block(self, take: Take, action: Action) -> bool:
        """Publish the block's verdict. Returns whether it ends a frame."""
        assert self._playlist
        if take.finding.fault or action.rejects_block:
            self._report.verdict(take.finding.fault or LIGHT_CHANGED)
            return False
        if ends_frame := self._playlist.advance(self._report.block):
            self._light_monitor.end_frame()
        self._report.verdict("", ends_frame, warning=LIGHT_CHANGED if action is Action.MARK_FRAME else "")
        return ends_frame

    def _after_rejection(self, take: Take) -> None:
        if take.finding.slipped:
            self._report.sync_lost()
        self._rejections += 1
        self._failing_since = self._failing_since or time.monotonic()
        if self._rejections >= REJECTIONS_TO_WARN:
            fault = (
                f"Block after block fails its check: {take.finding.fault}. Check the trigger cable and the "
                "lamp, or raise `period_margin` in the rig file."
            )
            self._report.health(fault=fault)
            self._check_patience(fault)

    def _after_success(self, take: Take, frame_ended: bool) -> None:
        no_light = self._player.check.no_light
        self._working()
        self._report.health(no_light=no_light)
        self._report.spectrum(take.counts[-2])
        if self._settings.auto_exposure and not no_light:
            filled = light.fill(take.white, take.black, self.hardware.detector_info.saturation_counts)
            exposure_ms = self._settings.exposure_ms
            self._exposure_due = light.better_exposure_ms(self.hardware, exposure_ms, filled) != exposure_ms
        if self._exposure_due or (frame_ended and self._lit.update(take.white, take.black)):
            self._prepare()

    def _working(self) -> None:
        self._rejections, self._failing_since = 0, None
        self._report.health(fault="")

    def _interrupt(self, reason: str) -> None:
        """Mark a gap. The frame starts afresh, since its pairs would no longer be of one moment."""
        self._report.gap(reason)
        self._playlist = None
