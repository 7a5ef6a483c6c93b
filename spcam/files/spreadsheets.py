"""A spreadsheet's rows as tab-separated lines, so that it is interpreted exactly as a text table is."""

import re
from collections.abc import Iterator
from pathlib import Path

from spcam.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ORDER_SHEET = re.compile(r"order|indices", re.IGNORECASE)
_MIN_NUMBERS = 16  # a sheet with fewer holds notes or settings


def read_lines(path: Path, sheet: str | None, is_order: bool) -> Iterator[str]:
    """Without `sheet`, the only sheet of numbers whose name says, or does not say, that it is an order."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in names
                if sheet in (None, name)
            }
    except CalamineError as error:
        raise ValueError(error) from error
    found = list(sheets)
    if len(found) > 1:
        found = [
            name
            for name, rows in sheets.items()
            if sum(isinstance(cell, int | float) for row in rows for cell in row) >= _MIN_NUMBERS
        ]
        found = [name for name in found if bool(_ORDER_SHEET.search(name)) == is_order] or found
    if len(found) != 1:
        remedy = "Name the order's sheet 'order'" if is_order else "Name that of the readings with --variable"
        raise InputError(f"{path} holds these sheets: {', '.join(names)}. {remedy}.")
    for row in sheets[found[0]]:
        yield "\t".join(map(_format_cell, row))


def _format_cell(cell: object) -> str:
    # Exponent notation cannot be mistaken for a number with a separator of thousands.
    return f"{cell!r}e0" if re.fullmatch(r"-?\d+\.\d{3}", repr(cell)) else " ".join(str(cell).split())
