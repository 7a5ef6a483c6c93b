"""From the stream of pairs to frames."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from spcam.errors import InputError
from spcam.imaging import detector
from spcam.imaging.engines import Engines
from spcam.imaging.estimator import Estimator
from spcam.imaging.frame import Frame
from spcam.imaging.frames_mode import FrameEstimator
from spcam.imaging.painter import Painter
from spcam.imaging.pair_statistics import PairStatistics
from spcam.imaging.track_mode import TrackEstimator
from spcam.imaging.view import View
from spcam.imaging.white import White
from spcam.settings import Mode
from spcam.stream import LIGHT_CHANGED, Event, Gap, Pairs, Setup, Verdict

_ESTIMATORS: dict[Mode, Callable[[Setup, View, Engines], Estimator]] = {
    "frames": FrameEstimator,
    "track": TrackEstimator,
}


@dataclass
class _Run:
    """All that follows from one Setup."""

    setup: Setup
    view: View  # with its regions in this setup's pixels
    estimator: Estimator
    painter: Painter
    statistics: PairStatistics
    frame: int | None = None
    frame_pairs: int = 0  # verified so far
    block: int | None = None
    block_pairs: int = 0  # provisional
    start_s: float = 0.0
    time_s: float = 0.0
    finished: bool = False
    interrupted: bool = False  # by a gap, since the last pairs

    def add(self, pairs: Pairs) -> None:
        limit = self.setup.saturation_counts
        clipped = pairs.counts >= limit if limit is not None and pairs.counts.max() >= limit else None
        signal = detector.signal(pairs.counts, self.setup)
        self.estimator.add(pairs.indices, signal, clipped)
        self.statistics.add_pairs(pairs.indices, signal)


def _mode(setup: Setup, view: View) -> Mode:
    return _suited(view, setup).mode or setup.mode


def _suited(view: View, setup: Setup) -> View:
    """Under a freehand mask, neighbours in the solution are not neighbours in the scene: no prior applies."""
    return view if setup.mask is None else replace(view, method="direct", mode="frames", compare=False)


class Imager:
    """Feed it events in order. It reconstructs only finished frames, and what `preview` or `cube` ask for.

    With `cubes` set, every finished frame carries its cube.
    """

    def __init__(
        self, view: View | None = None, *, cubes: bool = False, engines: Engines | None = None
    ) -> None:
        self.cubes = cubes
        self._view = view or View()
        self._engines = engines or Engines()
        self._white: White | None = None
        self._run: _Run | None = None

    @property
    def view(self) -> View:
        return self._view

    @property
    def device(self) -> str:
        """Where it computes; empty before the first Setup."""
        return self._run.estimator.origin.device if self._run else ""

    def prepare(self, setup: Setup, view: View) -> object:
        """Check a view against a setup, and do the slow part of changing to them. Any thread may call it.

        Hold on to the result until the change is made: it keeps what was built alive.
        """
        return self._start(setup, view)

    def use(self, view: View, white: White | None = None) -> None:
        """Change the view and the white reference. The readings stay, unless the mode changes."""
        if run := self._run:
            mapped_view = view.map_regions(run.setup)
            painter = Painter(run.setup, _suited(mapped_view, run.setup), white)
            if _mode(run.setup, view) == _mode(run.setup, self._view):
                run.estimator.use(_suited(view, run.setup))
            else:
                run = self._run = self._start(run.setup, view)
            run.view, run.painter = mapped_view, painter
        self._view, self._white = view, white

    def feed(self, event: Event) -> Frame | None:
        """Take the next event. Returns the frame that it finishes, if it does."""
        return self._frame(self._run, self.cubes) if self.ingest(event) and self._run else None

    def ingest(self, event: Event) -> bool:
        """Take the next event, and reconstruct nothing. Returns whether it finishes a frame.

        A frame is finished only if every pattern in use was verified in it.
        """
        if isinstance(event, Setup):
            try:
                self._run = self._start(event, self._view)
            except Exception:
                self._run = None  # what follows must not be read under the old setup
                raise
        elif run := self._run:
            if isinstance(event, Pairs):
                self._add(run, event)
            elif isinstance(event, Gap):
                self._undo(run)
                run.interrupted = True
                run.statistics.has_light_change |= event.reason == LIGHT_CHANGED
            else:
                return self._settle(run, event)
        return False

    def preview(self) -> Frame | None:
        """The scene as now known, provisional pairs included; None before there is any."""
        return self._frame(self._run, False) if self._run and not self._run.estimator.empty else None

    @property
    def provisional(self) -> bool:
        """Whether it holds pairs that still await their verdict."""
        return bool(self._run and self._run.block_pairs)

    def cube(self) -> Frame:
        """The scene as now known, with its `cube`. Straight after a frame is finished, that frame."""
        if not self._run or self._run.estimator.empty:
            raise InputError("Nothing has been measured yet, so there is no cube.")
        return self._frame(self._run, True)

    def schedule(self) -> tuple[int, ...] | None:
        """The resident blocks that the estimator wants next, if it has a wish."""
        return self._run.estimator.schedule() if self._run else None

    def _start(self, setup: Setup, view: View) -> _Run:
        mapped_view = view.map_regions(setup)
        view = _suited(mapped_view, setup)
        painter = Painter(setup, view, self._white)
        estimator = _ESTIMATORS[_mode(setup, view)](setup, view, self._engines)
        return _Run(setup, mapped_view, estimator, painter, PairStatistics())

    def _add(self, run: _Run, pairs: Pairs) -> None:
        if not len(pairs.indices):
            return
        if run.interrupted and pairs.frame != run.frame and _mode(run.setup, self._view) == "track":
            # A tracker counts age in pairs, so it would take readings from before any pause for fresh ones.
            run = self._run = self._start(run.setup, self._view)
        run.interrupted = False
        if pairs.block != run.block:
            self._undo(run)
        if pairs.frame != run.frame:
            run.frame, run.frame_pairs = pairs.frame, 0
            run.estimator.begin_frame()
            run.statistics.begin_frame(continues_average=not run.estimator.starts_afresh)
            if run.estimator.starts_afresh:
                run.start_s = float(pairs.times_s[0])
        run.add(pairs)
        run.block, run.time_s, run.finished = pairs.block, float(pairs.times_s[-1]), False
        run.block_pairs += len(pairs.indices)

    def _undo(self, run: _Run) -> None:
        run.estimator.undo()
        run.statistics.rollback_block()
        run.block, run.block_pairs = None, 0

    def _settle(self, run: _Run, verdict: Verdict) -> bool:
        """Keep or undo the open block. Returns whether that finishes a frame."""
        if not verdict.verified or (verdict.block, verdict.pairs) != (run.block, run.block_pairs):
            self._undo(run)
            return False
        run.estimator.keep()
        run.statistics.commit_block(is_marked=verdict.reason == LIGHT_CHANGED)
        run.frame_pairs += run.block_pairs
        run.block, run.block_pairs = None, 0
        run.finished = verdict.ends_frame and run.estimator.end_frame()
        if verdict.ends_frame:
            run.statistics.end_frame()
        return run.finished

    def _frame(self, run: _Run, with_cube: bool) -> Frame:
        return Frame(
            finished=run.finished,
            number=run.frame or 0,
            progress=min((run.frame_pairs + run.block_pairs) / run.setup.patterns, 1.0),
            start_s=run.start_s,
            time_s=run.time_s,
            setup=run.setup,
            view=run.view,
            **run.painter.fields(run.estimator, run.statistics, finished=run.finished, with_cube=with_cube),
        )
