"""The one public client, for scripts, notebooks and the window alike."""

import math
import os
import secrets
import time
import weakref
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty
from typing import Any, Self

import msgspec

from spcam.arrays import Array
from spcam.errors import InputError, SpcamError
from spcam.imaging.frame import Frame
from spcam.pipeline import changes as changing
from spcam.pipeline import directory
from spcam.pipeline import messages as m
from spcam.pipeline.children import Child
from spcam.pipeline.connection import Connection
from spcam.pipeline.network import ANSWER_S, Address, no_answer
from spcam.pipeline.plan import Plan, RealRig, SimulatedRig
from spcam.pipeline.status import Status
from spcam.source import Calibrate
from spcam.stream import Setup

type FilePath = str | os.PathLike[str]
type Order = FilePath | Sequence[int] | Array
_SHUTDOWN_S = 120.0  # a recorder that is behind may need most of this
_DARK_S = 5.0


def _absolute(path: FilePath) -> str:
    return str(Path(path).expanduser().absolute())


def _file(
    path: FilePath,
    order: Order | None,
    reading: Mapping[str, Any] | None,
    speed: float,
    locate: Callable[[FilePath], str],
) -> m.Open:
    """The service may have another working folder, so the names of files go through `locate`."""
    options = {"order": order, **(reading or {})}
    for name in ("order", "calibration"):
        if isinstance(given := options.get(name), str | os.PathLike) and Path(given).is_file():
            options[name] = locate(given)
    return m.Open(locate(path), changing.changed(m.Reading(), options), speed)


class Camera:
    """Make one with `simulated`, `open`, `replay` or `connect`, best in a `with` statement.

    Properties return at once. Methods return when what they ask for is in effect, and any thread may call
    them. Wherever a method takes `**changes`, these are fields of `Settings` and `View`, and they last.
    """

    def __init__(self, connection: Connection, service: Child | None = None) -> None:
        self._connection, self._service = connection, service
        self._release = weakref.finalize(self, self._let_go, connection, service)

    @classmethod
    def simulated(
        cls,
        scene: FilePath | None = None,
        faults: Sequence[str] = (),
        seed: int | None = None,
        **changes: Any,
    ) -> Self:
        """Start the simulated rig, on its own moving scene or on an image, video or cube."""
        faults = [faults] if isinstance(faults, str) else list(faults)
        return cls._start(SimulatedRig(_absolute(scene) if scene else None, faults, seed), changes)

    @classmethod
    def open(cls, rig: FilePath, **changes: Any) -> Self:
        """Start the real rig that a rig file describes."""
        return cls._start(RealRig(_absolute(rig)), changes)

    @classmethod
    def replay(
        cls,
        path: FilePath,
        order: Order | None = None,
        speed: float = math.inf,
        reading: Mapping[str, Any] | None = None,
        **changes: Any,
    ) -> Self:
        """Start a replay, paused before its first frame. `reading` holds more arguments of `spcam.open`."""
        camera = cls._start(_file(path, order, reading, 1.0, _absolute), {})
        return camera._or_close(lambda: (camera.set_speed(speed), camera.configure(**changes)))

    @classmethod
    def connect(
        cls, address: str | None = None, keys: FilePath | None = None, timeout_s: float = ANSWER_S
    ) -> Self:
        """Join a running service: at HOST[:PORT], or else the newest on this machine."""
        key_path = Path(keys).expanduser() if keys else None
        located, token = directory.locate(address, key_path)
        camera = cls(Connection(located, token, key_path))
        if not camera._connection.reached.wait(timeout_s):
            camera.close()
            raise SpcamError(no_answer(located))
        return camera

    @classmethod
    def _start(cls, source: RealRig | SimulatedRig | m.Open, changes: dict[str, Any]) -> Self:
        settings, view = changing.split(changes)
        first: dict[str, Any] = {name: view.pop(name) for name in ("method", "model") if name in view}
        changing.changed(Status().view, first | view)
        plan = msgspec.to_builtins(Plan(source=source, settings=settings, view=first, play=False))
        token = secrets.token_hex(16)
        service = Child(
            "service", "spcam.pipeline.service.loop:main", grace_s=_SHUTDOWN_S, plan=plan, token=token
        )
        address: Address | None = None
        while address is None:
            if not service.alive:
                raise SpcamError("The camera's service could not start. Its error is in the terminal.")
            time.sleep(0.02)
            address = next((entry.address for entry in directory.running() if entry.token == token), None)
        camera = cls(Connection(address, token, service=service), service)
        while service.alive and not camera._connection.reached.wait(0.1):
            pass
        return camera._or_close(
            lambda: camera._connection.ask(m.Change(view=view))
        )  # answered after start-up

    def _or_close(self, step: Callable[[], object]) -> Self:
        try:
            step()
        except BaseException:
            self._release()
            raise
        return self

    @staticmethod
    def _let_go(connection: Connection, service: Child | None) -> None:
        connection.close()
        if service:
            service.stop()

    def close(self) -> None:
        """Shut down a service that this camera started, closing its recording. Leave any other running."""
        try:
            if self._service and self.connected and self.status.recording:
                self.stop_recording()
        finally:
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        return str(self._connection.address)

    @property
    def connected(self) -> bool:
        """False while the service is out of reach. The camera keeps trying."""
        return self._connection.connected

    @property
    def local(self) -> bool:
        """Whether it connects as the owner, without keys. If not, paths are names in the shared directory."""
        return self._connection.is_operator

    @property
    def status(self) -> Status:
        return self._connection.status

    @property
    def frame(self) -> Frame | None:
        """The newest live image: a new object each time that it is refreshed."""
        return self._connection.frame

    @property
    def setup(self) -> Setup | None:
        """Describes the newest readings: their wavelengths, saturation level, calibration and so on."""
        return self._connection.setup

    @property
    def raw_spectrum(self) -> Array | None:
        """The newest all-on reading, or that of the alignment picture, in raw counts."""
        return self._connection.raw_spectrum

    def configure(self, **changes: Any) -> None:
        """Change settings and the view, all or none. On a replay, `patterns` and `mode` change the view."""
        if changes:
            self._connection.ask(self._build_change(changes))

    def _build_change(self, changes: dict[str, Any]) -> m.Change:
        if isinstance(model := changes.get("model"), os.PathLike):
            changes = changes | {"model": self._on_service(model)}
        settings, view = changing.split(changes)
        if self.status.playback:
            renamed = {"patterns": "first_patterns", "mode": "mode"}
            view |= {renamed[name]: settings.pop(name) for name in renamed if name in settings}
        return m.Change(settings, view)

    def frame_time_s(self, **changes: Any) -> float:
        """How long a frame would take after these changes. It changes nothing, and returns at once."""
        return self.status.frame_time_s(changing.changed(self.status.settings, changing.split(changes)[0]))

    def snap(self, *, cube: bool = False, **changes: Any) -> Frame:
        """One finished frame, measured after the call and with these changes; on a replay, the next one."""
        with closing(self.stream(1, cube=cube, **changes)) as frames:
            for frame in frames:
                return frame
        raise InputError("There are no more frames: the replay or the run has ended.")

    def stream(
        self, frames: int | None = None, *, seconds: float | None = None, cube: bool = False, **changes: Any
    ) -> Generator[Frame]:
        """Every finished frame from now on, in order, until so many frames or seconds or a replay's end."""
        if frames is not None and frames < 1:
            raise InputError(f"The number of frames must be 1 or more, not {frames}.")
        left = frames or math.inf
        follow = m.Follow(cube, frames, self._build_change(changes))
        with self._connection.follow(follow) as (subscription, deliveries):
            replaying = self.status.playback is not None
            last_s = time.monotonic()
            deadline_s = last_s + (math.inf if seconds is None else seconds)
            try:
                while left and time.monotonic() < deadline_s:
                    try:
                        delivery = deliveries.get(timeout=0.05)
                    except Empty:
                        self._refuse_to_wait_in_the_dark(last_s)
                        continue
                    if isinstance(delivery, m.Ended):
                        if delivery.failure:
                            raise delivery.failure.error()
                        return
                    self._connection.took(subscription)
                    left -= 1
                    yield delivery
                    last_s = time.monotonic()
            finally:
                if replaying and left:
                    with suppress(SpcamError):
                        self.pause()

    def _refuse_to_wait_in_the_dark(self, since_s: float) -> None:
        status = self.status
        usual_s = status.frame_time_s(status.settings) * status.view.average
        if status.no_light and time.monotonic() - since_s > _DARK_S + 3 * usual_s:
            raise SpcamError(" ".join(["No frame could be verified.", *status.problems]))

    def cube(self) -> Frame:
        """The present image with its `cube`, from verified readings only."""
        frame = self._connection.ask(m.GetCube()).frame
        assert frame
        return frame

    def capture_white(self, reference: Frame | None = None) -> Frame:
        """Measure the white reference for `reflectance` and colour balance, or reuse one that this returned.

        On a replay it takes the present image.
        """
        if reference is None:
            was_on = self.status.view.reflectance
            self.configure(reflectance=False)
            try:
                reference = self.cube() if self.status.playback else self.snap(cube=True, reflectance=False)
            finally:
                self.configure(reflectance=was_on)
        self._connection.ask(m.UseWhite(reference))
        return reference

    def calibrate(self, progress: Callable[[float], None] | None = None) -> None:
        """Measure the detector's noise, to be used from then on. `progress` is given numbers from 0 to 1."""
        pool = ThreadPoolExecutor(1)
        asked = pool.submit(self._connection.ask, Calibrate())
        pool.shutdown(wait=False)
        while not wait([asked], 0.1).done:
            status = self.status
            if progress and status.state == "calibrating" and status.progress is not None:
                progress(status.progress)
        asked.result()
        if progress:
            progress(1.0)

    def record(self, path: FilePath, note: str = "", frames: int | None = None) -> None:
        """Record raw readings until `stop_recording`. With `frames`, record that many and then return."""
        request_id = self._connection.allocate_request_id()
        try:
            self._connection.ask(m.Record(self._on_service(path), note, frames), request_id)
        except KeyboardInterrupt:
            with suppress(SpcamError):  # `status.recording.error` reports it
                self._connection.ask(m.StopRecording(request_id))
            raise

    def stop_recording(self) -> None:
        """Returns when all is on disk. Raises if the recording had ended early or was moved."""
        self._connection.ask(m.StopRecording())

    def keep_last(self, path: FilePath, note: str = "") -> None:
        """Save the last 10 seconds, in whole frames, as a recording."""
        self._connection.ask(m.Record(self._on_service(path), note, past=True))

    def open_file(
        self, path: FilePath, order: Order | None = None, speed: float = 1.0, **reading: Any
    ) -> None:
        """Put a replay in the place of the rig or of another replay, paused on its first frame.

        `reading` holds more arguments of `spcam.open`, such as `size`.
        """
        self._connection.ask(_file(path, order, reading, speed, self._on_service))

    def use_rig(self) -> None:
        """Go back to the rig from a replay, or open it again after it has failed."""
        self._connection.ask(m.UseRig())

    def play(self) -> None:
        self._connection.ask(m.Play())

    def pause(self) -> None:
        self._connection.ask(m.Pause())

    def seek(self, frame: int) -> None:
        """Show a replay's frame, counting from 0."""
        self._connection.ask(m.Seek(int(frame)))

    def step(self, frames: int = 1) -> None:
        """Pause a replay, and move it forwards or backwards."""
        self.pause()
        self._connection.ask(m.Seek(int(frames), relative=True))

    def set_speed(self, speed: float) -> None:
        """1 is the pace of acquisition, and `math.inf` as fast as frames can be made."""
        self._connection.ask(m.SetSpeed(speed))

    def _on_service(self, path: FilePath) -> str:
        return _absolute(path) if self.local else os.fspath(path)
