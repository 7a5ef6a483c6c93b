import numpy as np
import pytest
from scipy.io import savemat
from scipy.linalg import hadamard

import spcam
from spcam.files import arrays, limits
from spcam.orders import named_order
from spcam.stream import Pairs

ORDER = named_order("zigzag", 32)[:136]
NM = [450.5, 550.25, 650.0]


@pytest.fixture(scope="module")
def counts(lab):
    return (lab.readings(lab.scene(32, 3), ORDER, dark=20) * 0.37).round(4).astype("f4")


def lines(table, separator, decimal=".", form="{:.4f}"):
    return "".join(separator.join(form.format(x).replace(".", decimal) for x in row) + "\n" for row in table)


def opened(tmp_path, content, order=ORDER, name="readings.txt", **options):
    path = tmp_path / name
    if isinstance(content, np.ndarray):
        np.save(path := path.with_suffix(".npy"), content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return spcam.open(path, order, **options)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize(
    ("separator", "decimal"),
    [(",", "."), (", ", "."), (";", ","), ("\t", ","), ("\t", "."), ("  ", ","), (" ", "."), ("|", ".")],
)
def test_separators_and_directions_make_no_difference(tmp_path, counts, separator, decimal, across, channels):
    table = counts[:, :channels]
    raw = opened(tmp_path, lines(table.T if across else table, separator, decimal)).raw()
    np.testing.assert_array_equal(raw.counts, table)
    np.testing.assert_array_equal(raw.indices, ORDER)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "dress",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Run 3 of 2024; lamp at 12 V\nExposure;10\n\n" + text,
        lambda text: "# made by hand\n" + text.replace("\n", "\n\n;;\n") + "# end\n",
        lambda text: text.replace("\n", ";\n") + "End of data\n",
        lambda text: '"' + text.strip().replace(";", '";"').replace("\n", '"\n"') + '"',
        lambda text: "Grün é\n".encode("cp1252") + text.encode(),
        lambda text: "272\n" + text,
        lambda text: "".join(f"{n};{line}\n" for n, line in enumerate(text.splitlines())),
        lambda text: "".join(f"{'pos' if n % 2 else 'neg'};{x}\n" for n, x in enumerate(text.splitlines())),
        lambda text: "".join(f"{n // 2};;{line}\n" for n, line in enumerate(text.splitlines())),
    ],
)
def test_files_as_people_save_them(tmp_path, counts, dress, channels):
    table = counts[:, :channels]
    np.testing.assert_array_equal(opened(tmp_path, dress(lines(table, ";", ","))).raw().counts, table)


@pytest.mark.parametrize(
    "header",
    ["Zeit,450.5,550.25,650", ",450.5,550.25,650", "# t,450.5 nm,550.25 nm,6.5e2 nm", "0,450.5,550.25,650"],
)
def test_wavelengths_come_from_the_header(tmp_path, counts, header):
    timed = np.c_[np.arange(len(counts)) / 700, counts]
    recording = opened(tmp_path, header + "\n" + lines(timed, ","))
    assert recording.setup.wavelengths_nm.tolist() == NM
    np.testing.assert_array_equal(recording.raw().counts, counts)


@pytest.mark.parametrize("header", ["", "nm\t" + "\t".join(f"Pattern {n}" for n in range(272))], ids=len)
def test_wavelengths_come_from_the_first_column(tmp_path, counts, header):
    recording = opened(tmp_path, header + "\n" + lines(np.c_[NM, counts.T], "\t"))
    assert recording.setup.wavelengths_nm.tolist() == NM
    np.testing.assert_array_equal(recording.raw().counts, counts)


def test_an_empty_column_or_heading_costs_nothing_else(tmp_path, counts):
    body = lines(counts, ",")
    indented = "".join(f",{line}\n" for line in ["450.5,550.25,650", *body.splitlines()])
    assert opened(tmp_path, indented).setup.wavelengths_nm.tolist() == NM
    np.testing.assert_array_equal(opened(tmp_path, "red,,blue\n" + body).raw().counts, counts)


def test_named_label_columns_are_not_light(tmp_path, counts):
    table = np.c_[ORDER.repeat(2), np.arange(272) % 2, counts[:, 0]]
    recording = opened(tmp_path, "Pattern,Sign,U (V)\n" + lines(table, ","))
    np.testing.assert_array_equal(recording.raw().counts, counts[:, :1])


@pytest.mark.parametrize("width", [2, 8])
def test_one_channel_wrapped_over_lines(tmp_path, counts, width):
    recording = opened(tmp_path, lines(counts[:, 0].reshape(-1, width), " "))
    np.testing.assert_array_equal(recording.raw().counts, counts[:, :1])


def test_a_row_or_a_column_for_each_half(tmp_path, counts):
    halves = counts[:, 0].reshape(-1, 2)
    for text in (lines(halves.T, ","), ",pos,neg\n" + lines(np.c_[np.arange(136), halves], ",")):
        np.testing.assert_array_equal(opened(tmp_path, text).raw().counts, counts[:, :1])


def test_commas_in_numbers(tmp_path, counts):
    whole = (3 * counts[:, :2]).round()
    np.testing.assert_array_equal(opened(tmp_path, lines(whole, ",", form="{:.0f}")).raw().counts, whole)
    np.testing.assert_array_equal(opened(tmp_path, lines(whole, "\t", form="{:,.1f}")).raw().counts, whole)
    spaced = lines(whole, "\t", form="{:,.0f}").replace(",", " ")
    np.testing.assert_array_equal(opened(tmp_path, spaced).raw().counts, whole)
    for text, cause in [
        (lines(np.where(whole < 1000, 20, whole), "\t", form="{:,.0f}"), "thousands"),
        ("about " + lines(whole, "\t"), "'about .* is taken for a heading"),
        (lines(counts[:, :1], "", ",", "{:.1f}"), "one number or two"),
        (lines(whole, "\t", form="{:,.0f}"), "thousands"),
        (lines(counts, ",", ","), "both between numbers and within"),
    ]:
        with pytest.raises(spcam.InputError, match=cause):
            opened(tmp_path, text)


@pytest.mark.parametrize("across", [False, True])
def test_a_square_table_is_settled_by_its_all_on_pair(lab, tmp_path, across):
    table = lab.readings(lab.scene() * np.hanning(274)[1:-1], ORDER, dark=9).astype("f4")
    np.testing.assert_array_equal(opened(tmp_path, table.T if across else table).raw().counts, table)


def test_a_table_that_settles_nothing_asks(tmp_path):
    table = np.full((272, 272), 5, "f4") + np.eye(272, k=9, dtype="f4")
    with pytest.raises(spcam.InputError, match="--readings-in"):
        opened(tmp_path, table)
    recording = opened(tmp_path, table, readings_in="columns", force=True)
    np.testing.assert_array_equal(recording.raw().counts, table.T)
    assert "does not look like all-on" in recording.messages[-1]


def test_arrays_in_matlab_and_numpy_files(tmp_path, counts):
    savemat(tmp_path / "a.mat", {"y": counts.T, "lambda_nm": NM, "order": ORDER, "exposure": 3})
    np.savez(tmp_path / "a.npz", first=counts + 1, second=counts)
    recording = spcam.open(tmp_path / "a.mat", tmp_path / "a.mat")
    assert recording.setup.wavelengths_nm.tolist() == NM
    np.testing.assert_array_equal(recording.raw().counts, counts)
    with pytest.raises(spcam.InputError, match=r"first, second.*--variable"):
        spcam.open(tmp_path / "a.npz", ORDER)
    np.testing.assert_array_equal(
        spcam.open(tmp_path / "a.npz", ORDER, variable="second").raw().counts, counts
    )
    stacked = opened(tmp_path, np.asfortranarray([counts, 2 * counts]))
    assert stacked.frames == 2 and np.array_equal(stacked.raw(-1).counts, 2 * counts)


HALVES = (2 * ORDER[:, None] + [0, 1]).ravel()


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(str, ORDER)),
        "Walsh index\r\n" + ",".join(map(str, ORDER)),
        str(ORDER.tolist()),
        lines(ORDER[:, None], "", form="{:.18e}"),
        "position,k\n" + lines(np.c_[np.arange(136), ORDER], ",", form="{}"),
        lines(np.c_[ORDER, np.arange(1, 137)], ";", form="{}"),
        " ".join(map(str, ORDER + 1)),
        " ".join(map(str, ORDER.repeat(2))),
        "".join(f"{number};" for number in HALVES),
    ],
    ids=range(9),
)
def test_order_files(tmp_path, counts, text):
    (tmp_path / "order.txt").write_text(text)
    recording = opened(tmp_path, counts, tmp_path / "order.txt")
    assert recording.setup.size == 32 and recording.setup.order.tolist() == ORDER.tolist()


def test_the_order_file_of_spas(tmp_path, counts):
    np.savez(tmp_path / "order.npz", pattern_order=HALVES.astype("u2"), pos_neg=True)
    assert opened(tmp_path, counts, tmp_path / "order.npz").setup.order.tolist() == ORDER.tolist()


def test_an_order_without_the_all_on_pair_is_not_shifted(tmp_path, counts):
    assert opened(tmp_path, counts[2:], ORDER[1:]).setup.order.tolist() == ORDER[1:].tolist()
    with pytest.raises(spcam.InputError, match="no index 0"):
        opened(tmp_path, counts[:, 0], ORDER[1:])


@pytest.mark.parametrize("size", [32, 64, 128])
@pytest.mark.parametrize("name", ["variance", "square", "zigzag", "cake-cutting", "russian-doll"])
def test_the_size_follows_from_the_indices(lab, tmp_path, name, size):
    order = named_order(name, size)[:256]
    assert opened(tmp_path, lab.readings(lab.scene(size), order), order).setup.size == size


@pytest.mark.parametrize(
    ("name", "size", "pairs", "options"),
    [
        ("Zig-Zag", 64, 4096, {}),
        ("zigzag", 64, 512, {}),
        ("zigzag", 64, 300, {}),
        ("zigzag", 64, 410, {"patterns": 410}),
        ("zigzag", 64, 1024, {"patterns": 1024}),
        ("zigzag", 64, 1024, {"patterns": 256}),
        ("zigzag", 64, 1024, {"size": 64}),
        ("square", 32, 1024, {}),
        ("random", 128, 16384, {}),
    ],
)
def test_the_size_under_a_named_order(lab, tmp_path, name, size, pairs, options):
    order = named_order(name, size)[:pairs]
    recording = opened(tmp_path, lab.readings(lab.scene(size), order), name, **options)
    assert recording.setup.size == size and recording.setup.order.tolist() == order.tolist()
    assert "size" in options or f"{size} x {size}" in recording.messages[-1]


def test_what_is_unclear_is_asked_for(lab, tmp_path):
    whole = lab.readings(lab.scene(64), named_order("zigzag", 64))
    differences = whole[::2] - whole[1::2]
    for table, order, cause in [
        (whole[:2048], "zigzag", "--size"),
        (whole[:200], np.arange(100), "--size"),
        (whole[:3334], "zigzag", "cut off"),
        (whole[:1025], "zigzag", "cut off"),
        (differences, "zigzag", "signed coefficients"),
        (differences, named_order("zigzag", 64), "--pairing differences"),
    ]:
        with pytest.raises(spcam.InputError, match=cause):
            opened(tmp_path, table, order)


@pytest.mark.parametrize("order", ["zigzag", named_order("zigzag", 32)], ids=["name", "list"])
def test_frames_shorter_than_the_order_under_fading_light(tmp_path, counts, order):
    recording = opened(tmp_path, np.vstack([counts * 0.8**n for n in range(5)]), order, size=32)
    assert recording.frames == 5 and recording.setup.order.tolist() == ORDER.tolist()


def test_a_scene_that_is_one_pattern_is_not_taken_for_frames(lab, tmp_path):
    order = named_order("zigzag", 32)
    u, v = divmod(order[40], 32)
    bars = (np.outer(lab.walsh(32)[u], lab.walsh(32)[v]) + 1.0)[..., None]
    np.testing.assert_allclose(lab.cube(opened(tmp_path, lab.readings(bars, order), order)), bars)


def test_a_block_listed_row_by_row_is_not_taken_for_halves(lab, tmp_path):
    order = (64 * np.arange(16)[:, None] + np.arange(16)).ravel()
    setup = opened(tmp_path, lab.readings(lab.scene(64), order), order).setup
    assert setup.size == 64 and setup.order.tolist() == order.tolist()


def test_the_size_of_a_random_choice(lab, tmp_path):
    order = named_order("random", 64)[:700]
    assert opened(tmp_path, lab.readings(lab.scene(64), order), order).setup.size == 64


def test_a_whole_small_basis(lab, tmp_path):
    cube = lab.cube(opened(tmp_path, lab.readings(lab.scene(16), np.arange(256)), np.arange(256)))
    np.testing.assert_allclose(4 * cube[::2, ::2], lab.scene(16))


@pytest.mark.parametrize(
    "label",
    [
        1.7e9 + np.arange(272) / 700,
        np.arange(272),
        ORDER.repeat(2),
        np.arange(272) % 2,
        (-1) ** np.arange(272),
    ],
    ids=["clock", "counter", "pattern", "half", "sign"],
)
@pytest.mark.parametrize("place", [0, 1])
def test_unnamed_labels_are_not_light(tmp_path, counts, label, place):
    table = np.insert(counts[:, :1].astype(float), place, label, axis=1)
    np.testing.assert_array_equal(opened(tmp_path, lines(table, ",")).raw().counts, counts[:, :1])


def test_an_inverting_detector_and_negative_halves_first_give_the_scene(lab, tmp_path):
    table = lab.readings(lab.scene(32, 2), np.arange(1024), dark=7)
    for saved in (-table, 9000 - table, table[np.arange(2048) ^ 1]):
        recording = opened(tmp_path, saved, np.arange(1024))
        assert "exchanged" in recording.messages[-1]
        np.testing.assert_allclose(lab.cube(recording), lab.scene(32, 2))


@pytest.mark.parametrize("values", [100, 333, 1000])
def test_inverted_frames_in_rising_light_by_reads_of_any_length(tmp_path, counts, monkeypatch, values):
    monkeypatch.setattr(arrays, "_VALUES_PER_READ", values)
    recording = opened(tmp_path, np.vstack([counts, 2 * counts])[np.arange(544) ^ 1].T.copy())
    pairs = [event.counts for event in recording.events() if isinstance(event, Pairs)]
    np.testing.assert_array_equal(np.concatenate(pairs), np.vstack([counts, 2 * counts]))


def test_sylvester_order(lab, tmp_path):
    table = lab.readings(lab.scene(), np.arange(1024), matrix=hadamard(32))
    np.testing.assert_allclose(
        lab.cube(opened(tmp_path, table, np.arange(1024), basis="sylvester")), lab.scene()
    )


def test_whole_frames_of_a_cut_off_file_remain(tmp_path, counts):
    recording = opened(tmp_path, lines(np.tile(counts, (3, 1))[:700], ",")[:-12])
    assert recording.frames == 2 and "unfinished last frame (155 of 272" in recording.messages[-1]


def test_fewer_pairs_than_the_order_must_be_declared(tmp_path, counts):
    for rows, options in ((128, {}), (126, {"patterns": 32}), (128, {"patterns": 100})):
        with pytest.raises(spcam.InputError, match="cut off"):
            opened(tmp_path, counts[:rows], **options)
    assert opened(tmp_path, counts[:128], patterns=32).setup.patterns == 64
    assert opened(tmp_path, counts[:128], patterns=64).setup.patterns == 64
    assert opened(tmp_path, counts[:128], frame_patterns=64).setup.patterns == 64


def test_readings_out_of_step_with_the_order_are_refused(tmp_path, counts):
    shortened = np.delete(np.tile(counts, (4, 1)), 400, axis=0)
    with pytest.raises(spcam.InputError, match="from about reading 384 on"):
        opened(tmp_path, shortened, ORDER, size=32)
    for table, order in ((shortened, ORDER), (counts, ORDER[:68])):
        with pytest.raises(spcam.InputError, match="do not all begin with the all-on pair"):
            opened(tmp_path, table, order, size=32, force=True)


@pytest.mark.parametrize("failure", ["NaN;1;1", "1;;1", "1;1;", "0;0;0", "#DIV/0!;1;1", "1;inf;-inf"])
def test_failed_reads_are_left_out_and_reported(tmp_path, counts, failure):
    rows = lines(counts, ";").splitlines()
    rows[11] = failure
    recording = opened(tmp_path, "\n".join(rows))
    assert "rows 11 " in recording.messages[-1]
    np.testing.assert_array_equal(recording.raw().counts, np.delete(counts, [10, 11], axis=0))
    np.testing.assert_array_equal(recording.raw().indices, np.delete(ORDER, 5))


def test_the_zeros_of_a_single_spot_are_readings(lab, tmp_path):
    spot = np.zeros((32, 32, 1))
    spot[3, 20] = 100
    np.testing.assert_allclose(
        lab.cube(opened(tmp_path, lab.readings(spot, np.arange(1024)), np.arange(1024))), spot
    )


@pytest.mark.parametrize(
    ("name", "content", "order", "cause"),
    [
        ("a.txt", "1 2 3 4", None, "--order"),
        ("a.txt", "1 2 3 4", "spiral", "neither a file nor one of"),
        ("a.txt", "1 2 3 4", [0, 5, 5], "repeated"),
        ("a.txt", "1 2 3 4", [0, 0.5], "whole numbers.*entry 2"),
        ("a.txt", "1 2 3 4", np.arange(16).reshape(4, 4), "one row or column"),
        ("a.txt", "", ORDER, "no numbers"),
        ("a.txt", "1\n2\noops\n3\n4\n", ORDER, "line 3 holds 'oops'"),
        ("a.txt", "1;2;3x;4;5", ORDER, "'3x' in field 3"),
        ("a.txt", "1 2\n3 4\n5\n6 7\n", ORDER, "line 3 has 1 fields"),
        ("a.txt", "1 2".encode("utf-16"), ORDER, "UTF-8"),
        ("a.npy", b"\x93NUMPY\x01", ORDER, "cut off, damaged"),
        ("a.npz", b"PK\x03\x04", ORDER, "cut off, damaged"),
        ("a.mat", b"", ORDER, "cut off, damaged"),
        ("a.mat", b"MATLAB 7.3".ljust(124) + b"\x00\x02IM", ORDER, "cut off, damaged"),
        ("a.pkl", b"", ORDER, "pickle"),
        ("a.png", b"", ORDER, "finished images"),
        ("a.npy", np.array([{}, {}]), ORDER, "pickled"),
        ("a.npy", np.array(["a", "b"]), ORDER, "no table of readings"),
        ("a.npy", np.zeros(272), ORDER, "no usable pair"),
        ("a.npy", np.zeros((272, 16385), "u1"), ORDER, "limits are"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_gets_its_cause(tmp_path, name, content, order, cause):
    with pytest.raises(spcam.InputError, match=cause):
        opened(tmp_path, content, order, name)


def test_text_past_the_limit_is_not_read(tmp_path, counts, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOADED_BYTES", 1000)
    with pytest.raises(spcam.InputError, match="limit"):
        opened(tmp_path, lines(counts, ","))
