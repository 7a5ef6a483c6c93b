"""Formats for looking at: PNG, GIF and MP4. All frames of a file share one scale, which the file states."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.errors import SpcamError
from spcam.files.data_writers import Stack
from spcam.imaging.spectral import encode_srgb

_MP4_PIXELS = 512  # players blur a smaller video as they enlarge it
_FRAMES_PER_S = (1.0, 50.0)  # what players of both formats honour


class _Pictures(NamedTuple):
    shape: tuple[int, ...]
    pixels: Iterator[Array]  # uint8
    facts: dict[str, Any]


def png(stack: Stack, path: Path) -> None:
    from PIL import Image, PngImagePlugin

    pictures, text = _pictures(stack, path), PngImagePlugin.PngInfo()
    for name, fact in pictures.facts.items():
        text.add_text(name, str(fact), zip=isinstance(fact, list) and len(fact) > 3)
    (pixels,) = pictures.pixels
    Image.fromarray(pixels).save(path, "PNG", pnginfo=text)


def gif(stack: Stack, path: Path) -> None:
    """Frame by frame, because `Image.save` holds all of them in memory and merges those that are alike."""
    from PIL import GifImagePlugin, Image

    pictures, duration_ms = _pictures(stack, path), 1000 / _frames_per_s(stack)
    blank = Image.new("L", (pictures.shape[1], pictures.shape[0]))
    header, _ = GifImagePlugin.getheader(blank, info={"loop": 0, "comment": json.dumps(pictures.facts)})
    with path.open("wb") as file:
        file.writelines(header)
        for pixels in pictures.pixels:
            image = Image.fromarray(pixels)
            indexed = image.quantize() if pixels.ndim == 3 else image.convert("P")
            file.writelines(GifImagePlugin.getdata(indexed, duration=duration_ms, include_color_table=True))
        file.write(b";")


def mp4(stack: Stack, path: Path) -> None:
    from imageio_ffmpeg import get_ffmpeg_exe

    pictures = _pictures(stack, path)
    with path.with_name("pixels").open("wb") as file:
        file.writelines(pixels.data for pixels in pictures.pixels)
    comment = json.dumps(pictures.facts).translate({ord(special): f"\\{special}" for special in "\\=;#"})
    path.with_name("facts").write_text(f";FFMETADATA1\ncomment={comment}\n", newline="\n")
    rows, columns, *primaries = pictures.shape
    factor = 2 * max(1, _MP4_PIXELS // 2 // max(rows, columns))  # H.264 needs even sides
    arguments = (
        f"-v error -nostdin -f rawvideo -pix_fmt {'rgb24' if primaries else 'gray'} -s {columns}x{rows} "
        f"-framerate {_frames_per_s(stack):.4f} -i pixels -f ffmetadata -i facts -map_metadata 1 "
        f"-vf scale=iw*{factor}:ih*{factor}:flags=neighbor -c:v libx264 -preset veryfast -crf 16 "
        "-pix_fmt yuv420p -movflags +faststart -f mp4 video"
    )
    done = subprocess.run([get_ffmpeg_exe(), *arguments.split()], cwd=path.parent, capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise SpcamError(f"ffmpeg could not write {path.name}: {reason} Check the disk, or write .gif.")
    path.with_name("video").rename(path)


def _frames_per_s(stack: Stack) -> float:
    return float(np.clip(1 / stack.interval_s if stack.interval_s else 0, *_FRAMES_PER_S))


def _pictures(stack: Stack, path: Path) -> _Pictures:
    """The scale is known only after the last frame, so the values wait in a file beside `path`."""
    coloured = stack.first.colour is not None
    shape = (*stack.first.image.shape, 3) if coloured else stack.first.image.shape
    waiting, black, white = path.with_name("values"), 0.0, 0.0
    with waiting.open("wb") as file:
        for frame in stack.frames:
            values = np.ascontiguousarray(frame.colour if coloured else frame.image, np.float32)
            values = np.nan_to_num(values)  # a pixel without reflectance is drawn as 0
            black, white = (
                0.0 if coloured else min(black, float(values.min())),
                max(white, float(values.max())),
            )
            file.write(values.data)

    def pixels() -> Iterator[Array]:
        with waiting.open("rb") as file:
            for _ in range(stack.length):
                values = np.fromfile(file, np.float32, int(np.prod(shape))).reshape(shape)
                share = (values - black) / (white - black or 1.0)
                yield encode_srgb(share) if coloured else np.round(255 * share.clip(0, 1)).astype(np.uint8)

    return _Pictures(shape, pixels(), stack.facts | {"black_level": black, "white_level": white})
