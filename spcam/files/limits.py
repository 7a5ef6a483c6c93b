"""Sizes past which a file is refused before it is loaded."""

from pathlib import Path

from spcam.errors import InputError

MAX_CHANNELS = 16384
MAX_FRAME_VALUES = 2**27  # all 32768 readings of a 128 x 128 image, at 4096 wavelengths
MAX_READINGS = 2**26  # in another program's file: a few numbers for each stay in memory
MAX_LOADED_BYTES = 2**30  # text, JSON and MATLAB variables are read whole
MAX_UNPACKED_BYTES = 2**36  # an array in a .npz file
MAX_BUILT_BYTES = 2**29  # .mat and .csv files are put together in memory


def check_frame(path: Path, readings: int, channels: int) -> None:
    if channels > MAX_CHANNELS or readings * channels > MAX_FRAME_VALUES:
        raise InputError(
            f"{path} has frames of {readings} values by {channels} channels. The limits are "
            f"{MAX_CHANNELS} channels and {MAX_FRAME_VALUES} values in a frame: bin or crop the spectra."
        )


def check_table(path: Path, readings: int, channels: int) -> None:
    check_frame(path, 2, channels)
    if readings > MAX_READINGS:
        raise InputError(f"{path} has {readings} readings, and the limit is {MAX_READINGS}. Split the file.")


def check_unpacked(path: Path, size_bytes: int, free_bytes: int) -> None:
    if size_bytes > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to {size_bytes / 2**30:.0f} GiB, and the limit is "
            f"{MAX_UNPACKED_BYTES / 2**30:g} GiB. Split it."
        )
    if size_bytes > free_bytes:
        raise InputError(
            f"{path} unpacks to {size_bytes / 2**30:.1f} GiB, more than the temporary folder has free. "
            "Free some space, or point TMPDIR to another disk."
        )


def check_loaded(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_LOADED_BYTES:
        raise InputError(
            f"{path} holds {size_bytes / 2**30:.1f} GiB, and the limit for this kind of file is "
            f"{MAX_LOADED_BYTES / 2**30:g} GiB. Split it, or save the readings as .npy."
        )
