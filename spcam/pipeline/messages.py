"""All that travels between the service and its clients, workers and recorders."""

import logging
from typing import Any

from msgspec import Struct

from spcam.errors import DeviceError, InputError, SpcamError
from spcam.imaging.frame import Frame
from spcam.imaging.view import View
from spcam.pipeline.status import Status
from spcam.source import Calibrate, RawSpectrum, Schedule
from spcam.stream import Event, Setup

HEARTBEAT_S = 0.5  # every peer speaks at least this often
_log = logging.getLogger(__name__)
_ERRORS = {kind.__name__: kind for kind in (InputError, DeviceError)}


class Failure(Struct, frozen=True):
    """An error on its way to another process."""

    message: str
    kind: str = ""

    @classmethod
    def of(cls, error: Exception) -> Failure:
        if not isinstance(error, SpcamError | OSError):
            _log.error("Internal error", exc_info=error)
            return cls(f"spcam met an internal error, {error!r}. Please report it.")
        return cls(str(error), next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), ""))

    def error(self) -> SpcamError:
        return _ERRORS.get(self.kind, SpcamError)(self.message)


CLOSED = Failure("The camera has been closed.")


class _Message(Struct, frozen=True, tag=True, eq=False):
    pass


# What a client can ask for. Changes name single fields, so that clients do not undo each other's.


class Change(_Message, frozen=True):
    """New values for fields of `Settings` and `View`, applied together or not at all."""

    settings: dict[str, Any] = {}
    view: dict[str, Any] = {}

    def find_conflicts(self, other: Change) -> list[str]:
        """The names of the fields to which `other` gives a different value."""
        parts = (self.settings, other.settings), (self.view, other.view)
        return [name for own, others in parts for name in own if name in others and others[name] != own[name]]


class UseWhite(_Message, frozen=True):
    reference: Frame


class GetCube(_Message, frozen=True):
    pass


class Follow(_Message, frozen=True):
    """Send every finished frame from now on. The request's id names the subscription.

    It applies `change`, which then stays in effect at least until the first frame is finished. It starts a
    stopped rig, and plays a replay for so many frames.
    """

    cubes: bool
    frames: int | None = None
    change: Change = Change()


class Record(_Message, frozen=True):
    path: str
    note: str
    frames: int | None = None
    past: bool = False  # save what has just happened, instead of what is to come


class StopRecording(_Message, frozen=True):
    request_id: int | None = None  # stop only a recording that this request of the same client started


class Reading(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The arguments of `spcam.open`, as they can travel."""

    order: str | tuple[int, ...] | None = None
    size: int | None = None
    frame_patterns: int | None = None
    patterns: int | None = None
    basis: str | None = None
    readings_in: str | None = None
    variable: str | None = None
    calibration: str | None = None
    columns: str | tuple[str, ...] | None = None
    pairing: str | None = None
    saturation: float | None = None
    force: bool = False


class Open(_Message, frozen=True):
    path: str
    reading: Reading = Reading()
    speed: float = 1.0


class UseRig(_Message, frozen=True):
    pass


class Play(_Message, frozen=True):
    frames: int | None = None  # pause after this many


class Pause(_Message, frozen=True):
    pass


class Seek(_Message, frozen=True):
    frame: int
    relative: bool = False


class SetSpeed(_Message, frozen=True):
    speed: float


ReplayCommand = Play | Pause | Seek | SetSpeed
Action = (
    Change | UseWhite | GetCube | Follow | Calibrate | Record | StopRecording | Open | UseRig
) | ReplayCommand

# From a client.


class Hello(_Message, frozen=True):
    token: str  # proves that the client is the operator's own; may be empty


class Request(_Message, frozen=True):
    id: int
    action: Action


class Got(_Message, frozen=True):
    """One more of the messages of which only the newest matters has arrived."""


class Taken(_Message, frozen=True):
    subscription: int


class Unfollow(_Message, frozen=True):
    subscription: int


# To a client.


class Welcome(_Message, frozen=True):
    """The service knows nothing of this client's earlier requests."""

    operator: bool


class Reply(_Message, frozen=True):
    id: int
    status: Status
    failure: Failure | None = None
    frame: Frame | None = None


class Live(_Message, frozen=True):
    frame: Frame


class Finished(_Message, frozen=True):
    subscription: int
    frame: Frame


class Ended(_Message, frozen=True):
    subscription: int
    failure: Failure | None = None


class Bye(_Message, frozen=True):
    pass


# To a worker.


class Begin(_Message, frozen=True):
    """Forget everything. The first events after it have been imaged before, and finish no frame."""

    session: int
    view: View
    white: Frame | None
    repeated_events: int


class Deliver(_Message, frozen=True):
    """Whether anyone wants every finished frame. If not, a worker that is behind may skip them."""

    frames: bool
    cubes: bool


class ChangeView(_Message, frozen=True):
    changes: dict[str, Any]


class CheckView(_Message, frozen=True):
    """Fails if the view with these changes cannot image `setup`. It changes nothing."""

    changes: dict[str, Any]
    setup: Setup


JobAction = ChangeView | CheckView | UseWhite | GetCube


class Job(_Message, frozen=True):
    id: int
    action: JobAction


# From a worker.


class Progress(_Message, frozen=True):
    session: int
    events: int  # dealt with in this session
    token: str  # set by the service's own worker
    host: str
    device: str
    failure: Failure | None  # why it cannot image the present setup


class Rendered(_Message, frozen=True):
    session: int
    events: int
    frame: Frame
    read_at_s: float  # of its last spectrum; 0 if it shows nothing new
    deliver: bool  # a newly finished frame, for the followers


class Undelivered(_Message, frozen=True):
    """A finished frame could not be made or sent. The worker delivers no more until it is asked again."""

    session: int
    failure: Failure


class Answer(_Message, frozen=True):
    session: int
    id: int
    failure: Failure | None = None
    frame: Frame | None = None


# To and from a recorder.


class Finish(_Message, frozen=True):
    pass


class Written(_Message, frozen=True):
    key: str  # a secret that identifies the recorder process
    events: int  # safely on disk
    closed: bool = False
    failure: Failure | None = None
    moved: bool = False  # the failure is that the path no longer holds the recording


FromClient = Hello | Request | Got | Taken | Unfollow
FromWorker = Progress | Rendered | Undelivered | Answer | Schedule
ToService = FromClient | FromWorker | Written
Newest = Status | Live | Setup | RawSpectrum
ToClient = Newest | Welcome | Reply | Finished | Ended | Bye
ToWorker = Event | Begin | Deliver | Job
ToRecorder = Event | Finish
