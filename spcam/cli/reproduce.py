"""Commands that print the tables of the two papers. Networks are trained on demand, and kept."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from spcam.cli.training import Bfloat16, Device, Images, Seed, Threads, with_progress
from spcam.errors import InputError

if TYPE_CHECKING:
    from spcam.evaluation.study import Study

app = typer.Typer()
tables = typer.Typer(no_args_is_help=True)
app.add_typer(tables, name="reproduce")

Test = Annotated[Path, Argument(help="Test images, in the same form.")]
Steps = Annotated[int, Option(min=1, help="Training steps of each network, or of each of its stages.")]
Compression = Annotated[
    int, Option(min=1, max=2048, help="Pixels for each pattern, such as 4, 8, 16 or 256.")
]
_LORENTE_MUR_STEPS = 3000


@tables.callback()
def shared(
    context: typer.Context,
    work: Annotated[Path, Option(help="Keeps the trained networks; a run that is repeated resumes.")] = Path(
        "spcam-papers"
    ),
    seed: Seed = 0,
    device: Device = "auto",
    bfloat16: Bfloat16 = False,
    threads: Threads = None,
) -> None:
    """Print a table of Lorente Mur et al. (2021) or Shang et al. (2021), training what it needs."""


@contextmanager
def _study(context: typer.Context, training: Path, test: Path, steps: int) -> Iterator[Study]:
    from spcam.evaluation.study import Study
    from spcam.reconstruction.devices import choose_device, torch_threads
    from spcam.training.images import describe, load_images, resize
    from spcam.training.loop import Session

    assert context.parent
    given = context.parent.params
    images, scenes, work = load_images(training), resize(load_images(test), 64), Path(given["work"])
    device, data = choose_device(given["device"]), describe(training.name, images)
    work.mkdir(parents=True, exist_ok=True)
    with torch_threads(given["threads"]):
        yield Study(
            images,
            scenes,
            steps,
            Session(work / "run", data, given["seed"], device, given["bfloat16"], with_progress),
        )


def _new_picture(path: Path | None) -> None:
    if path and (path.exists() or path.suffix.lower() != ".png" or not path.parent.is_dir()):
        raise InputError(f"Cannot write {path}: name a new .png file in a folder that exists.")


@tables.command()
def alpha(test: Images) -> None:
    """Lorente Mur, Fig. 3: the error of the estimate of alpha."""
    from spcam.evaluation.lorente_mur import alpha_error
    from spcam.training.images import load_images, resize

    typer.echo(alpha_error(resize(load_images(test), 64).numpy()).markdown())


@tables.command()
def varying(context: typer.Context, training: Images, test: Test, steps: Steps = _LORENTE_MUR_STEPS) -> None:
    """Lorente Mur, Table 1: fixed against varying alpha in training."""
    from spcam.evaluation.lorente_mur import Networks, fixed_or_varying

    with _study(context, training, test, steps) as study:
        typer.echo(fixed_or_varying(Networks(study)).markdown())


@tables.command()
def free_layer(
    context: typer.Context,
    training: Images,
    test: Test,
    alpha: Annotated[
        list[float] | None, Option(min=0.1, max=1e6, help="A light level to train at; by default 2 and 50.")
    ] = None,
    steps: Steps = _LORENTE_MUR_STEPS,
) -> None:
    """Lorente Mur, Table 2: the proposed first layer against a learned one, across light levels."""
    from spcam.evaluation.lorente_mur import Networks, proposed_or_free

    with _study(context, training, test, steps) as study:
        typer.echo(proposed_or_free(Networks(study), alpha or (2, 50)).markdown())


@tables.command()
def gallery(
    context: typer.Context,
    training: Images,
    recording: Annotated[Path, Argument(help="A real, fully sampled frame of 64 x 64 pixels.")],
    output: Annotated[Path, Option("--output", "-o", help="The picture to write (.png).")],
    order: Annotated[str | None, Option(help="The recording's order, if it is a plain file.")] = None,
    steps: Steps = _LORENTE_MUR_STEPS,
) -> None:
    """Lorente Mur, Fig. 4: every method on a real recording."""
    from spcam.evaluation import inputs, pictures
    from spcam.evaluation.lorente_mur import Networks, gallery

    _new_picture(output)
    frame = inputs.first_frame(recording, order)
    with _study(context, training, training, steps) as study:
        table, rows = gallery(Networks(study), *frame)
    pictures.save_sheet(rows, output)
    typer.echo(table.markdown())


@tables.command()
def peers(context: typer.Context, training: Images, test: Test, steps: Steps = _LORENTE_MUR_STEPS) -> None:
    """The shipped networks against SPyRiT's DC-Net and the iterative methods."""
    from spcam.evaluation.lorente_mur import Networks
    from spcam.evaluation.ranking import ranking

    with _study(context, training, test, steps) as study:
        typer.echo(ranking(study.test, Networks(study).model("dc-net", 50)).markdown())


@tables.command()
def two_step(
    context: typer.Context,
    training: Images,
    test: Test,
    compression: Compression = 4,
    patterns: Annotated[
        str, Option(help="russian-doll, random (Hadamard), grey, or another order.")
    ] = "russian-doll",
    snr: Annotated[list[float] | None, Option(help="In dB; inf for no noise. By default inf and 10.")] = None,
    training_images: Annotated[int, Option(min=1, help="Mirror images make up for too few.")] = 10_000,
    first_stages: Annotated[bool, Option("--first-stages", help="Fig. S3, in place of the methods.")] = False,
    inverse: Annotated[
        Path | None, Option(metavar="FILE.png", help="Fig. S2, in place of the table.")
    ] = None,
    steps: Steps = 2000,
) -> None:
    """Shang, Fig. S1 and S6: RMSE and SSIM of every method."""
    from spcam.evaluation import pictures, shang

    _new_picture(inverse)
    with _study(context, training, test, steps) as study:
        cases = [
            shang.Case(study, patterns, compression, db, training_images) for db in snr or (math.inf, 10)
        ]
        if inverse:
            pictures.save_sheet([shang.inverses(cases)], inverse)
        else:
            typer.echo(shang.comparison(study, cases, first_stages).markdown())


@tables.command()
def cost(context: typer.Context, compression: Compression = 4) -> None:
    """Shang, Table S2: weights and time per image."""
    from spcam.evaluation import shang
    from spcam.reconstruction.devices import choose_device, torch_threads

    assert context.parent
    given = context.parent.params
    with torch_threads(given["threads"] or 1):
        typer.echo(shang.cost(compression, choose_device(given["device"])).markdown())
