"""Commands that score and time the reconstruction."""

import os
from pathlib import Path
from typing import Annotated

import typer

from spcam.errors import InputError

app = typer.Typer()


@app.command()
def evaluate(
    images: Annotated[Path | None, typer.Argument(help="Test images, in the form that train takes.")] = None,
    model: Annotated[Path | None, typer.Option(help="Score this model in place of the shipped one.")] = None,
    sweep: Annotated[bool, typer.Option(help="Also every size, order and kind of scene (minutes).")] = False,
    recording: Annotated[Path | None, typer.Option(help="A real, fully sampled frame.")] = None,
    order: Annotated[str | None, typer.Option(help="The recording's order, if it is a plain file.")] = None,
    cube: Annotated[list[Path] | None, typer.Option(help=".npz with `cube` (size, size, bands).")] = None,
    clips: Annotated[
        Path | None, typer.Option(help=".npz of clips (frames, size, size): scores video.")
    ] = None,
) -> None:
    """Print the quality tables for whichever data are given."""
    if not (images or recording or cube or clips):
        raise InputError("Give test images, --recording, --cube or --clips.")
    from spcam.evaluation import inputs, quality, ranking, video
    from spcam.reconstruction.model import load_model
    from spcam.training.images import load_images

    chosen = load_model(model) if model else None
    scenes = load_images(images) if images else None
    if chosen and clips:
        raise InputError("Video is scored with the shipped tracker only: leave out --model or --clips.")
    if chosen and (chosen.size or chosen.method not in ("net", "paper")):
        if scenes is None or recording or cube or sweep:
            raise InputError(f"{model} is scored at its own patterns alone: give it test images and no more.")
        typer.echo(ranking.ranking(scenes, chosen).markdown())
    elif clips:
        for table in video.tables(clips.name, inputs.load_clips(clips), scenes):
            typer.echo(table.markdown())
    elif scenes is not None:
        for score in (quality.photographs, quality.total_light, *([quality.sweep] if sweep else [])):
            typer.echo(score(scenes, chosen).markdown())
    if recording:
        typer.echo(quality.recording(*inputs.first_frame(recording, order), chosen).markdown())
    for path in cube or ():
        typer.echo(quality.cube(path.name, inputs.load_bands(path), chosen).markdown())


@app.command()
def bench(
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    peer: Annotated[
        Path | None, typer.Option(help="A Python with spyrit 3.1.1, to time in the same run.")
    ] = None,
    scaling: Annotated[bool, typer.Option(help="Also other sizes and M, with memory.")] = False,
) -> None:
    """Time the reconstruction, from counts in to image out, on one CPU core and on a GPU if there is one."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy reads it as it loads
    from spcam.evaluation import speed
    from spcam.reconstruction.devices import choose_device

    chosen = str(choose_device(device))
    with speed.spyrit(peer) as ask_peer:
        for name in dict.fromkeys(["cpu", chosen] if device == "auto" else [chosen]):
            typer.echo(speed.headline(name, ask_peer).markdown())
            typer.echo(speed.tracking(name).markdown())
            if scaling:
                typer.echo(speed.scaling(name).markdown())
