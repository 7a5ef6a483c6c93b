"""Works out the image's size and the length of a frame, which plain readings do not state."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spcam import walsh
from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import arrays, order_files
from spcam.files.options import PLAIN_SIZES, ReadOptions
from spcam.files.order_files import Listed
from spcam.files.table_layout import begins_well

_SMALL, _USUAL, _LARGE = walsh.SIZES


def all_on_place(order: str | Listed) -> int | None:
    """The place of pattern 0 in a frame, if it is shown."""
    places = np.flatnonzero(order.indices == 0).tolist() if isinstance(order, Listed) else [0]
    return places[0] if places else None


@dataclass(frozen=True)
class Framing:
    path: Path
    table: arrays.Table
    first_line: int
    options: ReadOptions
    messages: list[str]

    def find(self, order: str | Listed) -> tuple[int, Array]:
        """The size, and the indices of one frame."""
        size, listed, pairs = self._listed(order) if isinstance(order, Listed) else self._named(order)
        if pairs > len(listed):
            raise InputError(f"A frame cannot have {pairs} pairs: the order has {len(listed)}.")
        self._check_alignment(2 * pairs, all_on_place(order))
        return size, listed[:pairs]

    @property
    def _holds(self) -> str:
        return f"{len(self.table)} readings" + f" from line {self.first_line} on" * (self.first_line > 1)

    def _cut_off(self, evidence: str) -> InputError:
        return InputError(
            f"{self.path} seems to be cut off: it holds {self._holds}, {evidence}. "
            f"To use those that are there, give --frame-patterns {max(len(self.table) // 2, 1)}."
        )

    def _listed(self, order: Listed) -> tuple[int, Array, int]:
        size = self.options.size or order_files.infer_size(order, self.messages)
        listed, (pairs, odd) = len(order.indices), divmod(len(self.table), 2)
        if repeated := self.options.frame_patterns or self._period(min(pairs, listed), pairs % listed == 0):
            return size, order.indices, repeated
        if pairs >= listed:
            return size, order.indices, listed
        if len(self.table) == listed and not begins_well(self.table, all_on_place(order)):
            raise InputError(
                f"{self.path} holds {self._holds}, one for each index of the order. spcam needs two: "
                "the positive half and then the negative one. If they are signed coefficients, give "
                "--pairing differences."
            )
        wanted = self.options.patterns or listed
        if odd or not (wanted == pairs or (wanted < pairs and pairs.bit_count() == 1)):
            raise self._cut_off(f"and the order's {listed} pairs, if it is its own, need {2 * listed}")
        self.messages.append(f"It holds the first {pairs} of the order's {listed} pairs.")
        return size, order.indices, pairs

    def _named(self, name: str) -> tuple[int, Array, int]:
        options, (pairs, odd) = self.options, divmod(len(self.table), 2)
        is_whole_basis = pairs in (size**2 for size in PLAIN_SIZES)
        repeated = options.frame_patterns or self._period(min(pairs, 4 * _LARGE**2), is_whole_basis)
        if not repeated and pairs < (options.size or _USUAL) ** 2:
            if odd:
                raise self._cut_off("which is not a number of pairs")
            if pairs % 32 and pairs % 50 and pairs != options.patterns and not options.size:
                raise self._cut_off("which is neither a whole basis nor a round number of pairs")
        size = options.size or self._size(name, repeated or pairs)
        return size, order_files.get_named_order(name, size), repeated or min(pairs, size**2)

    def _size(self, name: str, pairs: int) -> int:
        """A whole basis has its own size, and a part of one has the usual size."""
        wanted, size, doubt = self.options.patterns, _USUAL, ""
        if pairs == _LARGE**2:
            size = _LARGE
        elif pairs > _USUAL**2:
            doubt = f"more than a basis of {_USUAL} x {_USUAL}, but not a whole one of {_LARGE} x {_LARGE}"
        elif pairs == _SMALL**2 and pairs not in (wanted, self.options.frame_patterns):
            size = _USUAL if wanted else _SMALL
            one, other = (
                np.divmod(order_files.get_named_order(name, n)[:pairs][:wanted], n) for n in (_SMALL, _USUAL)
            )
            if not np.array_equal(one, other):
                doubt = f"all of a {_SMALL} x {_SMALL} basis, or the start of a larger one"
        if pairs != size**2 and pairs >= 4 and not begins_well(self.table, 0, rows=slice(2 * pairs)):
            doubt = "and the first does not look like all-on and all-off"
        if doubt:
            raise InputError(
                f"{self.path} has {pairs} pairs in a frame, {doubt}. If they are positive and negative "
                f"halves in the order {name!r}, give --size {_SMALL}, {_USUAL} or {_LARGE}."
            )
        self.messages.append(f"Taken as {pairs} pairs of an image of {size} x {size}; --size overrides that.")
        return size

    def _period(self, pairs: int, is_whole: bool) -> int | None:
        """The length of a frame, if the all-on pair comes round within the first `pairs`.

        `is_whole` is whether the table's length is already explained by whole frames of the order.
        """
        totals = np.nan_to_num(arrays.summarise_table(self.table, 2 * pairs).totals, posinf=0, neginf=0)
        differences = totals[::2] - totals[1::2]
        contrast = np.abs(differences)
        # The light may change, so not every frame's all-on pair is among the brightest.
        period = int(np.gcd.reduce(np.flatnonzero(contrast > 0.7 * contrast.max(initial=0))))
        if period < 16:
            return None
        widest = np.maximum.reduceat(contrast, np.arange(0, pairs, period))
        leads = (contrast[::period] == widest) & (widest > 0)
        if not leads[0] or leads.mean() <= 0.7:
            return None
        # A pattern that matches the scene has high contrast too. Its negative half is not dark, though, and
        # the pairs after it do not repeat those after the all-on pair.
        is_dark = np.median(np.abs(totals[1::2][period::period] - totals[1])) < 0.05 * contrast[0]
        second = differences[period + 1 : 2 * period].astype(float)
        first = differences[1 : len(second) + 1].astype(float)
        repeats = len(second) >= 8 and first @ second > 0.7 * np.sqrt((first @ first) * (second @ second))
        if is_whole and len(leads) < 3:
            is_frame = is_dark and repeats and pairs % period == 0
        else:
            is_frame = is_dark or repeats or len(leads) > 4
        if not is_frame:
            return None
        self.messages.append(
            f"Its all-on pair comes round every {period} pairs; --frame-patterns overrides that."
        )
        return period

    def _check_alignment(self, frame_rows: int, all_on: int | None) -> None:
        """A reading too many or too few, or another file's order, shows in where the all-on pair falls."""
        table, ragged = self.table, len(self.table) % frame_rows > 0
        if all_on is None and ragged:
            raise InputError(
                f"{self.path} holds {self._holds}, not whole frames of {frame_rows}, and the order has no "
                "index 0. Check that the order is complete."
            )
        if all_on is None or frame_rows < 2 * all_on + 8:
            return
        starts = range(0, len(table) - 2 * all_on - 7, frame_rows)
        probed = [*starts[:2], *starts[2:][-1:]]
        good = [begins_well(table, all_on, rows=slice(at, at + frame_rows), margin=0.1) for at in probed]
        if (ragged and not all(good)) or (len(good) > 1 and good[0] and not any(good[1:])):
            raise InputError(
                f"{self.path} holds {self._holds}, and its frames of {frame_rows} do not all begin with the "
                "all-on pair. Check that the order is its own and complete, and that no reading is missing."
            )
        if not any(good):
            self.messages.append(
                "The pair of pattern 0 does not look like all-on followed by all-off. Check the order."
            )
