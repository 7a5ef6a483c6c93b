"""A recording in the place of a rig."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import Empty, Queue

import numpy as np
from msgspec.structs import asdict, replace

from spcam.acquisition.sync import SLIPS
from spcam.errors import InputError
from spcam.pipeline import messages as m
from spcam.pipeline.service.queues import ends_frame
from spcam.pipeline.status import Playback
from spcam.source import Quit, RawSpectrum
from spcam.stream import Event, Pairs, Verdict

_SLICE_S = 0.015  # longer runs of pairs are cut up, so that the picture moves as it did live
_REPORT_S = 0.05
_LONGEST_WAIT_S = 0.05  # between looks at the commands

type Emit = Callable[[Event | Playback | RawSpectrum], None]


def check_speed(speed: float) -> float:
    if not speed > 0:
        raise InputError(f"The speed must be above 0, not {speed:g}. 1 is the pace of acquisition.")
    return speed


class ReplaySource:
    """Plays a file block by block, starting paused. It waits for `room`, so nothing is ever dropped."""

    def __init__(self, file: m.Open, room: threading.Event) -> None:
        from spcam.files.opening import read
        from spcam.files.options import ReadOptions

        check_speed(file.speed)
        self._recording = read(Path(file.path), ReadOptions(**asdict(file.reading)))
        self._room = room
        times_s = self._recording.frame_times_s
        self._at = Playback(
            path=file.path,
            note=self._recording.note,
            messages=tuple(self._recording.messages),
            frames=self._recording.frames,
            duration_s=float(times_s[-1]) if len(times_s) else 0.0,
            speed=file.speed,
        )
        self._events = self._recording.events()
        self._frames_left = math.inf
        self._anchor: tuple[float, float] | None = None  # a time in the file, and when it was played
        self._reported_s = self._spectrum_s = 0.0

    def run(self, emit: Emit, commands: Queue[m.ReplayCommand | Quit]) -> None:
        self._emit, self._commands = emit, commands
        self._report()
        emit(next(self._events))
        while True:
            try:
                command = commands.get(block=not self._at.playing)
            except Empty:
                if self._room.wait(_LONGEST_WAIT_S):
                    self._room.clear()
                    self._play_block(paced=True)
                    if not self._at.playing or time.perf_counter() - self._reported_s > _REPORT_S:
                        self._report()
                continue
            if isinstance(command, Quit):
                return
            self._obey(command)
            self._at, self._anchor = replace(self._at, commands_done=self._at.commands_done + 1), None
            self._report()

    def _report(self) -> None:
        self._reported_s = time.perf_counter()
        self._emit(self._at)

    def _obey(self, command: m.ReplayCommand) -> None:
        if isinstance(command, m.Play):
            if self._at.ended:
                self._move_to(0)
            self._at, self._frames_left = replace(self._at, playing=True), command.frames or math.inf
        elif isinstance(command, m.Pause):
            self._at = replace(self._at, playing=False)
        elif isinstance(command, m.SetSpeed):
            self._at = replace(self._at, speed=command.speed)
        else:
            wanted = command.frame + (self._at.frame if command.relative else 0)
            frame = max(min(wanted, self._at.frames - 1), 0)
            if frame != self._at.frame + 1 or self._at.ended:  # a step on keeps what the tracker has learnt
                self._move_to(frame)
            while self._at.frame < frame and not self._at.ended:
                self._play_block(paced=False)

    def _move_to(self, frame: int) -> None:
        self._events = self._recording.events(start_frame=frame)
        self._at = replace(self._at, frame=frame - 1, ended=False)

    def _play_block(self, paced: bool) -> None:
        for event in self._events:
            if isinstance(event, Pairs):
                for pairs in self._slices(event) if paced else [event]:
                    self._play_pairs(pairs, paced)
                continue
            self._emit(event)
            if isinstance(event, Verdict):
                self._close_block(event, paced)
                return
            self._anchor = None  # the time that a change or a gap took is skipped
        self._at = replace(self._at, playing=False, ended=True)

    def _slices(self, pairs: Pairs) -> Iterator[Pairs]:
        count = len(pairs.indices)
        duration_s = (pairs.times_s[-1] - pairs.times_s[0]) / self._at.speed
        step = math.ceil(count / max(duration_s / _SLICE_S, 1))
        for start in range(0, count, step):
            rows = slice(2 * start, 2 * (start + step))
            indices = pairs.indices[start : start + step]
            yield replace(pairs, indices=indices, counts=pairs.counts[rows], times_s=pairs.times_s[rows])

    def _play_pairs(self, pairs: Pairs, paced: bool) -> None:
        time_s = float(pairs.times_s[-1])
        if paced:
            self._anchor = self._anchor or (float(pairs.times_s[0]), time.perf_counter())
            due_s = self._anchor[1] + (time_s - self._anchor[0]) / self._at.speed
            while self._commands.empty() and (wait_s := due_s - time.perf_counter()) > 0:
                time.sleep(min(wait_s, _LONGEST_WAIT_S))  # a command hurries the block to its end
        self._emit(replace(pairs, read_at_s=time.perf_counter() if paced else 0.0))
        self._at = replace(self._at, time_s=time_s)
        if not pairs.indices.all() and (not paced or time.perf_counter() - self._spectrum_s > _REPORT_S):
            self._spectrum_s = time.perf_counter()
            self._emit(RawSpectrum(counts=pairs.counts[2 * np.argmin(pairs.indices)]))

    def _close_block(self, verdict: Verdict, paced: bool) -> None:
        if paced and verdict.reason in SLIPS:
            self._at = replace(self._at, sync_losses=self._at.sync_losses + 1)
        if ends_frame(verdict):
            self._frames_left -= paced
            self._at = replace(
                self._at, frame=self._at.frame + 1, playing=self._at.playing and self._frames_left > 0
            )
