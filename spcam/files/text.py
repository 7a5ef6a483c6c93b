"""A table of numbers from a text file or a spreadsheet, however it was separated, titled and punctuated."""

import csv
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import spreadsheets
from spcam.files.limits import check_loaded

POLARITY_WORDS = dict.fromkeys(("+", "p", "pos", "positive", "plus", "on"), 1) | dict.fromkeys(
    ("-", "n", "neg", "negative", "minus", "off"), -1
)
_CHUNK_CHARACTERS = 2048  # a longer line is parsed in pieces, and only its ends decide the dialect
_MAX_BATCHED_CHARACTERS = 2**16  # NumPy's parser takes about 20 bytes for each character of a line
_SEPARATORS = ("\t", ";", "|", None, ",")  # None is any run of spaces; a tie goes to the earlier
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 50_000
_MAX_TEXT_COLUMNS = 8
_BATCH_VALUES = 256  # few, since one comment or missing value sends them all the slow way
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "#div/0!", "#value!", "#num!", "#ref!"}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d{3})*([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|[-+]?inf", re.IGNORECASE)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?") for mark, other in (",.", ".,")
}
_SMALL_WHOLE = re.compile(r"-?[1-9]\d{0,2}")
_COMMENT = re.compile(r"(#(?!N/A|[A-Z/0]+!)|%|//)\s*")
_GAP_IN_DIGITS = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}\b)")


class TextTable(NamedTuple):
    values: Array  # (rows, columns) float64, which a clock needs; NaN where a value is missing
    names: list[str]  # of the columns, if there is a header
    first_line: int
    messages: list[str]
    blank_rows: Array  # for each blank line amid the data, the index of the row that follows it


class _Line(NamedTuple):
    number: int
    text: str
    blank_count: int  # blank lines directly before it


@dataclass
class _Dialect:
    separator: str | None
    numeric: bytes  # for each field of a line of data, 1 if it is read
    thousands: str = ""
    polarity_field: int | None = None  # holds a word for each half
    polarity_signs: dict[str, int] | None = None  # 1 or -1 for each of those words, in lower case

    def cells(self, text: str) -> list[str]:
        return _split(text, self.separator)

    def first_cells(self, text: str) -> list[str]:
        return _split(next(_split_chunks(text, self.separator)), self.separator)

    def fits(self, text: str) -> bool:
        shape = bytearray(_inspect_line(text, self.separator)[1])
        if self.polarity_field is not None and len(shape) == len(self.numeric):
            shape[self.polarity_field] = 1
        return not _COMMENT.match(text) and shape == self.numeric

    def parse_clean(self, texts: list[str]) -> Array | None:
        """Their numbers, by NumPy's fast parser, if these lines or pieces hold nothing else."""
        if self.thousands or not all(map(str.strip, texts)):
            return None
        if self.separator != ",":
            texts = [text.replace(",", ".") for text in texts]
        try:
            return np.loadtxt(texts, delimiter=self.separator, comments=None, quotechar='"', ndmin=2)
        except ValueError:
            return None

    def parse_line(self, text: str) -> array[float]:
        """Raises ValueError, whose message completes "line N ...", unless this is a line of data."""
        numbers, field_count, width = array("d"), 0, len(self.numeric)
        for chunk in _split_chunks(text, self.separator):
            rows = self.parse_clean([chunk]) if len(text) > _CHUNK_CHARACTERS else None
            if rows is not None and 0 not in self.numeric[field_count : field_count + rows.size]:
                numbers.frombytes(rows.tobytes())
                field_count += rows.size
                continue
            for cell in _split_cells(chunk, self.separator):
                if field_count == self.polarity_field:
                    numbers.append(self._parse_polarity(cell))
                elif field_count < width and self.numeric[field_count]:
                    numbers.append(self._value(cell))
                field_count += field_count < width or bool(cell)
        if field_count < width and self.separator and text.rstrip(" ").endswith(self.separator):
            numbers.extend([math.nan] * self.numeric.count(1, field_count))
        elif field_count != width:
            raise ValueError(f"has {field_count} fields, where the other lines have {width}")
        return numbers

    def _parse_polarity(self, cell: str) -> int:
        if sign := (self.polarity_signs or {}).get(cell.lower()):
            return sign
        raise ValueError(f"holds {cell[:40]!r}, which is not one of the polarities in its column")

    def _value(self, cell: str) -> float:
        if cell.lower() in _MISSING:
            return math.nan
        thousands = min(",.", key=cell.rfind) if "," in cell and "." in cell else ""
        if self.thousands and _GROUPED[self.thousands].fullmatch(cell):
            thousands = self.thousands
        try:
            return float(cell.replace(thousands, "").replace(",", "."))
        except ValueError:
            raise ValueError(f"holds {cell[:40]!r}, which is not a number") from None


def read_table(path: Path, sheet: str | None = None, *, is_order: bool = False) -> TextTable:
    """`sheet` names a spreadsheet's sheet. Without it, `is_order` tells which kind of sheet to look for."""
    check_loaded(path, path.stat().st_size)
    is_spreadsheet = path.suffix.lower() in spreadsheets.SUFFIXES
    lines = _number_lines(
        spreadsheets.read_lines(path, sheet, is_order) if is_spreadsheet else _read_lines(path)
    )
    sample, characters = [], 0
    for line in lines:
        sample.append(line)
        characters += len(line.text)
        if len(sample) >= _SAMPLE_LINES or (characters > _SAMPLE_CHARACTERS and len(sample) > 8):
            break
    dialect = _dialect(path, [line for line in sample if not _COMMENT.match(line.text)])
    first = next(position for position, line in enumerate(sample) if dialect.fits(line.text))

    _check_last_title(path, sample[:first], dialect)

    values, stray, blank_rows = array("d"), None, array("q")
    width, is_all_numeric = dialect.numeric.count(1), 0 not in dialect.numeric
    data, batch_lines = chain(sample[first:], lines), max(_BATCH_VALUES // len(dialect.numeric), 1)
    while batch := list(islice(data, batch_lines)):
        if not stray and is_all_numeric and len(batch[0].text) < _MAX_BATCHED_CHARACTERS:
            rows = dialect.parse_clean([line.text.removesuffix(dialect.separator or "") for line in batch])
            if rows is not None and rows.shape == (len(batch), width):
                if batch[-1].number - batch[0].number + batch[0].blank_count >= len(batch):
                    for row, line in enumerate(batch, len(values) // width):
                        blank_rows.extend([row] * line.blank_count)
                values.frombytes(rows.tobytes())
                continue
        for line in batch:
            try:
                numbers = dialect.parse_line(line.text)
            except ValueError as error:
                if not stray and not _COMMENT.match(line.text):
                    stray = f"line {line.number} {error}"
                continue
            if stray:
                raise _build_stray_error(path, stray)
            blank_rows.extend([len(values) // width] * line.blank_count)
            if values:
                values.extend(numbers)
            else:
                values = numbers  # a file of one line is not copied
    if stray and not values:
        raise _build_stray_error(path, stray)
    table = np.frombuffer(values, np.float64).reshape(-1, width)
    messages = [f"The file's end is left out: {stray}."] if stray else []
    names = _names(sample[:first], dialect)
    if names and all(re.search(r"\d", name) for name in names):
        messages.append(f"The line that begins {names[0][:40]!r} is taken for a heading.")
    blanks = np.frombuffer(blank_rows, np.int64)
    return TextTable(table, names, sample[first].number, messages, blanks[blanks > 0])


def _build_stray_error(path: Path, stray: str) -> InputError:
    return InputError(f"{path}: {stray}. Correct it; write NaN for a reading that is missing.")


def _read_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for text in file:
            if "\0" in text:
                raise InputError(
                    f"{path} is neither UTF-8 text nor a format that spcam reads. Save text as UTF-8."
                )
            yield text


def _number_lines(texts: Iterator[str]) -> Iterator[_Line]:
    previous = 0
    for number, text in enumerate(texts, 1):
        if text.strip(' \t\n;,|"\x1a'):
            yield _Line(number, text.strip(" \n[]"), number - previous - 1)
            previous = number


def _split_chunks(text: str, separator: str | None) -> Iterator[str]:
    """Pieces of a line that hold whole cells. A short line is one piece."""
    start, boundary = 0, re.compile(re.escape(separator) if separator else r"\s+")
    while found := boundary.search(text, start + _CHUNK_CHARACTERS):
        if text.count('"', start, found.start()) % 2:  # inside quotes, where a comma may be decimal
            found = boundary.search(text, text.find('"', found.end()) % len(text))
        if not found:
            break
        yield text[start : found.start()]
        start = found.end()
    yield text[start:]


def _split_raw(text: str, separator: str | None) -> list[str]:
    if separator and '"' in text and len(text) // (text.count(separator) + 1) < 1000:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return text.split(separator)


def _split_cells(text: str, separator: str | None) -> list[str]:
    cells = _split_raw(text, separator)
    return [_GAP_IN_DIGITS.sub("", cell.strip().strip("\"'")).replace("\u2212", "-") for cell in cells]


def _split(text: str, separator: str | None) -> list[str]:
    cells = _split_cells(text, separator)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _shape(cells: list[str]) -> bytes:
    return bytes(bool(_NUMBER.fullmatch(cell)) or cell.lower() in _MISSING for cell in cells)


def _inspect_line(text: str, separator: str | None) -> tuple[list[str], bytes]:
    """The cells of a line's first piece, and its shape. Pieces between the ends are taken as numeric."""
    chunks = _split_chunks(text.rstrip(f" {separator or ''}"), separator)
    first, last, middle_count = next(chunks), None, 0
    for chunk in chunks:
        middle_count += 0 if last is None else len(_split_raw(last, separator))
        last = chunk
    if last is None:
        return (cells := _split(first, separator)), _shape(cells)
    cells = _split_cells(first, separator)
    return cells, _shape(cells) + b"\1" * middle_count + _shape(_split(last, separator))


def _dialect(path: Path, sample: list[_Line]) -> _Dialect:
    """The separator and the shape of line that account for the most numbers."""
    votes: Counter[tuple[str | None, bytes]] = Counter()
    for line in sample:
        for separator in _SEPARATORS:
            start = line.text[:_CHUNK_CHARACTERS]
            if len(start) < 100 or (separator in start if separator else len(start.split()) > 1):
                cells, shape = _inspect_line(line.text, separator)
                # Splitting "1,5;2,5" at its commas leaves numbers at both ends, but text between them.
                if separator != "," or not any(re.fullmatch(r"\d+[\s;|]+[-+]?\d+", cell) for cell in cells):
                    number_count = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
                    votes[separator, shape] += number_count * len(shape) // max(len(cells), 1)
                if separator and len(cells) > 1 and 0 not in shape:
                    break  # or the spaces in "1 581" would count as separators, and make more numbers
    if not any(votes.values()):
        raise InputError(f"{path} holds no numbers. Give a table of readings, or a format that spcam reads.")
    dialect = _Dialect(*votes.most_common(1)[0][0])
    data = [line for line in sample if dialect.fits(line.text)]
    if dialect.separator == "," and _commas_are_decimal(path, sample, data, dialect):
        dialect = _Dialect(None, b"\1")
        data = [line for line in sample if dialect.fits(line.text)]
    _check_words(path, data, dialect)
    dialect.thousands = _thousands_mark(path, data, dialect)
    if len(data) > 1:
        _find_polarity_field(sample, dialect)
    return dialect


def _find_polarity_field(sample: list[_Line], dialect: _Dialect) -> None:
    """Marks a column of words such as pos and neg, to be read as numbers."""
    # The first lines may be titles, and the last ones a footer.
    width = min(len(dialect.numeric), 2 * _MAX_TEXT_COLUMNS)
    rows = [dialect.first_cells(line.text) for line in sample[len(sample) // 4 : -2]]
    rows = [cells for cells in rows if len(cells) >= width]
    for field in range(width if len(rows) > 1 else 0):
        words = [cells[field].lower() for cells in rows]
        common = {word for word, count in Counter(words).items() if count > len(words) / 4}
        # Each pair has both words, so none comes three times in a row. A lone "-" is a missing number.
        is_paired = not any(len(set(words[at : at + 3])) == 1 for at in range(len(words) - 2))
        if common and common != {"-"} and common <= POLARITY_WORDS.keys():
            dialect.polarity_signs = POLARITY_WORDS
        elif len(common) == 2 and is_paired and not dialect.numeric[field]:
            dialect.polarity_signs = dict(zip(sorted(common), (-1, 1), strict=True))
        else:
            continue
        dialect.polarity_field = field
        dialect.numeric = dialect.numeric[:field] + b"\1" + dialect.numeric[field + 1 :]
        return


def _check_words(path: Path, data: list[_Line], dialect: _Dialect) -> None:
    """A few columns of text are labels. Text amid the numbers of a lone line is a spoilt reading."""
    words = [found.start() for found in re.finditer(b"\0", dialect.numeric)]
    amid = [field for field in words if dialect.numeric.find(1) < field < dialect.numeric.rfind(1)]
    if amid and (len(data) == 1 or len(words) > _MAX_TEXT_COLUMNS):
        cell = dialect.cells(data[0].text)[amid[0]]
        raise InputError(
            f"{path}: line {data[0].number} holds {cell[:40]!r} in field {amid[0] + 1}, not a number. "
            "Correct it; write NaN for a reading that is missing."
        )


def _commas_are_decimal(path: Path, sample: list[_Line], data: list[_Line], dialect: _Dialect) -> bool:
    """Whether "12,5" is one number. No whole number is written with a leading zero, as "12,05" would need."""
    if any('"' in line.text or "." in line.text for line in data):
        return False
    padded = next((line for line in data if re.search(r"\d,0\d+(,|\s*$)", line.text)), None)
    if dialect.numeric != b"\1\1" or any(", " in line.text for line in data):
        if padded:
            raise InputError(
                f"{path}: line {padded.number} seems to use commas both between numbers and within them. "
                "Save it with semicolons or tabs between the numbers."
            )
        return False
    lone = sum(bool(re.fullmatch(r"-?\d+", line.text)) for line in sample if line.number > data[0].number)
    if padded or lone > 1 or any("e" in line.text.lower() for line in data):
        return True
    names = [line for line in sample if line.number < data[0].number and len(dialect.cells(line.text)) == 2]
    if names or len(data) < 2 or sum(len(dialect.cells(line.text)[1]) > 1 for line in data) > len(data) / 2:
        return False
    raise InputError(
        f"{path}: {data[0].text!r} on line {data[0].number} may be one number or two. Use decimal points, "
        "or add a header line that names both columns."
    )


def _thousands_mark(path: Path, data: list[_Line], dialect: _Dialect) -> str:
    cells = [
        (line, column, cell)
        for line in data
        for column, cell in enumerate(compress(dialect.first_cells(line.text), dialect.numeric))
    ]
    for mark, other in (",.", ".,"):
        marked = [(line, cell) for line, _, cell in cells if mark in cell]
        grouped = [cell for _, cell in marked if _GROUPED[mark].fullmatch(cell)]
        if any(other in cell or cell.count(mark) > 1 for cell in grouped):
            return mark
        if not marked or len(grouped) < len(marked):
            continue
        # Fixed decimals are on every number, except in a column that counts. A few lines are channels.
        marks = {column for _, column, cell in cells if mark in cell}
        columns = marks if len(data) >= 16 else range(1, len(dialect.numeric))
        if any(column in columns and _SMALL_WHOLE.fullmatch(cell) for _, column, cell in cells):
            line, cell = marked[0]
            raise InputError(
                f"{path}: {cell!r} on line {line.number} may be a decimal or a number of thousands. "
                "Save the file without separators of thousands."
            )
    return ""


def _check_last_title(path: Path, titles: list[_Line], dialect: _Dialect) -> None:
    """A line between the header and the data is a spoilt row if its first cell has a digit."""
    if len(titles) < 2 or _COMMENT.match(titles[-1].text):
        return
    (_, header), (cells, shape) = (_inspect_line(line.text, dialect.separator) for line in titles[-2:])
    if len(header) == len(shape) == len(dialect.numeric) and 1 not in header and re.search(r"\d", cells[0]):
        try:
            dialect.parse_line(titles[-1].text)
        except ValueError as error:
            raise _build_stray_error(path, f"line {titles[-1].number} {error}") from None


def _names(titles: list[_Line], dialect: _Dialect) -> list[str]:
    for line in reversed(titles):
        cells = dialect.cells(_COMMENT.sub("", line.text, count=1))
        if len(cells) == len(dialect.numeric):
            return [cell for cell, numeric in zip(cells, dialect.numeric, strict=True) if numeric]
    return []
