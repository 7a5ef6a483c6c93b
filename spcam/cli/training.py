"""Commands that collect training pairs and train a model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from spcam.errors import InputError
from spcam.reconstruction import UNSHIPPED

app = typer.Typer()

Images = Annotated[Path, Argument(help="A folder of pictures, or a .npy or .npz file (count, side, side).")]
Seed = Annotated[int, Option(min=0, max=2**32, help="The same seed gives the same run.")]
Bfloat16 = Annotated[bool, Option("--bfloat16", help="Faster on processors that have this format.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, Option(min=1, max=1024, help="CPU threads.")]
_RIG = "The rig that the model is for"
Size = Annotated[int | None, Option(help="Pixels across the image: 32, 64 or 128.", rich_help_panel=_RIG)]
Patterns = Annotated[int | None, Option(min=1, metavar="M", help="Pairs in a frame.", rich_help_panel=_RIG)]


def with_progress[Item](items: Iterable[Item], label: str, done: int, total: int) -> Iterable[Item]:
    from rich.console import Console
    from rich.progress import track

    if done == total:
        return items
    return track(items, label or "Training", total=total, completed=done, console=Console(stderr=True))


@app.command()
def train(
    images: Images,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write (.safetensors).")],
    method: Annotated[
        str | None,
        Option(help=f"net, paper, {', '.join(UNSHIPPED)}. By default net, or tst with --readings."),
    ] = None,
    from_shipped: Annotated[bool, Option("--from-shipped", help="Adapt the shipped model.")] = False,
    readings: Annotated[
        Path | None,
        Option(
            help="Learn from measured frames, one for each image: a recording, or a .npy file (count, 2M)."
        ),
    ] = None,
    rig: Annotated[
        Path | None,
        Option(
            help="Take calibration, size and patterns from a rig file or a recording.", rich_help_panel=_RIG
        ),
    ] = None,
    size: Size = None,
    patterns: Patterns = None,
    order: Annotated[
        str | None, Option(help="A name, a file, or `fitted` to rank by these images.", rich_help_panel=_RIG)
    ] = None,
    alpha: Annotated[
        tuple[float, float] | None,
        Option(metavar="LEAST MOST", help="Photons in the brightest pixel.", rich_help_panel=_RIG),
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="Of each stage. By default, a full training.")] = None,
    batch_scale: Annotated[int, Option(min=1, max=64, help="Multiply the batch size, as suits a GPU.")] = 1,
    seed: Seed = 0,
    device: Device = "auto",
    bfloat16: Bfloat16 = False,
    threads: Threads = None,
) -> None:
    """Fit a prior and train a network. Repeat the command to resume an interrupted run."""
    if output.suffix.lower() != ".safetensors":
        raise InputError(f"The model's name must end in .safetensors, which {output} does not.")
    from spcam.reconstruction.devices import torch_threads
    from spcam.training import recipes, sources

    measured = sources.load_readings(readings, size, patterns, order) if readings else None
    frame = (None, None, None) if measured else (size, patterns, order)
    conditions = sources.conditions_of(rig, *frame, alpha)
    name = (method or ("tst" if measured else "net")).lower()
    recipe = recipes.Recipe(
        name, steps, seed, bfloat16, device, from_shipped, conditions, measured, batch_scale
    )
    with torch_threads(threads):
        model = recipes.train(images, output, recipe, with_progress)
    typer.echo(f"Wrote {output} ({model.identity}).")
    for topic, fact in model.training.items():
        typer.echo(f"  {topic:9} {fact}")


@app.command()
def collect(
    rig_file: Annotated[
        Path, Argument(metavar="RIG.toml", help="The rig file. Options override its settings.")
    ],
    images: Images,
    output: Annotated[Path, Option("--output", "-o", help="The recording to write (.zarr).")],
    size: Size = None,
    patterns: Patterns = None,
    order: Annotated[str | None, Option(help="A name or a file.", rich_help_panel=_RIG)] = None,
) -> None:
    """Measure training pairs: facing a white target, the DMD shows each image times the patterns.

    Repeat the command to resume an interrupted run.
    """
    from msgspec.structs import replace

    from spcam import walsh
    from spcam.acquisition.collecting import collect
    from spcam.acquisition.rig import load_rig
    from spcam.training import sources
    from spcam.training.images import load_images, resize

    rig = load_rig(rig_file)
    listed = rig.settings.order if order is None else sources.listed_order(order)
    assert listed is not None
    settings = replace(
        rig.settings,
        mode="frames",
        size=size or rig.settings.size,
        patterns=patterns or rig.settings.patterns,
        order=listed if isinstance(listed, str) else tuple(map(int, listed)),
    )
    scenes = resize(load_images(images), walsh.check_size(settings.size)).numpy()
    collect(replace(rig, settings=settings), scenes, output, with_progress)
    typer.echo(
        f'Wrote {len(scenes)} frames. Next: spcam train "{images}" --readings "{output}" -o MODEL.safetensors'
    )
