"""Are all blocks of a frame measured in the same light? Pure logic on the readings, with no devices.

Each sync pattern pair gives the total light as its contrast, all-on minus all-off. Unlike a pair's sum, that
does not depend on the optics' efficiency for the pattern. The sums show only an outage that begins and ends
within one block.
"""

from enum import Enum, auto

import numpy as np

from spcam.arrays import Array
from spcam.imaging.pair_sums import SIGNIFICANT_STEPS, compute_median, compute_running_median
from spcam.settings import Mode

# Thresholds as shares of the brighter level.
STEP_SHARE = 0.15  # between consecutive sync patterns, or among the sums of one block
FRAME_RANGE_SHARE = 0.5  # over a whole frame; a drifting lamp or a moving scene stays below it
MIN_EFFICIENCY = 0.1  # of the patterns, relative to all-on
# Blocks are measured again only until a frame has taken this many times its length, or this many blocks.
RETRY_LIMIT_FRAMES, MIN_RETRY_LIMIT_BLOCKS = 3, 24
SCATTER_SAMPLES = 128


class Action(Enum):
    ACCEPT = auto()
    MARK_FRAME = auto()
    REPEAT_BLOCK = auto()
    RESTART_FRAME = auto()

    @property
    def rejects_block(self) -> bool:
        return self in (Action.REPEAT_BLOCK, Action.RESTART_FRAME)


class LightMonitor:
    """Serves one setup. A step of the light restarts the frame; if steps keep coming, frames are marked."""

    def __init__(self, mode: Mode, blocks_per_frame: int, saturation_counts: float) -> None:
        self._saturation_counts = saturation_counts
        self._is_tracking = mode == "track"  # the tracker follows a step itself, and has no frame to restart
        self._retry_limit_blocks = max(RETRY_LIMIT_FRAMES * blocks_per_frame, MIN_RETRY_LIMIT_BLOCKS)
        self._sum_steps = np.empty(0)
        self._uneven_profiles: dict[object, Array] = {}
        self.reset()

    def reset(self) -> None:
        """Begin a frame that is unrelated to the previous blocks."""
        self._previous_contrasts: list[float] = []  # the last one, if any
        self._frame_contrasts: list[float] = []
        self._block_count = 0
        self._is_repeat = self._is_marked = self._was_marked = False

    def end_frame(self) -> None:
        self._frame_contrasts, self._block_count = [], 0
        self._was_marked, self._is_marked = self._is_marked, False

    def validate_block(self, block: object, counts: Array) -> Action:
        """`counts` include the sync patterns, and have passed the synchronisation check."""
        levels = np.einsum("rc->r", counts).astype(float)
        sums = levels[::2] + levels[1::2]
        self._sum_steps = np.concatenate([self._sum_steps, np.abs(np.diff(sums))])[-SCATTER_SAMPLES:]
        noise_floor = SIGNIFICANT_STEPS * max(compute_median(self._sum_steps), 1.0)
        contrasts = [float(levels[1] - levels[0]), float(levels[-2] - levels[-1])]
        recent_contrasts = self._previous_contrasts + contrasts
        has_step = not self._is_tracking and _exceeds_share(recent_contrasts, STEP_SHARE, noise_floor)
        # In a channel that all-on clips, a pair's sum exceeds the sync patterns' by up to their contrast.
        clipped_contrast = (counts[1] - counts[0])[counts[1] >= self._saturation_counts].sum()
        sums -= np.clip(sums - max(sums[0], sums[-1]), 0, max(clipped_contrast, 0))
        has_outage = self._has_outage(block, sums, contrasts, noise_floor)

        self._block_count += 1
        may_retry = self._block_count <= self._retry_limit_blocks and not (
            self._is_marked or self._was_marked
        )
        is_repeat, self._is_repeat = self._is_repeat, False
        if may_retry and has_outage and not is_repeat:
            self._is_repeat = True
            return Action.REPEAT_BLOCK
        self._previous_contrasts = contrasts[1:]
        if may_retry and has_step:
            self._frame_contrasts = []
            return Action.RESTART_FRAME
        self._frame_contrasts = _get_extremes(self._frame_contrasts + contrasts)
        # A gradual change restarts nothing: a bleaching sample would lose its brightest frames.
        if has_step or has_outage or _exceeds_share(self._frame_contrasts, FRAME_RANGE_SHARE, noise_floor):
            self._is_marked = True
            return Action.MARK_FRAME
        return Action.ACCEPT

    def _has_outage(self, block: object, sums: Array, contrasts: list[float], noise_floor: float) -> bool:
        """Whether the sums vary more than the sync patterns at the block's two ends account for."""
        smoothed = compute_running_median(sums)[1:-1]
        low, high = float(smoothed.min()), float(smoothed.max())
        dimmer, brighter = _get_extremes(contrasts)
        light = max(brighter, high - low, 1.0)
        excess_range = high - low - abs(sums[0] - sums[-1])
        deficit = min(sums[0], sums[-1]) - high  # large if every pair between the sync patterns is dark
        if excess_range <= max(STEP_SHARE * light, noise_floor) and deficit <= max(
            (1 - MIN_EFFICIENCY) * dimmer, noise_floor
        ):
            return False
        # Optics that lose light on some patterns give the same profile at every playing.
        profile, previous = (smoothed - sums[0]) / light, self._uneven_profiles.get(block)
        self._uneven_profiles[block] = profile
        return previous is None or bool(
            np.abs(profile - previous).max() > max(STEP_SHARE / 2, noise_floor / light)
        )


def _get_extremes(values: list[float]) -> list[float]:
    return [min(values), max(values)]


def _exceeds_share(levels: list[float], share: float, noise_floor: float) -> bool:
    low, high = _get_extremes(levels)
    return high - low > max(share * high, noise_floor)
