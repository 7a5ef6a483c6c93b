"""The [simulator] table of a rig file, and the faults that it can ask for."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from spcam.acquisition.tables import parse_table
from spcam.errors import InputError
from spcam.simulators.bench import MAX_CHANNELS

# The chance per reading when none is given.
FAULT_RATES = {
    "missed-trigger": 0.002,
    "extra-trigger": 0.002,
    "stale-spectrum": 0.002,
    "lamp-drift": 0.005,
    "dropout": 0.002,
    "lamp-off": 0.0005,
    "saturation": 1.0,
    "hang": 0.0003,
    "unplug": 0.0003,
}
Model = Literal["flame", "fx", "qe-pro", "qe65000", "sr2", "photodiodes"]
Defect = Literal[
    "no-library", "no-dmd", "no-spectrometer", "no-permission", "no-cable", "inverted", "blank-memory"
]
_Share = Annotated[float, Meta(ge=-1, le=1)]


class SimulatorOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    scene: str | None = None  # an image, a video or a cube; by default one drawn by code
    frame_s: Annotated[float, Meta(gt=0)] = 0.4  # from one frame of a video to the next
    still: bool = False  # freezes the scene
    light: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    stray_light: Annotated[float, Meta(ge=0, le=0.2)] = 0.03  # as a share of the all-on light
    blur: Annotated[float, Meta(ge=0, le=0.2)] = 0.0  # before the DMD: a Gaussian's width, in fields
    shift: tuple[_Share, _Share] = (0.0, 0.0)  # down, right
    rotation_deg: Annotated[float, Meta(ge=-180, le=180)] = 0.0  # anticlockwise
    vignetting: Annotated[float, Meta(ge=0, lt=1)] = 0.0  # after the DMD: the share lost at the corners
    stripe_loss: Annotated[float, Meta(ge=0, le=1)] = 0.0  # efficiency is 1 / (1 + this * a pattern's edges)
    model: Model = "flame"
    photodiodes: Annotated[int, Meta(ge=1, le=MAX_CHANNELS)] = 4  # the channels of that model
    dmd_pictures: Annotated[int, Meta(ge=1, lt=2**31)] = 43690  # that its memory holds
    calibrated: bool = True
    faults: tuple[str, ...] = ()  # "NAME" or "NAME:RATE"
    defects: tuple[Defect, ...] = ()  # what is wrong with the rig from the start
    seed: Annotated[int, Meta(ge=0)] | None = None
    paced: bool = True  # False delivers readings as fast as they can be computed

    def fault_rates(self) -> dict[str, float]:
        rates = dict.fromkeys(FAULT_RATES, 0.0)
        for fault in self.faults:
            name, has_rate, rate = (
                part.strip() for part in fault.lower().replace("_", "-", 1).partition(":")
            )
            if name not in rates:
                raise InputError(f"There is no fault named {name!r}. Choose from: {', '.join(rates)}.")
            try:
                rates[name] = float(rate.replace(",", ".")) if has_rate else FAULT_RATES[name]
            except ValueError:
                rates[name] = -1
            if not 0 <= rates[name] <= 1:
                raise InputError(f"A fault's rate is its chance per reading, from 0 to 1, not {rate!r}.")
        return rates


def checked_options(table: dict[str, Any]) -> SimulatorOptions:
    options = parse_table(table, SimulatorOptions, "simulator")
    options.fault_rates()
    if options.scene is not None and not Path(options.scene).is_file():
        raise InputError(f"There is no file {options.scene} to use as the scene.")
    return options
