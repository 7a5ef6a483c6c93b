"""Commands that run the camera or join it."""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from spcam.cli import files
from spcam.cli.options import grouped
from spcam.errors import InputError
from spcam.reconstruction import METHODS, STAGED

if TYPE_CHECKING:
    from spcam.pipeline.messages import Open
    from spcam.pipeline.plan import RealRig, SimulatedRig
    from spcam.reconstruction.model import Model

app = typer.Typer()

_RUN, _REMOTE = "Running", "Other machines"
_SUMMARY = "{spectra} spectra, {frames} frame(s), {images} images, {sync_losses} sync losses."
Patterns = Annotated[
    int | None, Option(min=1, metavar="M", help="Pairs in a frame; on a file, keep the first M.")
]
Mode = Annotated[
    Literal["frames", "track"] | None,
    Option(case_sensitive=False, help="Independent frames, or video that follows the scene (live default)."),
]
Device = Annotated[str, Option(help="What reconstructs: auto, cpu, cuda or cuda:N.")]
Headless = Annotated[bool, Option("--headless", help="Open no window.", rich_help_panel=_RUN)]
Screenshot = Annotated[
    Path | None,
    Option(metavar="FILE.png", help="Save the window at the end of the run.", rich_help_panel=_RUN),
]
Keys = Annotated[
    Path | None, Option(metavar="FILE", help="A key file made by `spcam keys`.", rich_help_panel=_REMOTE)
]
ServiceAddress = Annotated[
    str | None, Argument(metavar="[HOST[:PORT]]", help="By default, the newest service on this machine.")
]


def _spare_the_cores() -> None:
    """Call this before numpy is imported."""
    from spcam.pipeline.children import ONE_BLAS_THREAD

    os.environ.update({name: value for name, value in ONE_BLAS_THREAD.items() if name not in os.environ})


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _absolute(path: Path | None) -> str | None:
    return None if path is None else str(path.expanduser().absolute())


def _usual_mode(network: Model | None) -> Literal["frames", "track"]:
    """A staged network may have learnt flawed optics, which the tracker's filter takes to be ideal."""
    return "frames" if network and network.method in STAGED else "track"


@dataclass
class RigOptions:
    """They override the rig's own settings."""

    patterns: Patterns = None
    size: Annotated[int | None, Option(help="Pixels across the image: 32, 64 or 128.")] = None
    order: Annotated[
        str | None,
        Option(metavar="NAME", help="The order of the patterns, such as variance, or a model's file."),
    ] = None
    exposure: Annotated[
        float | None, Option(metavar="MS", help="Exposure of each spectrum, in milliseconds.")
    ] = None
    mode: Mode = None

    def settings(self, network: Model | None) -> dict[str, Any]:
        """Unless an order is given, a network that serves only one kind of frame asks for that."""
        from spcam.pipeline.changes import split
        from spcam.reconstruction.model import load_model

        settings, _ = split(_given(order=self.order, exposure_ms=self.exposure, mode=self.mode))
        model = network if network and network.size and not self.order else None
        if self.order and self.order.lower().endswith(".safetensors"):
            model = load_model(Path(self.order))
        if model:
            size = self.size or model.size or 64
            patterns = None if model.patterns is None else len(model.patterns)
            settings |= _given(order=model.order(size).tolist(), size=size, patterns=patterns)
        return settings | _given(patterns=self.patterns, size=self.size)


@dataclass
class RunOptions:
    method: Annotated[str, Option(help=f"One of: {', '.join(METHODS)}.")] = "net"
    model: Annotated[Path | None, Option(metavar="FILE", help="A model made by `spcam train`.")] = None
    device: Device = "auto"
    record: Annotated[
        Path | None,
        Option(metavar="FILE", help="Record the raw spectra; never overwrites.", rich_help_panel=_RUN),
    ] = None
    note: Annotated[str, Option(help="A note to store in the recording.", rich_help_panel=_RUN)] = ""
    headless: Headless = False
    seconds: Annotated[
        float | None, Option(metavar="S", help="End after acquiring this long.", rich_help_panel=_RUN)
    ] = None
    frames: Annotated[
        int | None,
        Option(min=1, metavar="N", help="End after N finished, verified frames.", rich_help_panel=_RUN),
    ] = None
    screenshot: Screenshot = None
    as_json: Annotated[
        bool, Option("--json", help="End with the run's figures as a line of JSON.", rich_help_panel=_RUN)
    ] = False
    listen: Annotated[
        str | None,
        Option(
            metavar="IP[:PORT]",
            help="Serve this address too, to clients with keys.",
            rich_help_panel=_REMOTE,
        ),
    ] = None
    keys: Keys = None
    shared_directory: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The only directory in which clients with keys can name recordings and models.",
            rich_help_panel=_REMOTE,
        ),
    ] = None

    def network(self) -> Model | None:
        """The user's model, if it is to give more than its prior."""
        from spcam.reconstruction.model import load_model

        model = load_model(self.model.expanduser()) if self.model else None
        return model if model and self.method.lower() in ("net", model.method) else None

    def run(
        self, source: RealRig | SimulatedRig | Open, settings: dict[str, Any], view: dict[str, Any]
    ) -> None:
        from spcam.cli import session
        from spcam.pipeline.plan import Plan

        if self.seconds is not None and not self.seconds > 0:
            raise InputError(f"--seconds must be above 0, not {self.seconds:g}.")
        plan = Plan(
            source=source,
            settings=settings,
            view=view | {"method": self.method.lower(), "model": _absolute(self.model)},
            record=_absolute(self.record),
            note=self.note,
            frames=self.frames,
            seconds=self.seconds,
            device=self.device,
            listen=self.listen,
            keys=_absolute(self.keys),
            shared_directory=_absolute(self.shared_directory),
        )
        figures = session.run(plan, self.headless, self.screenshot)
        typer.echo(json.dumps(figures) if self.as_json else _SUMMARY.format(**figures))


@app.command()
@grouped
def demo(
    *,
    scene: Annotated[
        Path | None, Option(metavar="FILE", help="An image, a video or a cube to look at.")
    ] = None,
    fault: Annotated[
        list[str] | None,
        Option(metavar="NAME[:RATE]", help="A fault to simulate, with its chance per reading."),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Makes the noise and the faults repeatable.")] = None,
    overrides: RigOptions,
    options: RunOptions,
) -> None:
    """Run the camera on the simulated rig."""
    _spare_the_cores()
    from spcam.pipeline.plan import SimulatedRig

    network = options.network()
    settings = {"mode": _usual_mode(network)} | overrides.settings(network)
    options.run(SimulatedRig(_absolute(scene), fault or (), seed), settings, {})


@app.command()
@grouped
def live(
    rig: Annotated[Path, Argument(metavar="RIG.toml", help="The rig file. Options override its settings.")],
    overrides: RigOptions,
    options: RunOptions,
) -> None:
    """Run the camera on real devices."""
    _spare_the_cores()
    from spcam.pipeline.plan import RealRig

    network = options.network()
    options.run(RealRig(str(rig), _usual_mode(network)), overrides.settings(network), {})


@app.command()
@grouped
def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="A recording, or any other file that spcam reads.")],
    *,
    speed: Annotated[float, Option(metavar="X", help="1 is the pace of acquisition; inf is flat out.")] = 1.0,
    reading: files.Reading,
    patterns: Patterns = None,
    mode: Mode = None,
    options: RunOptions,
) -> None:
    """Play a file through the live pipeline."""
    _spare_the_cores()
    from spcam.pipeline.messages import Open, Reading

    given = vars(reading) | _given(patterns=patterns, calibration=_absolute(reading.calibration))
    options.run(Open(str(file), Reading(**given), speed), {}, _given(first_patterns=patterns, mode=mode))


@app.command()
def view(
    address: ServiceAddress = None,
    keys: Keys = None,
    headless: Headless = False,
    seconds: Annotated[float | None, Option(min=0, metavar="S", help="Leave after this long.")] = None,
    screenshot: Screenshot = None,
) -> None:
    """Open a window on a running camera, here or on another machine."""
    from spcam.cli import session

    session.watch(address, keys, headless, seconds, screenshot)


@app.command()
def worker(address: ServiceAddress = None, keys: Keys = None, device: Device = "auto") -> None:
    """Reconstruct for a running camera, such as one whose PC has no GPU."""
    _spare_the_cores()
    from spcam.cli import session
    from spcam.pipeline.worker import join

    with session.interruptible() as stop:
        join(stop, address, keys, device, say=lambda text: typer.echo(text, err=True))


@app.command()
def keys(folder: Annotated[Path, Argument(help="Where to put them.")] = Path("spcam-keys")) -> None:
    """Make the pair of keys that lets other accounts and machines connect."""
    from spcam.pipeline.keys import make_keys

    service, client = make_keys(folder)
    quoted = (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(service)])
    typer.echo(f"On the rig's machine:  spcam live RIG.toml --listen 0.0.0.0 --keys {quoted}")
    typer.echo(
        f"Copy {client} privately to each other machine, then:  spcam view RIG-PC --keys {client.name}"
    )
    typer.echo("To let them record, replay and load models, add --shared-directory DIR on the rig's machine.")
