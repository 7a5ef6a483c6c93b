"""A noise calibration for a file that has none of its own."""

from os import PathLike
from pathlib import Path

from spcam.errors import InputError
from spcam.files import variables
from spcam.files.failures import reading
from spcam.noise import Noise

KEYS = ("k", "mu", "sigma")  # gain, dark mean and dark deviation, as SPAS names them


def load(source: str | PathLike[str] | Noise, channels: int, first_channel: int | None) -> Noise:
    """The noise of `channels` channels, which begin at `first_channel` of the detector if that is known."""
    noise = source if isinstance(source, Noise) else _read(Path(source).expanduser())
    if noise.channels in (1, channels):
        return noise
    if first_channel is None or noise.channels < first_channel + channels:
        raise InputError(
            f"The calibration has {noise.channels} wavelengths, and the readings have {channels}. "
            "Give the calibration of the same detector."
        )
    crop = slice(first_channel, first_channel + channels)
    return Noise(
        *(part[crop] if part.size > 1 else part for part in (noise.gain, noise.dark_mean, noise.dark_std))
    )


def _read(path: Path) -> Noise:
    with reading(path):
        found = variables.list_variables(path) if path.suffix.lower() in variables.SUFFIXES else {}
        if not found.keys() >= set(KEYS):
            raise InputError(f"{path} is not a noise calibration: that is a .npz file with mu, sigma and k.")
        return Noise(*(found[key].load() for key in KEYS))
