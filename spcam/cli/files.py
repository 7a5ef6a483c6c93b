"""Commands that read and convert files."""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from spcam.cli.options import grouped
from spcam.errors import InputError, SpcamError
from spcam.reconstruction import METHODS

if TYPE_CHECKING:
    from spcam.files.video import Video
    from spcam.imaging.view import Region

app = typer.Typer()


def _reading(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(
        *names, help=help, metavar=metavar, case_sensitive=False, rich_help_panel="Other programs' files"
    )


FilesArgument = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Recordings; SPAS, SPIHIM or ONE-PIX data; or plain readings."),
]


@dataclass
class Reading:
    """The options of `ReadOptions`, for every command that opens a file."""

    order: Annotated[
        str | None,
        _reading(
            "The patterns of plain readings: a file of Walsh indices, or variance, square, zigzag, "
            "cake-cutting, russian-doll, random or natural; or the name of a column that holds them.",
            "NAME|FILE",
        ),
    ] = None
    size: Annotated[int | None, _reading("The image's width, if the order does not tell it.")] = None
    frame_patterns: Annotated[
        int | None, _reading("The pairs in each frame, if fewer than the order lists.", "M")
    ] = None
    basis: Annotated[
        Literal["walsh", "sylvester", "matlab"] | None, _reading("How the patterns are numbered.")
    ] = None
    readings_in: Annotated[
        Literal["rows", "columns"] | None, _reading("Whether a row or a column is one reading.")
    ] = None
    variable: Annotated[
        str | None, _reading("The array in a .mat or .npz file, or the sheet of a spreadsheet.", "NAME")
    ] = None
    calibration: Annotated[
        Path | None, _reading("A .npz file with mu, sigma and k. Gives photons.", "FILE")
    ] = None
    columns: Annotated[
        str | None, _reading("A table's columns of light, by name or by number from 1.", "NAME[,NAME...]")
    ] = None
    pairing: Annotated[
        Literal["interleaved", "alternating", "blocks", "differences"] | None,
        _reading("How the positive and negative halves are arranged; interleaved by default."),
    ] = None
    saturation: Annotated[float | None, _reading("The value at which the detector clips.", "COUNTS")] = None
    force: Annotated[
        bool, _reading("Read the file even if its readings do not look like a scene.", None, "--force")
    ] = False


@app.command()
@grouped
def info(files: FilesArgument, reading: Reading) -> None:
    """Describe recordings, and other programs' files."""
    from spcam.files.opening import read
    from spcam.files.options import ReadOptions
    from spcam.files.summary import summary

    options = ReadOptions(**vars(reading))
    failures = []
    for file in files:
        try:
            lines = summary(read(file, options))
        except SpcamError as error:
            failures.append(str(error))
        else:
            print(file, *(f"  {label:<14}{text}" for label, text in lines), sep="\n")
    _report(failures, len(files))


@app.command()
@grouped
def reconstruct(
    files: FilesArgument,
    out: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .npy, .png, .ome.tif, .hdr (ENVI), .mat, .mp4, .gif or .csv file. "
            "{name} stands for each input's name.",
        ),
    ],
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{', '.join(METHODS)}; net by default.")
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="A model from spcam train.")] = None,
    patterns: Annotated[
        int | None, typer.Option(metavar="M", help="Keep each frame's first M pairs.")
    ] = None,
    mode: Annotated[
        Literal["frames", "track"] | None, typer.Option(case_sensitive=False, help="By default, as recorded.")
    ] = None,
    cube: Annotated[
        bool, typer.Option("--cube", help="Keep the wavelengths apart. ENVI always does.")
    ] = False,
    colour: Annotated[
        bool, typer.Option("--colour", help="True colour, for PNG, GIF, MP4, OME-TIFF and MATLAB.")
    ] = False,
    frames: Annotated[
        str | None, typer.Option(metavar="N|A:B[:STEP]", help="The first N, or from A up to but not B.")
    ] = None,
    band: Annotated[
        str | None, typer.Option(metavar="LOW:HIGH", help="Wavelengths in nm, or else channel numbers.")
    ] = None,
    bin_channels: Annotated[
        int, typer.Option("--bin", metavar="N", help="Sum N channels into each band.")
    ] = 1,
    region: Annotated[
        list[str] | None,
        typer.Option(metavar="ROW,COLUMN[,HEIGHT,WIDTH]", help="A pixel or box for CSV; may be repeated."),
    ] = None,
    note: Annotated[str | None, typer.Option(help="Stored in place of the input's own note.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing output.")] = False,
    device: Annotated[str, typer.Option(help="What reconstructs: auto, cpu, cuda or cuda:N.")] = "auto",
    *,
    reading: Reading,
) -> None:
    """Turn files of readings into images, cubes, videos or spectra."""
    from spcam.files.export import format_of
    from spcam.files.opening import read
    from spcam.files.options import ReadOptions

    options = ReadOptions(**vars(reading), patterns=patterns)
    format = format_of(out)
    if colour and not format.holds_colour:
        raise InputError("--colour is for .png, .gif, .mp4, .ome.tif and .mat. Change OUT or leave it out.")
    if colour and cube and format.holds == "either":
        raise InputError("A file holds colour images or cubes. Leave out --colour or --cube.")
    if region and format.holds != "spectra":
        raise InputError("--region is for .csv. Change OUT or leave it out.")
    chosen, band_nm, regions = _frames(frames), _band(band), [_region(box) for box in region or ()]
    jobs, failures = _outputs(files, out), []
    inputs = {path.resolve() for path in (*files, Path(reading.order or "."), reading.calibration or Path())}
    for number, (file, target) in enumerate(jobs.items(), 1):
        try:
            if target.resolve() in inputs:
                raise InputError(f"{target} is an input, which is never replaced. Choose another name.")
            recording = read(file, options)
            _tell(file, recording.messages)
            video = recording.reconstruct(
                method,
                model=model,
                patterns=patterns,
                mode=mode,
                frames=chosen,
                band_nm=band_nm,
                cube=cube,
                bin_channels=bin_channels,
                colour=colour,
                regions=regions,
                device=device,
            )
            result = _save(video, target, note, overwrite, f"{number}/{len(jobs)} {file.name}")
            _tell(file, video.messages)
            print(f"[{number}/{len(jobs)}] " * (len(jobs) > 1) + result, flush=True)
        except SpcamError as error:
            failures.append(str(error) if len(jobs) == 1 or str(file) in str(error) else f"{file}: {error}")
    _report(failures, len(jobs))


def _save(video: Video, target: Path, note: str | None, overwrite: bool, title: str) -> str:
    """Writes with a progress bar, and says what was written."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    from spcam.imaging.frame import Frame

    console, made = Console(stderr=True), ""
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(escape(title), total=len(video))

        def advance(frame: Frame) -> None:
            nonlocal made
            shape = " x ".join(map(str, (frame.image if frame.cube is None else frame.cube).shape))
            made = f"{shape} in {frame.unit}, by {frame.method} from {frame.patterns} pairs"
            progress.advance(task)

        written = video.save(target, note=note, overwrite=overwrite, on_frame=advance)
    names = " and ".join(map(str, written)) if len(written) < 3 else f"{written[0]} to {written[-1]}"
    spectra = "the spectra of " * (target.suffix.lower() == ".csv")
    return f"Wrote {names}: {spectra}{len(video)} frame{'s' * (len(video) > 1)} of {made}."


def _outputs(files: list[Path], out: Path) -> dict[Path, Path]:
    """Each input's output. The two files of a pair are one input, and inputs of one name are numbered."""
    from spcam.files.opening import acquisition_name

    inputs: dict[tuple[Path, str], Path] = {}
    for file in files:
        whole = file.resolve()
        name = acquisition_name(whole)
        inputs.setdefault((whole.parent, whole.name if name == whole.stem else name), file)
    template = str(out)
    if len(inputs) > 1 and "{name}" not in template:
        ending = len(out.suffix) + 4 * out.stem.lower().endswith(".ome")
        template = f"{template[:-ending]}_{{name}}{template[-ending:]}"
    outputs, taken = {}, Counter[str]()
    for file in inputs.values():
        name = acquisition_name(file.resolve())
        while taken[name.casefold()]:
            taken[name.casefold()] += 1
            name = f"{name}-{taken[name.casefold()]}"
        taken[name.casefold()] = 1
        outputs[file] = Path(template.replace("{name}", name))
    return outputs


def _frames(text: str | None) -> slice | None:
    if text is None:
        return None
    try:
        chosen = slice(*(int(part) if part.strip() else None for part in text.split(":")))
        if chosen.step is None or chosen.step > 0:
            return chosen
    except TypeError, ValueError:
        pass
    raise InputError(f"--frames takes a count such as 10, or a range such as 5:20 or ::2, not {text!r}.")


def _band(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = (part.strip() for part in text.replace(",", ".").replace("-", ":").split(":"))
        return float(low or "-inf"), float(high or "inf")
    except ValueError:
        raise InputError(f"--band takes two wavelengths in nm, such as 500:620, not {text!r}.") from None


def _region(text: str) -> Region:
    from spcam.imaging.view import Region

    parts = [part.strip() for part in text.split(",")]
    if len(parts) not in (2, 4) or not all(part.isdecimal() for part in parts):
        raise InputError(f"--region takes a pixel such as 10,20 or a box such as 10,20,8,8, not {text!r}.")
    top, left, height, width = map(int, [*parts, "1", "1"][:4])
    return Region(top, left, height, width)


def _tell(file: Path, messages: list[str]) -> None:
    for message in messages:
        print(f"{file.name}: {message}", file=sys.stderr)


def _report(failures: list[str], files: int) -> None:
    if failures:
        heading = [f"{len(failures)} of {files} files failed."] if files > 1 else []
        raise SpcamError("\n  ".join([*heading, *failures]))
