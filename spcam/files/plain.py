"""Plain readings from a home-built rig: text, .npy, .npz or .mat."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import arrays, bases, columns, limits, order_files, pairing, table_layout, text, variables
from spcam.files.framing import Framing, all_on_place
from spcam.files.imported import ImportedRecording
from spcam.files.options import ReadOptions
from spcam.files.order_files import Listed
from spcam.files.plausibility import Interpretation
from spcam.files.variables import Variable
from spcam.stream import Setup

FORMAT = "plain readings"
_WAVELENGTHS = re.compile(r"wave|lambda|^wl|nm$", re.IGNORECASE)
_NOT_READINGS = re.compile(r"order|^ind|idx|^time|^t$", re.IGNORECASE)
_READINGS = re.compile(r"(readings?|measurements?|signals?|counts|spectra|data)", re.IGNORECASE)
_MAX_LISTED_VARIABLES = 40


class _Contents(NamedTuple):
    fetch: Callable[[], Array]
    headings: Array | list[str]  # whatever may give the channels' wavelengths
    text_table: text.TextTable | None = None


def read(path: Path, found: dict[str, Variable], options: ReadOptions) -> ImportedRecording:
    """`found` lists the variables of a .npz or .mat file."""
    messages: list[str] = []
    try:
        return _read(path, _read_contents(path, found, options.variable, messages), options, messages)
    except InputError as error:  # the cause is often something that was assumed on the way
        error.args = (" ".join([str(error), *messages]),)
        raise


def _read(path: Path, contents: _Contents, options: ReadOptions, messages: list[str]) -> ImportedRecording:
    shape = _as_table(path, contents.fetch()).shape
    if options.order is None:
        raise InputError(
            f"{path} holds plain readings, {' by '.join(map(str, shape))}, but not their patterns. "
            f"Give --order, as a file of Walsh indices or as one of: {', '.join(order_files.NAMES)}."
        )
    order = _resolve_order(contents, options, messages)
    frame_pairs = options.frame_patterns or (len(order.indices) if isinstance(order, Listed) else None)
    if contents.text_table or options.columns:
        contents = _select_cells(path, contents, order, options, messages)
    table, wavelengths_nm = _arrange_readings(path, contents, order, frame_pairs, options, messages)
    arrangement, basis = options.pairing or "interleaved", options.basis or "walsh"
    if not options.force:
        totals = arrays.summarise_table(table, min(len(table), pairing.PROBED_READINGS)).totals
        pairing.check_pairing(path, totals, arrangement, frame_pairs, all_on_place(order))
    first_line = contents.text_table.first_line if contents.text_table else 1
    side, frame = Framing(path, table, first_line, options, messages).find(order)
    indices, size = bases.walsh_order(path, frame, side, basis, messages)
    setup = Setup(
        size=size,
        order=indices,
        patterns=len(indices),
        channels=table[:1].size,
        wavelengths_nm=wavelengths_nm,
    )
    order_name = order if isinstance(order, str) else None
    given = Interpretation(frame, side, basis, arrangement, order_name=order_name)
    return ImportedRecording(
        path, FORMAT, setup, table, options, dark_offset=False, messages=messages, interpretation=given
    )


def _resolve_order(contents: _Contents, options: ReadOptions, messages: list[str]) -> str | Listed:
    """The order may also be the name of one of the table's own columns."""
    order, table = options.order, contents.text_table
    assert order is not None
    if table and isinstance(order, str) and order in table.names and not Path(order).exists():
        order = table.values[:, table.names.index(order)]
    return order_files.resolve(order, messages)


def _select_cells(
    path: Path, contents: _Contents, order: str | Listed, options: ReadOptions, messages: list[str]
) -> _Contents:
    """Restores blank cells, and keeps the columns of light."""
    values, table = _as_table(path, contents.fetch()), contents.text_table
    if table and len(table.blank_rows):
        lengths = [len(order.indices)] if isinstance(order, Listed) else [32, 50]
        rows_per_pair = (1, 2) if values.shape[1] > 1 or options.pairing == "differences" else (2,)

        def is_whole(row_count: int) -> bool:
            frame_pairs = filter(None, [*lengths, options.frame_patterns, options.patterns])
            return any(row_count % (pairs * rows) == 0 for pairs in frame_pairs for rows in rows_per_pair)

        if is_whole(len(values) + len(table.blank_rows)) and not is_whole(len(values)):
            messages.append(f"Blank lines amid the data are missing readings: {len(table.blank_rows)}.")
            values = np.insert(values, table.blank_rows, np.nan, axis=0)
    names = table.names if table else []
    values, names = columns.select_light_columns(path, values, names, options.column_names, messages)
    return _Contents(lambda: values, names, table)


def _arrange_readings(
    path: Path,
    contents: _Contents,
    order: str | Listed,
    frame_pairs: int | None,
    options: ReadOptions,
    messages: list[str],
) -> tuple[arrays.Table, Array | None]:
    """The table (readings, channels) with each positive half first, and its wavelengths."""
    fetch, headings, text_table = contents
    values, all_on, arrangement = fetch(), all_on_place(order), options.pairing or "interleaved"
    flat = _as_table(path, values)
    rows_per_pair = 1 if arrangement == "differences" else 2
    if arrangement == "differences" and pairing.is_square_basis(flat) and not options.readings_in:
        flat = flat.reshape(-1, 1)
    elif arrangement != "differences" and not options.force:
        pairing.check_square_table(path, flat)

    def fits(row_count: int) -> bool:
        pairs = row_count / rows_per_pair
        return pairs > 0 and (pairs % (frame_pairs or 1) == 0 or pairs == options.patterns)

    direction = "rows" if values.squeeze().ndim == 3 else options.readings_in
    is_adjacent = arrangement in ("interleaved", "alternating")
    layout = table_layout.find(path, flat, direction, fits, all_on if is_adjacent else None)
    limits.check_table(path, *layout(flat).shape)
    readings = pairing.interleave_halves(path, layout(flat), arrangement, frame_pairs, all_on)
    if layout.direction == "columns" and isinstance(headings, list):
        headings = []  # they head the readings, not the channels
    if layout.header and not len(headings):
        headings = layout.oriented(flat)[0]
    channel_count = readings.shape[1]
    live = slice(None) if options.columns else table_layout.light_channels(readings)
    wavelengths_nm = table_layout.wavelengths(headings, channel_count, live)
    is_narrow = 1 < channel_count <= columns.MAX_NARROW_COLUMNS
    if text_table and is_narrow and wavelengths_nm is None and not options.columns:
        channels = np.arange(channel_count)[live]
        is_responsive = columns.find_responsive_channels(readings[:, live], all_on)
        if not is_responsive.all():
            names = headings[-channel_count:] if isinstance(headings, list) else []
            unresponsive = columns.quote_names(names, channels[~is_responsive].tolist())
            messages.append(f"No response to the patterns in {unresponsive}; --columns overrides that.")
            live = channels[is_responsive]
    first_frame = slice(2 * frame_pairs if frame_pairs else None)  # the next may be brighter
    swapped = table_layout.begins_well(
        arrays.MappedTable(lambda: readings, live), all_on, -1, first_frame, margin=0
    )
    if arrangement == "interleaved" and np.may_share_memory(readings, values):
        table = arrays.MappedTable(lambda: layout(_as_table(path, fetch())), live, swapped)
    else:  # laying it out took a copy, which is not to be made again for every read
        table = arrays.MappedTable(lambda: readings, live, swapped)
    if min(flat.shape) > 1 or layout.header:
        messages.append(layout.describe(len(table), table[:1].size))
    if others := channel_count - table[:1].size:
        messages.append(f"Left out as empty, or as counters or labels: {others} more.")
    if swapped:
        messages.append(
            "All-off reads higher than all-on: the detector inverts, or negative halves come first. "
            "The halves of each pair are exchanged."
        )
    return table, wavelengths_nm


def _read_contents(
    path: Path, found: dict[str, Variable], requested: str | None, messages: list[str]
) -> _Contents:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return _Contents(lambda: arrays.map_npy(path), [])
    if suffix not in variables.SUFFIXES:
        table = text.read_table(path, requested)
        messages += table.messages
        return _Contents(lambda: table.values, table.names, table)
    found = {name: variable for name, variable in found.items() if variable.is_numeric}
    fields = {name: name.rpartition(".")[2] for name in found}
    axes = [
        name for name in found if _WAVELENGTHS.search(fields[name]) and found[name].size in found[name].shape
    ]
    headings = found[axes[0]].load().ravel() if axes else np.empty(0)
    if requested:
        names = [requested] if requested in found else [name for name in found if fields[name] == requested]
    else:
        large = [name for name in found if found[name].size >= 16 and name not in axes]
        names = [name for name in large if not _NOT_READINGS.search(fields[name])]
        vectors = [name for name in names if found[name].size in found[name].shape]
        vectors = [name for name in vectors if not columns.is_auxiliary(fields[name])]
        halves = columns.find_halves([fields[name] for name in vectors])
        if halves and len(halves[0]) == 1:
            positive, negative = (vectors[half[0]] for half in halves)
            if found[positive].size == found[negative].size:
                messages.append(f"The positive halves are {positive!r}, and the negative ones {negative!r}.")
                pairs = np.stack([found[positive].load(), found[negative].load()], axis=1).ravel()
                return _Contents(lambda: pairs, [])
        if (
            len(names) > 1
            and len(named := [name for name in names if _READINGS.fullmatch(fields[name])]) == 1
        ):
            names = named
            messages.append(f"The readings are taken from {names[0]!r}; --variable overrides that.")
    if len(names) != 1:
        listed = ", ".join(list(found)[:_MAX_LISTED_VARIABLES]) or "none"
        objects = " MATLAB tables and other objects are not read: save plain arrays." * (suffix == ".mat")
        raise InputError(f"{path} holds these arrays: {listed}. Name the readings with --variable.{objects}")
    if suffix == ".npz":
        return _Contents(arrays.Unpacked(path, names[0]).map, headings)
    values = found[names[0]].load()
    return _Contents(lambda: values, headings)


def _as_table(path: Path, values: Array) -> Array:
    """Two axes; (frames, readings, channels) is one frame after another."""
    values = values.squeeze()
    if values.dtype.kind not in "iuf" or not 1 <= values.ndim <= 3 or values.size < 2:
        raise InputError(
            f"{path} holds no table of readings: it has {values.size} value(s) of type {values.dtype}, on "
            f"{values.ndim} axes. Give numbers on 1 to 3 axes."
        )
    if values.ndim == 3 and not values.flags.c_contiguous:
        limits.check_loaded(path, values.nbytes)
    return values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
