"""A table of results."""

from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | float]]
    decimals: int = 2

    def markdown(self) -> str:
        cells = [[c if isinstance(c, str) else f"{c:.{self.decimals}f}" for c in row] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(self.header, *cells, strict=True)]
        lines = [
            "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
            for row in (self.header, ["-" * width for width in widths], *cells)
        ]
        return "\n".join([self.title, "", *lines, ""])
