"""What a user can say about a file that does not describe itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal, get_args

import numpy.typing as npt

from spcam import walsh
from spcam.errors import InputError
from spcam.noise import Noise

Basis = Literal["walsh", "sylvester", "matlab"]
Direction = Literal["rows", "columns"]
Pairing = Literal["interleaved", "alternating", "blocks", "differences"]
type OrderSource = str | PathLike[str] | npt.ArrayLike
PLAIN_SIZES = (8, 16, *walsh.SIZES)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """See `spcam.open`."""

    order: OrderSource | None = None
    size: int | None = None
    frame_patterns: int | None = None
    patterns: int | None = None
    basis: Basis | None = None
    readings_in: Direction | None = None
    variable: str | None = None
    calibration: str | PathLike[str] | Noise | None = None
    columns: str | Sequence[str] | None = None
    pairing: Pairing | None = None
    saturation: float | None = None
    force: bool = False

    @property
    def column_names(self) -> list[str]:
        names = self.columns.split(",") if isinstance(self.columns, str) else self.columns or ()
        return [str(name).strip() for name in names]

    def __post_init__(self) -> None:
        if self.size not in (None, *PLAIN_SIZES):
            raise InputError(
                f"The size must be one of {', '.join(map(str, PLAIN_SIZES))}, not {self.size!r}."
            )
        if self.frame_patterns is not None and self.frame_patterns < 1:
            raise InputError(f"A frame has at least one pair, not {self.frame_patterns}.")
        if self.saturation is not None and not self.saturation > 0:
            raise InputError(f"saturation must be above 0, not {self.saturation}.")
        for name, kind in {"basis": Basis, "readings_in": Direction, "pairing": Pairing}.items():
            if (given := getattr(self, name)) not in (None, *get_args(kind)):
                raise InputError(f"{name} must be one of {', '.join(get_args(kind))}, not {given!r}.")
