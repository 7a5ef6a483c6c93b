"""From settings to blocks, and the order in which those are played."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import msgspec

from spcam import orders, walsh
from spcam.acquisition.hardware import Hardware
from spcam.acquisition.mirrors import Placement, place
from spcam.acquisition.sequences import BLOCK_PAIRS, Block
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.settings import Settings

SPARE_PICTURES = 32  # for alignment, calibration and the proof of the wiring
REMEMBERED_BLOCKS = 256  # more than a worker that keeps up is ever behind
COARSE_BLOCKS = (0, 1, 0, 2, 0, 3)


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with the zoom and the exposure snapped
    placement: Placement
    order: Array
    blocks: list[Block]

    @property
    def blocks_in_a_frame(self) -> int:
        return math.ceil(self.settings.patterns / BLOCK_PAIRS)


def make_plan(settings: Settings, hardware: Hardware) -> Plan:
    """Raises an InputError if these devices cannot carry out these settings."""
    dmd, detector = hardware.dmd_info, hardware.detector_info
    try:
        settings = msgspec.convert(msgspec.to_builtins(settings), Settings)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"Those settings cannot be used: {error}.") from None
    size = walsh.check_size(settings.size)
    if isinstance(settings.order, str):
        order = orders.named_order(settings.order, size)
    else:
        order = walsh.check_indices(settings.order, size)
    frame_order = orders.first_patterns(settings.patterns, order)
    if settings.mode == "frames":
        order = frame_order
    shortest, longest = hardware.exposure_limits_ms
    if not shortest <= settings.exposure_ms <= longest:
        raise InputError(
            f"With the {detector.model}, exposure_ms must be from {shortest:g} to {longest:.0f}, "
            f"not {settings.exposure_ms:g}."
        )
    indices = order.tolist()
    blocks = [Block(size, tuple(indices[at : at + BLOCK_PAIRS])) for at in range(0, len(order), BLOCK_PAIRS)]
    if (pictures := sum(map(len, blocks)) + SPARE_PICTURES) > dmd.capacity:
        raise InputError(
            f"That needs {pictures} pictures in the DMD, which holds {dmd.capacity}. "
            "Choose a smaller size, or frames mode with fewer patterns."
        )
    placement, zoom = place(hardware.rig.field, settings.zoom, size, dmd)
    exposure_ms = hardware.nearest_exposure_ms(settings.exposure_ms)
    return Plan(
        msgspec.structs.replace(settings, zoom=zoom, exposure_ms=exposure_ms), placement, order, blocks
    )


class Playlist:
    """Says which blocks come next. A block stays at the front until it has been verified."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._tracking = plan.settings.mode == "track"
        count = len(plan.blocks)
        self._default = _coarse_first(count) if self._tracking else cycle(range(count))
        self._wishes: deque[Block] = deque()
        self._taken: deque[Block] = deque()
        self._verified: deque[tuple[int, Block]] = deque(maxlen=REMEMBERED_BLOCKS)  # with their numbers
        self._pairs = 0

    def wish(self, blocks: Iterable[int], after_block: int | None = None) -> None:
        """Replace the schedule, unless `after_block` is not a block that this playlist verified.

        Such a schedule is stale. It comes from the tracker that a Setup or Gap has discarded, and omits the
        coarse blocks that the new tracker has not measured.
        """
        if self._tracking and (after_block is None or after_block in dict(self._verified)):
            existing = self._plan.blocks
            self._wishes = deque(existing[block] for block in blocks if 0 <= block < len(existing))
            since = [
                block for number, block in self._verified if after_block is not None and number > after_block
            ]
            for block in [*since, *self._taken]:  # the tracker did not know of these
                if block in self._wishes:
                    self._wishes.remove(block)

    def upcoming(self, count: int) -> list[Block]:
        while len(self._taken) < count:
            block = self._wishes.popleft() if self._wishes else self._plan.blocks[next(self._default)]
            self._taken.append(block)
        return list(islice(self._taken, count))

    def advance(self, number: int) -> bool:
        """Count the front block as verified, under its number in the stream. Say if it ends a frame."""
        self._verified.append((number, block := self._taken.popleft()))
        self._pairs += len(block.indices)
        frames, self._pairs = divmod(self._pairs, self._plan.settings.patterns)
        return frames > 0


def _coarse_first(count: int) -> Iterator[int]:
    """Every block in turn; beyond the first eight, each third place goes to a coarse one."""
    coarse = cycle(COARSE_BLOCKS)
    for block in cycle(range(count)):
        yield block
        if block >= 8 and block % 2:
            yield next(coarse)
