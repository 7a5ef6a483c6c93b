"""The default scene: a balloon and a sailing boat drifting past a lighthouse, drawn by code."""

import numpy as np

from spcam.arrays import Array

GRID = 128
FRAME_S = 0.25
_Y = ((np.arange(GRID, dtype=np.float32) + 0.5) / GRID)[:, None]
_X = _Y.T


def draw(frame: int) -> Array:
    """Linear red, green and blue, (3, GRID, GRID), from 0 to 1."""
    time_s = frame * FRAME_S
    picture = np.empty((3, GRID, GRID), np.float32)

    def paint(inside: Array, colour: tuple[float, float, float]) -> None:
        """`inside` is the distance from the edge, positive within; the edge is one cell wide."""
        cover = np.clip(np.broadcast_to(inside, (GRID, GRID)) * GRID + 0.5, 0, 1)
        rows = np.flatnonzero(cover.any(axis=1))
        band = picture[:, rows[0] : rows[-1] + 1]
        band += cover[rows[0] : rows[-1] + 1] * (np.array(colour, np.float32).reshape(3, 1, 1) - band)

    def disc(x: float, y: float, radius: float, squash: float = 1.0) -> Array:
        return np.asarray(radius - np.sqrt(((_X - x) / squash) ** 2 + (_Y - y) ** 2))

    def within(*distances: Array) -> Array:
        return np.asarray(np.minimum.reduce(np.broadcast_arrays(*distances)))

    dusk = np.minimum(_Y / 0.7, 1) ** 2
    for plane, top, horizon in zip(picture, (0.02, 0.07, 0.32), (0.55, 0.26, 0.20), strict=True):
        plane[:] = top + (horizon - top) * dusk
    paint(disc(0.84, 0.16, 0.095), (1.0, 0.92, 0.5))
    paint(_Y - 0.7, (0.01, 0.12, 0.3))
    paint(disc(0.08, 1.1, 0.4, 1.05), (0.25, 0.65, 0.1))

    tower = within(0.04 + 0.09 * (_Y - 0.42) - np.abs(_X - 0.16), _Y - 0.42, 0.76 - _Y)
    paint(tower, (0.95, 0.95, 0.95))
    paint(within(tower, 0.04 - np.abs(np.abs(_Y - 0.59) - 0.085)), (0.55, 0.01, 0.01))
    paint(disc(0.16, 0.385, 0.04), (1.0, 0.85, 0.1))

    x = 0.71 + 0.14 * float(np.sin(time_s / 7))
    paint(within(_Y - 0.83, 0.895 - _Y, 0.14 - 0.8 * (_Y - 0.83) - np.abs(_X - x)), (1.0, 0.42, 0.04))
    paint(within(x + 0.01 - _X, 0.81 - _Y, 0.5 * (_Y - 0.55) + _X - x), (0.95, 0.95, 0.9))
    paint(within(_X - x - 0.03, 0.81 - _Y, 0.5 * (_Y - 0.61) - _X + x + 0.03), (0.1, 0.8, 0.85))

    x, y = 0.46 - 0.11 * float(np.sin(time_s / 5)), 0.22 + 0.05 * float(np.sin(time_s / 3.1))
    neck = within(0.8 * (y + 0.23 - _Y) - np.abs(_X - x), _Y - y - 0.09, y + 0.19 - _Y)
    envelope = np.maximum(disc(x, y, 0.145), neck)
    paint(envelope, (0.9, 0.04, 0.3))
    paint(within(envelope, disc(x, y + 0.015, 0.17, 0.5)), (1.0, 0.8, 0.05))
    paint(within(envelope, disc(x, y + 0.015, 0.17, 0.18)), (0.05, 0.6, 0.25))
    paint(within(0.032 - np.abs(_X - x), 0.022 - np.abs(_Y - y - 0.235)), (0.85, 0.6, 0.3))
    return picture
