"""What a recording holds. docs/recording-format.md describes it; every later release must read it."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from spcam.errors import InputError
from spcam.files.zarr_store import TEXT, Store
from spcam.noise import Noise
from spcam.stream import Gap, Setup, Verdict

FORMAT_VERSION = 2  # version 1 has no checksums
PENDING, VERIFIED, REJECTED = 0, 1, 2
# Up to 0.2.0, recordings of a QE Pro store a saturation level above the 200,000 counts at which it clips.
_WRONG_QE_PRO_SATURATION, _QE_PRO_SATURATION = 0.98 * (2**18 - 1), 0.98 * 200_000


class Variable(NamedTuple):
    dimension: str
    dtype: str
    meaning: str


CHUNK_ROWS = {"reading": 65536, "finished_frame": 4096, "setup_number": 1, "gap": 256, "event": 2048}
VARIABLES = {
    "time_s": Variable("reading", "<f8", "seconds since acquisition began"),
    "pattern": Variable("reading", "<i4", "Walsh index k = u * size + v"),
    "half": Variable("reading", "|i1", "0 positive, 1 negative"),
    "frame": Variable("reading", "<i8", "number of the frame"),
    "block": Variable("reading", "<i8", "number of the block"),
    "status": Variable("reading", "|i1", "0 pending, 1 verified, 2 rejected"),
    "setup": Variable("reading", "<i4", "position in setup_json"),
    "frame_number": Variable("finished_frame", "<i8", "the value of frame in its readings"),
    "frame_time_s": Variable("finished_frame", "<f8", "time of its last reading"),
    "frame_setup": Variable("finished_frame", "<i4", "position in setup_json"),
    "frame_event": Variable("finished_frame", "<i8", "position of its first entry in event_json"),
    "setup_json": Variable("setup_number", TEXT, "settings, Walsh indices and calibration"),
    "gap_time_s": Variable("gap", "<f8", "when acquisition was interrupted"),
    "gap_reason": Variable("gap", TEXT, "why acquisition was interrupted"),
    "event_json": Variable("event", TEXT, "everything that happened, in order"),
}


class Readings(msgspec.Struct, frozen=True, tag=True):
    """Log entry: these rows arrived together."""

    start: int
    stop: int


class NewSetup(msgspec.Struct, frozen=True, tag=True):
    """Log entry: this row of `setup_json` applies from here on."""

    number: int


Entry = Readings | NewSetup | Verdict | Gap
decode_entry = msgspec.json.Decoder[Entry](Entry).decode


def encode(value: Entry | Setup) -> str:
    return msgspec.json.encode(value, enc_hook=lambda numbers: numbers.tolist()).decode()


def decode_setup(text: str) -> Setup:
    setup = msgspec.json.decode(text, type=Setup, dec_hook=lambda _, numbers: np.array(numbers))
    if setup.saturation_counts == _WRONG_QE_PRO_SATURATION and not setup.simulated:
        setup = msgspec.structs.replace(setup, saturation_counts=_QE_PRO_SATURATION)
    if noise := setup.noise:  # decoding goes past the checks in its constructor
        return msgspec.structs.replace(setup, noise=Noise(noise.gain, noise.dark_mean, noise.dark_std))
    return setup


def checked_attributes(store: Store) -> dict[str, Any]:
    attributes: dict[str, Any] = store.metadata.get(".zattrs", {})
    if "spcam_format" not in attributes:
        raise InputError(f"{store.path} is a Zarr store, but not a recording made by spcam.")
    if attributes["spcam_format"] > FORMAT_VERSION:
        raise InputError(
            f"{store.path} has format version {attributes['spcam_format']}, and this spcam reads up to "
            f"version {FORMAT_VERSION}. Upgrade spcam to open it."
        )
    log, counts = store.metadata["event_json/.zarray"], store.metadata["counts/.zarray"]
    if log["dtype"] != TEXT or counts["fill_value"] is not None:
        raise InputError(f"{store.path} was saved again by another program. Open the original recording.")
    return attributes
