"""Each named order against its definition, written out the slow way."""

import hashlib

import numpy as np
import pytest
from scipy import ndimage

from spcam import InputError, orders

pytestmark = pytest.mark.parametrize("size", [32, 64, 128])


def pairs(name, size):
    return [divmod(int(k), size) for k in orders.named_order(name, size)]


def by_regions(cells):
    return sorted(cells, key=lambda cell: ((cell[0] + 1) * (cell[1] + 1), cell))


@pytest.mark.parametrize("name", orders.NAMES)
def test_every_order_shows_each_pattern_once_and_all_on_first(name, size):
    order = orders.named_order(name, size)
    assert order[0] == 0 and sorted(order) == list(range(size**2))


def test_square_fills_each_square_before_the_next(size):
    order = pairs("square", size)
    for side in range(1, size + 1):
        shell = [(u, side - 1) for u in range(side - 1)] + [(side - 1, v) for v in range(side)]
        assert order[(side - 1) ** 2 : side**2] == shell


def test_zigzag_is_the_walk_of_jpeg(size):
    walk = []
    for total in range(2 * size - 1):
        downwards = [(u, total - u) for u in range(size) if 0 <= total - u < size]
        walk += downwards if total % 2 else downwards[::-1]
    assert pairs("zigzag", size) == walk
    assert [8 * u + v for u, v in walk[:15]] == [0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4]


def test_cake_cutting_counts_connected_regions(lab, size):
    order, matrix = pairs("cake-cutting", size), lab.walsh(size)
    assert order == by_regions(np.ndindex(size, size))
    patterns = [np.outer(matrix[u], matrix[v]) for u, v in order[:: size // 2]]
    regions = [ndimage.label(pattern > 0)[1] + ndimage.label(pattern < 0)[1] for pattern in patterns]
    assert regions == sorted(regions)


def test_russian_doll_completes_each_resolution(size):
    expected, side = [(0, 0)], 1
    while side < size:
        inner, outer = range(side), range(side, 2 * side)
        right = by_regions((u, v) for u in inner for v in outer)
        expected += right + [(v, u) for u, v in right] + by_regions((u, v) for u in outer for v in outer)
        side *= 2
    assert pairs("russian-doll", size) == expected
    assert expected[:9] == [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 0)]


def test_variance_puts_coarse_patterns_first(size):
    order = pairs("variance", size)
    assert set(order[:8]) >= {(0, 0), (0, 1), (1, 0)}
    assert max(max(cell) for cell in order[: size**2 // 64]) < size // 2


def test_random_never_changes(size):
    order = orders.named_order("random", size)
    digest = hashlib.sha256(order.astype("<i8").tobytes()).hexdigest()[:8]
    assert digest == {32: "f7d0b660", 64: "3e544f75", 128: "7a822b06"}[size]
    assert abs(np.corrcoef(order, np.arange(size**2))[0, 1]) < 0.1


def test_names_as_people_type_them(size):
    assert pairs("Russian Doll", size) == pairs("russian_doll", size) != pairs("ZIG-ZAG", size)
    with pytest.raises(InputError, match="Choose from"):
        orders.named_order("spiral", size)
