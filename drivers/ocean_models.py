"""What differs between spectrometer models and between seabreeze's backends, and neither tells."""

from typing import Literal

Backend = Literal["pyseabreeze", "cseabreeze"]

FREE_RUNNING = 0
FX, QE_PRO = "FLAMEX", "QEPRO"
# seabreeze cuts these models' exposures down to whole steps, and says nothing.
EXPOSURE_STEPS_US = {"ST": 10} | dict.fromkeys(
    ("USB2000", "USB650", "HR2000", "QE65000", "NIRQUEST256", "NIRQUEST512", "ADC1000USB"), 1000
)
# Where pyseabreeze reports another full scale than Ocean's own library. The QE Pro's converter has 18 bits,
# but its firmware clips at 200,000 counts.
FULL_SCALE_COUNTS = {QE_PRO: 200_000}
_EDGE_MODES = {  # the number that means "one exposure for each edge"
    "FLAMES": 4,
    "USB4000": 3,
    "HR2000PLUS": 3,
    "HR4000": 3,
    "MAYA2000PRO": 3,
    QE_PRO: 3,
    "STS": 1,
    "HDX": 1,
    FX: 1,
}
_WITHOUT_TRIGGER = frozenset({"SR2", "SR4", "SR6", "HR2", "HR4", "HR6"})


def canonical(model: str) -> str:
    """The two backends spell names differently, such as "QE-PRO" and "QEPRO"."""
    return "".join(filter(str.isalnum, model.upper()))


def edge_mode(model: str, backend: Backend) -> tuple[int | None, str]:
    """The mode's number; or None, with the reason and the remedy."""
    name = canonical(model)
    if name in _EDGE_MODES:
        return _EDGE_MODES[name], ""
    if name == "USB2000PLUS" and backend == "cseabreeze":
        return None, 'It needs trigger mode 4, which cseabreeze refuses: set backend = "pyseabreeze".'
    if name in _WITHOUT_TRIGGER:
        return None, "seabreeze offers no hardware trigger for this model."
    return (
        None,
        "Its edge trigger mode is not known: look it up, and set `trigger_mode` under [spectrometer].",
    )
