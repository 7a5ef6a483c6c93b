"""The stream that a rig, a replay and every file reader produce alike.

A `Setup` comes first, and again whenever something in it changes. Pairs follow in blocks: one or more
`Pairs` as they are read, then the block's `Verdict`. Blocks never overlap. Until its verdict a block is
provisional; a block with no good verdict counts for nothing.
"""

from msgspec import Struct

from spcam.arrays import Array
from spcam.noise import Noise
from spcam.settings import Mode, Zoom

# A stored reason of a `Verdict` or a `Gap`. On a verified block it marks the frame as unreliable.
LIGHT_CHANGED = "the light changed during the frame"


class Setup(Struct, frozen=True, kw_only=True, tag=True, eq=False):
    """All that is needed to interpret the pairs that follow. It abandons any unfinished frame."""

    size: int
    order: Array  # Walsh indices: a frame's in frames mode; in track mode, all that the DMD holds
    patterns: int  # pairs that count as one frame
    channels: int
    mode: Mode = "frames"
    block_pairs: int = 32  # resident block b is order[b * block_pairs:(b + 1) * block_pairs]
    wavelengths_nm: Array | None = None
    lit_channels: Array | None = None  # booleans; the default band leaves out the others
    noise: Noise | None = None  # describes linearised counts
    nonlinearity: tuple[float, ...] = ()  # the spectrometer's polynomial, lowest power first
    dark_channels: tuple[int, ...] = ()  # masked detector pixels, whose mean is that polynomial's origin
    saturation_counts: float | None = None
    exposure_ms: float | None = None
    period_ms: float | None = None  # from one reading to the next
    zoom: Zoom = Zoom()
    mask: Array | None = None  # a freehand mask's box: each pixel's flat index in the image, or -1
    simulated: bool = False
    description: dict[str, str] = {}  # devices, serial numbers, origin of an imported file


class Pairs(Struct, frozen=True, kw_only=True, tag=True, eq=False):
    """Labelled raw readings, a part of one block. Markers are not among them."""

    block: int  # counts the blocks played, repeats included
    frame: int
    indices: Array  # (n,) Walsh indices, in the image's orientation
    counts: Array  # (2n, channels) float32, positive and negative halves interleaved
    times_s: Array  # (2n,) float64, since acquisition began
    read_at_s: float = 0.0  # time.perf_counter() when the last of them was read, for latency


class Verdict(Struct, frozen=True, kw_only=True, tag=True):
    """Closes a block. A rejected one is measured again as a new block of the same frame."""

    block: int
    frame: int
    pairs: int  # lets a receiver that drops messages see that it has the whole block
    verified: bool
    ends_frame: bool = False
    reason: str = ""


class Gap(Struct, frozen=True, kw_only=True, tag=True):
    """Acquisition was interrupted at this time, by a fault or by the operator."""

    time_s: float
    reason: str


Event = Setup | Pairs | Verdict | Gap
