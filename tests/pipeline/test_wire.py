import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spcam.pipeline import wire
from spcam.stream import Event, Pairs

decode = wire.Decoder(Event)
PAIRS = Pairs(block=1, frame=2, indices=np.arange(2), counts=np.eye(4, 600, dtype="f4"), times_s=np.zeros(4))


def test_arrays_and_noise_survive(make_bench):
    setup = make_bench(lit_channels=np.arange(16)[::2] > 5).setup
    received = decode(wire.encode(setup))
    for name in ("order", "lit_channels", "wavelengths_nm"):
        np.testing.assert_array_equal(getattr(received, name), getattr(setup, name), strict=True)
    assert (received.noise.gain.shape, received.noise.dark_mean) == ((), 100)


def with_counts(reference):
    header, *arrays = wire.encode(PAIRS)
    return [
        header[:6] + msgspec.msgpack.encode(msgspec.msgpack.decode(header[6:]) | {"counts": reference}),
        *arrays,
    ]


@pytest.mark.parametrize(
    "parts",
    [
        [],
        [b""],
        wire.encode(PAIRS)[:-1],
        [wire._PREFIX + b"\x91" * 100_000],
        [wire._PREFIX + bytes(2**21)],
        with_counts([1, "|O", [1200]]),
        with_counts([1, "<f4", [2**40, 2**40]]),
        with_counts([1, "<f4", [2**63 + 1]]),
        with_counts([2, "<f4", [4, 600]]),
        with_counts([[], {}, None]),
        with_counts(7),
    ],
)
def test_malformed_messages_are_refused(parts):
    with pytest.raises(wire.WireError):
        decode(parts)


def test_oversized_and_newer_messages_are_refused():
    header, *arrays = wire.encode(PAIRS)
    with pytest.raises(wire.WireError, match="oversized"):
        wire.Decoder(Event, max_bytes=100)([header, *arrays])
    with pytest.raises(wire.WireError, match="another release"):
        decode([b"spcam\xff" + header[6:], *arrays])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.integers(0, len(wire.encode(PAIRS)[0]) - 1), st.binary(min_size=1, max_size=3))
def test_a_damaged_header_raises_nothing_else(position, damage):
    header, *arrays = wire.encode(PAIRS)
    try:
        assert isinstance(decode([header[:position] + damage + header[position + 1 :], *arrays]), Event)
    except wire.WireError as error:
        assert str(error)
