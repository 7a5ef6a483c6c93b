"""Tables with named columns, spreadsheets, MATLAB containers and long lines."""

import struct
import tracemalloc

import h5py
import numpy as np
import openpyxl
import pytest
from scipy.io import savemat

import spcam
from spcam.files import text
from spcam.orders import named_order

ORDER = named_order("zigzag", 32)
SHUFFLED = np.random.default_rng(3).permutation(1024)


@pytest.fixture(scope="module")
def readings(lab):
    return lab.measure_discs(ORDER)


@pytest.fixture
def open_columns(tmp_path):
    def open_columns(header, columns, /, order=ORDER, **options):
        rows = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
        (tmp_path / "table.csv").write_text("\n".join([header, *rows]))
        return spcam.open(tmp_path / "table.csv", order, **options)

    return open_columns


def assert_readings(recording, expected):
    np.testing.assert_array_equal(recording.raw().counts, np.float32(expected).reshape(len(expected), -1))


@pytest.mark.parametrize(
    "flags", [("positive", "negative"), ("+", "-"), ("Licht", "Gegenlicht"), (1, -1), (0, 1)], ids=str
)
@pytest.mark.parametrize("layout", ["alternating", "negative first", "blocks"])
def test_polarity_column_arranges_the_halves(lab, open_columns, flags, layout):
    if flags[0] == "Licht" and layout == "blocks":
        flags = ("P", "N")  # in blocks, only known words tell a polarity from any other label
    readings, rows = lab.measure_discs(SHUFFLED), np.arange(2048)
    rows = {"alternating": rows ^ (rows >> 1 & 1), "negative first": rows ^ 1}.get(
        layout, np.argsort(rows % 2, stable=True)
    )
    means = readings[rows]
    columns = [SHUFFLED[rows // 2], np.array(flags)[rows % 2], means, means**0.5, means - 30, [125] * 2048]
    header = "hadamard_row,polarity,mean_adc,std_adc,min_adc,n_samples"
    assert_readings(open_columns(header, columns, SHUFFLED), readings)


def test_missing_row_of_a_polarity_table_is_refused(open_columns, readings):
    columns = [np.delete(column, 301) for column in (["pos", "neg"] * 1024, readings)]
    with pytest.raises(spcam.InputError, match=r"readings 300 and 301.* same polarity"):
        open_columns("polarity,signal", columns)


@pytest.mark.parametrize(("column", "row"), [(1, 0), (1, 600), (2, 0), (2, 600)])
def test_spoilt_cell_is_located(open_columns, readings, column, row):
    columns = [range(2048), ["pos", "neg"] * 1024, readings.tolist()]
    columns[column][row] = "12x"
    with pytest.raises(spcam.InputError, match=f"line {row + 2} holds '12x'"):
        open_columns("index,polarity,signal", columns)


def test_order_from_a_column(lab, open_columns):
    readings = lab.measure_discs(SHUFFLED)
    recording = open_columns("pattern,signal", [SHUFFLED.repeat(2), readings], "pattern")
    assert recording.setup.order.tolist() == SHUFFLED.tolist()


@pytest.mark.parametrize("header", ["time,signal,temperature", "Zeit,Spannung,Fühler", ""])
@pytest.mark.parametrize("level", [21.5, 2e6])
@pytest.mark.parametrize("order", [ORDER, "zigzag"], ids=["list", "name"])
def test_another_sensor_is_not_light(open_columns, readings, header, level, order):
    temperature = np.random.default_rng(0).normal(level, level / 10, 2048)
    assert_readings(
        open_columns(header, [np.arange(2048) / 700, readings, temperature], order, size=32), readings
    )


def test_columns_by_name_or_number(open_columns, readings):
    header, columns = "time,A,max B", [np.arange(2048), readings, 2 * readings]
    assert_readings(open_columns(header, columns, columns="max b"), 2 * readings)
    assert_readings(open_columns(header, columns, columns=["3", "A"]), np.c_[2 * readings, readings])
    with pytest.raises(spcam.InputError, match=r"no numeric column 'C'.*'time', 'A', 'max B'"):
        open_columns(header, columns, columns="C")


@pytest.mark.parametrize(
    ("header", "positions"),
    [("pos,neg,diff", [0, 1, 2]), ("", [0, 1, 2]), ("delta,I- (V),I+ (V)", [2, 1, 0]), ("a,b,c", [0, 1, 2])],
)
@pytest.mark.parametrize("order", [ORDER, "zigzag"], ids=["list", "name"])
def test_a_row_for_each_pair_with_its_difference(open_columns, readings, header, positions, order):
    columns = np.array([readings[::2], readings[1::2], readings[::2] - readings[1::2]])
    assert_readings(open_columns(header, columns[positions], order, size=32), readings)


@pytest.mark.parametrize("rows", [[700], [701], [10, 1501]])
@pytest.mark.parametrize("blank", ["", '""'])
def test_blank_cell_is_a_missing_reading(open_columns, readings, rows, blank):
    column = [blank if row in rows else value for row, value in enumerate(readings)]
    expected = np.delete(readings.reshape(-1, 2), np.array(rows) // 2, axis=0).ravel()
    assert_readings(open_columns("signal", [column]), expected)
    assert_readings(open_columns("", [column], "zigzag", size=32), expected)


def test_blank_lines_between_frames_are_not_readings(open_columns, readings):
    recording = open_columns("", [[*readings, "", *readings, "", *readings]])
    assert recording.frames == 3 and not recording.frame_warnings


@pytest.mark.parametrize("position", [64, 128, 192])
@pytest.mark.parametrize("share", [0.72, 1.0])
@pytest.mark.parametrize("frame_count", [1, 2])
def test_strong_pattern_does_not_end_a_frame(lab, open_columns, position, share, frame_count):
    bars = np.outer(lab.walsh(16)[position // 16], np.ones(16))[..., None]
    scene = 1000 * (1 + share * bars) + 20 * lab.make_discs(16)
    readings = np.tile(lab.readings(scene, np.arange(256))[:, 0], frame_count)
    recording = open_columns("", [readings], np.arange(256))
    assert (recording.frames, recording.setup.patterns) == (frame_count, 256)


def test_spreadsheet(tmp_path, readings):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Lamp", 12])
    sheet = workbook.create_sheet("Run 1")
    values = (readings / 1000).round(3)  # three decimals, like a separator of thousands
    values[1] = 0
    for row in [["Wing, 3 March"], [], [None, "time", "signal (V)"]]:
        sheet.append(row)
    for row, value in enumerate(values):
        sheet.append([None, row / 700, None if row == 9 else value])
    workbook.create_sheet("order").append(ORDER.tolist())
    workbook.save(path := tmp_path / "run.xlsx")
    assert_readings(spcam.open(path, path), np.delete(values, [8, 9]))
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(spcam.InputError, match=r"Run 1, order, Run 1 Copy.*--variable"):
        spcam.open(path, ORDER)
    assert spcam.open(path, ORDER, variable="Run 1").setup.patterns == 1024
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(spcam.InputError, match="damaged"):
        spcam.open(path, ORDER)


def encode_matlab_object():
    """A variable of class mxOPAQUE, as MATLAB stores a table or a datetime. SciPy cannot write one."""

    def encode(data_type, data):
        return struct.pack("<2I", data_type, len(data)) + data + bytes(-len(data) % 8)

    def encode_flags(matlab_class):
        return encode(6, struct.pack("<2I", matlab_class, 0))

    reference = encode(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    matrix = encode(14, encode_flags(13) + encode(5, struct.pack("<2i", 6, 1)) + encode(1, b"") + reference)
    names = b"".join(encode(1, name) for name in (b"started", b"MCOS", b"datetime"))
    return encode(14, encode_flags(17) + names + matrix)


@pytest.mark.parametrize("suffix", [b"", encode_matlab_object()], ids=["plain", "with an object"])
def test_matlab_structs_and_objects(tmp_path, readings, suffix):
    path, nm = tmp_path / "run.mat", [500.0, 600.0]
    spectra = np.c_[readings, 2 * readings]
    for variables, expected in [
        ({"readings": readings, "F": np.ones((16, 16))}, readings),
        ({"run": {"title": "wing", "raw": {"y": spectra, "lambda": nm}, "order": ORDER}}, spectra),
        ({"pos": readings[::2], "neg": readings[1::2], "diff": readings[::2] - readings[1::2]}, readings),
        ({"run": np.array([(row,) for row in spectra], [("spectrum", object)])}, spectra),
    ]:
        savemat(path, variables)
        path.write_bytes(path.read_bytes() + suffix)
        assert_readings(spcam.open(path, ORDER), expected)


def test_matlab_73(tmp_path, readings):
    path, spectra = tmp_path / "run.mat", np.c_[readings, 2 * readings]
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values, matlab_class in [
            ("run/first", spectra, "double"),
            ("run/second", spectra + 1, "double"),
            ("run/title", np.arange(65, 91, dtype="u2")[None], "char"),
            ("#refs#/a", spectra, "double"),
            ("wavelengths", np.array([[500.0, 600.0]]), "double"),
            ("order", ORDER[None], "int64"),
        ]:
            file.create_dataset(name, data=values.T, compression="gzip").attrs["MATLAB_class"] = np.bytes_(
                matlab_class
            )
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with pytest.raises(spcam.InputError, match=r"arrays: order, run.first, run.second, wavelengths\. "):
        spcam.open(path, path)
    for variable in ("run.first", "first"):
        recording = spcam.open(path, path, variable=variable)
        assert_readings(recording, spectra)
        assert recording.setup.wavelengths_nm.tolist() == [500, 600]


@pytest.mark.parametrize(
    ("separator", "template", "decimal"),
    [("\t", "{}", ","), (",", "{}", "."), (", ", "{}", "."), ("  ", "{}", "."), (",", '"{}"', ",")],
)
def test_long_line_takes_little_memory(tmp_path, separator, template, decimal):
    values = np.random.default_rng(0).normal(0, 1000, 40_000).round(4)
    values[20_000] = np.nan
    cells = [template.format(f"{value:.4f}".replace(".", decimal)) for value in values]
    size_bytes = (path := tmp_path / "line.txt").write_text(separator.join(["run", *cells, "end"]))
    tracemalloc.start()
    try:
        table = text.read_table(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(table.values, values[None])
    assert peak_bytes < 5 * size_bytes


def test_thousands_beside_a_decimal_point(tmp_path):
    (path := tmp_path / "table.txt").write_text("0.0;3.166,65\n0,5;1.374\n1;12,5\n")
    assert text.read_table(path).values.tolist() == [[0, 3166.65], [0.5, 1374], [1, 12.5]]


def test_text_amid_a_long_line_is_refused(tmp_path):
    (path := tmp_path / "line.txt").write_text(";".join(["1.5"] * 5000 + ["oops"] + ["1.5"] * 5000))
    with pytest.raises(spcam.InputError, match="line 1 holds 'oops'"):
        text.read_table(path)
