"""Sheets of captioned images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from spcam.arrays import Array

_SIDE, _CAPTION, _GAP = 128, 32, 4


def save_sheet(rows: Sequence[dict[str, Array]], path: Path) -> None:
    """Each row maps captions to images in [0, 1]."""
    across, down = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new("L", (across * max(map(len, rows)) + _GAP, down * len(rows) + _GAP), 255)
    for row, images in enumerate(rows):
        for column, (caption, image) in enumerate(images.items()):
            left, top = _GAP + column * across, _GAP + row * down
            tile = Image.fromarray(np.round(255 * image.clip(0, 1)).astype(np.uint8))
            sheet.paste(tile.resize((_SIDE, _SIDE), Image.Resampling.NEAREST), (left, top + _CAPTION))
            ImageDraw.Draw(sheet).text((left, top), caption, 0, font_size=12, spacing=2)
    sheet.save(path, optimize=True)
