"""Checks of a rig that go on past each fault, so that one run names them all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from spcam.acquisition import light
from spcam.acquisition.hardware import Hardware
from spcam.acquisition.messages import Ask
from spcam.acquisition.players import make_player
from spcam.acquisition.rig import Rig
from spcam.acquisition.schedule import make_plan
from spcam.errors import DeviceError, SpcamError


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool | None  # None if it could not be made
    detail: str


def examine(rig: Rig) -> Iterator[Check]:
    with Hardware(rig) as hardware:
        failures = hardware.try_to_open()
        for name, describe in (("DMD", _dmd), ("spectrometer", _spectrometer)):
            yield Check(name, name not in failures, str(failures.get(name) or describe(hardware)))
        checks: dict[str, Callable[[Hardware], str]] = {
            "calibration": _calibration,
            "settings": _settings,
            "light": _light,
            "headroom": _headroom,
            "trigger": _trigger,
        }
        for name, check in checks.items():
            if hardware.spectrometer.lost or (hardware.dmd.lost and check is not _calibration):
                yield Check(name, None, "Not checked until the devices work.")
                continue
            try:
                yield Check(name, True, check(hardware))
            except SpcamError as error:
                yield Check(name, False, str(error))


def _dmd(hardware: Hardware) -> str:
    info, temperature_c = hardware.dmd_info, hardware.ask_dmd(Ask()).temperature_c
    warmth = "" if temperature_c is None else f", {temperature_c:.0f} °C"
    return f"{info.model} {info.serial}: {info.columns} x {info.rows}, {info.capacity} pictures{warmth}."


def _spectrometer(hardware: Hardware) -> str:
    info = hardware.detector_info
    span = (
        "" if info.wavelengths_nm is None else ", {:.0f} to {:.0f} nm".format(*info.wavelengths_nm[[0, -1]])
    )
    correction = (
        "corrected" if info.nonlinearity else "not corrected, since it supplies no valid coefficients"
    )
    return (
        f"{info.identity}: {info.channels} channels{span}, "
        f"saturated from {info.saturation_counts:.0f} counts. Nonlinearity is {correction}."
    )


def _calibration(hardware: Hardware) -> str:
    found = hardware.calibration()
    return f"Made {found.measured}." if found else "None yet: run `spcam calibrate` to get images in photons."


def _settings(hardware: Hardware) -> str:
    plan = make_plan(hardware.rig.settings, hardware)
    size, pitch = plan.settings.size, plan.placement.side // plan.settings.size
    return f"{size} x {size} pixels of {pitch} x {pitch} mirrors."


def _light(hardware: Hardware) -> str:
    rig, exposure_ms = hardware.rig, hardware.make_ready()
    try:
        lit = light.sees_light(hardware, exposure_ms)
    except light.WrongPolarity:  # the other checks go on as if it were mended
        hardware.rig = replace(rig, field=replace(rig.field, invert=not rig.field.invert))
        raise
    if not lit and light.measure_fill(hardware, exposure_ms) < 1:
        raise DeviceError(
            "No light from the DMD reaches the spectrometer. Check the lamp, the lens cap and the fibre, "
            "or lengthen `exposure_ms`."
        )
    return "Light from the DMD reaches the spectrometer."


def _headroom(hardware: Hardware) -> str:
    exposure_ms = hardware.make_ready()
    filled = light.measure_fill(hardware, exposure_ms)
    better_ms = light.auto_exposure_ms(hardware, exposure_ms) if filled > light.NO_LIGHT_FILL else exposure_ms
    advice = f" Set exposure_ms = {better_ms:g}." if better_ms != exposure_ms else ""
    if filled >= 1:
        raise DeviceError(
            f"All-on saturates the spectrometer at {exposure_ms:g} ms.{advice or ' Dim the lamp.'}"
        )
    return f"All-on fills {filled:.0%} of the range at {exposure_ms:g} ms.{advice}"


def _trigger(hardware: Hardware) -> str:
    hardware.check_acquire()
    player = make_player(hardware, hardware.make_ready())
    player.arm()
    proof = (
        "Readings are as many as the pictures" if player.check.no_light else "Readings follow the pictures"
    )
    acquire = hardware.rig.timing.acquire
    unused = acquire == "request" and "trigger" in hardware.detector_info.acquires
    advice = ' With a trigger cable, acquire = "trigger" is about three times faster.' * unused
    return f'{proof}, by "{acquire}", at {1 / player.period_s:.0f} a second.{advice}'
