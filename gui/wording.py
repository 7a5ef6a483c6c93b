"""Numbers and names as the window writes them."""

import math

from spcam.imaging.frame import REFLECTANCE

_METHODS = {
    "net": "Network",
    "paper": "Paper's network",
    "tikhonov": "Tikhonov",
    "direct": "Direct",
    "tv": "Total variation",
    "twist": "TwIST",
}
MODE_NAMES = {"track": "Track (video)", "frames": "Frames"}
ALIGNMENT_NAMES = {"all-on": "All on", "all-off": "All off", "cross-hair": "Cross-hair"}
NOTHING = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"


def number(value: float) -> str:
    """At least three significant digits, and no exponent in the usual range."""
    if not math.isfinite(value):
        return NOTHING
    return (
        f"{value:,.0f}".replace(",", "\N{NARROW NO-BREAK SPACE}")
        if 99.5 <= abs(value) < 1e9
        else f"{value:.3g}"
    )


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{number(1000 * seconds)} ms"
    return f"{number(seconds)} s" if seconds < 120 else f"{number(seconds / 60)} min"


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(max(seconds, 0)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def method(name: str) -> str:
    return _METHODS.get(name, name.upper())


def square(size: int) -> str:
    return f"{size} {TIMES} {size}"


def per_pixel(unit: str) -> str:
    return unit if unit == REFLECTANCE else f"{unit}/pixel"
