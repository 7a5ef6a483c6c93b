"""What acquisition and a driver process say to each other. Every request but `Read` gets one reply."""

from msgspec import Struct

from spcam.acquisition.devices import Acquire, DetectorInfo, ModulatorInfo, Readings
from spcam.acquisition.mirrors import Placement
from spcam.arrays import Array


class Upload(Struct, frozen=True, tag=True, eq=False):
    sequence: int
    pictures: Array
    placement: Placement


class Forget(Struct, frozen=True, tag=True):
    sequence: int


class Play(Struct, frozen=True, tag=True):
    sequences: tuple[int, ...]
    period_us: int


class Hold(Struct, frozen=True, tag=True):
    sequence: int
    picture: int
    period_us: int


class Halt(Struct, frozen=True, tag=True):
    pass


class Ask(Struct, frozen=True, tag=True):
    pass


class Expose(Struct, frozen=True, tag=True):
    """It also cancels what is left of earlier `Read`s."""

    exposure_ms: float
    acquire: Acquire


class Clear(Struct, frozen=True, tag=True):
    pass


class Read(Struct, frozen=True, tag=True):
    """Answered by one `Batch` of each size."""

    batches: tuple[int, ...]


class Batch(Struct, frozen=True, tag=True, eq=False):
    readings: Readings
    read_at_s: float


class Done(Struct, frozen=True, tag=True):
    busy: bool = False  # only in answer to `Ask`
    temperature_c: float | None = None


class Failure(Struct, frozen=True, tag=True):
    """The last word of a driver process."""

    message: str
    bad_input: bool


Request = Upload | Forget | Play | Hold | Halt | Ask | Expose | Clear | Read
Reply = ModulatorInfo | DetectorInfo | Batch | Done | Failure
