"""What a service is started to do."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from spcam.pipeline.messages import Open
from spcam.settings import Mode, Settings
from spcam.source import Source

if TYPE_CHECKING:
    from spcam.acquisition.rig import Rig


class LoadedRig(NamedTuple):
    settings: Settings  # to start with
    source: Callable[[Settings], Source]


def _loaded(rig: Rig) -> LoadedRig:
    from spcam.acquisition.source import RigSource

    return LoadedRig(rig.settings, partial(RigSource, rig))


class RealRig(Struct, frozen=True, tag=True):
    path: str
    default_mode: Mode = "frames"

    def load(self) -> LoadedRig:
        from spcam.acquisition.rig import load_rig

        return _loaded(load_rig(self.path, self.default_mode))


class SimulatedRig(Struct, frozen=True, tag=True):
    scene: str | None = None
    faults: Sequence[str] = ()
    seed: int | None = None

    def load(self) -> LoadedRig:
        from spcam.acquisition.rig import simulated_rig

        return _loaded(simulated_rig(self.scene, self.faults, self.seed))


class Plan(Struct, frozen=True, kw_only=True):
    source: RealRig | SimulatedRig | Open
    settings: dict[str, Any] = {}  # changes to the rig's own
    view: dict[str, Any] = {}
    play: bool = True  # a replay starts by itself
    record: str | None = None
    note: str = ""
    frames: int | None = None  # end after this many
    seconds: float | None = None  # end after acquiring for this long
    device: str = "auto"
    listen: str | None = None
    keys: str | None = None
    shared_directory: str | None = None  # where clients with keys name recordings and models
