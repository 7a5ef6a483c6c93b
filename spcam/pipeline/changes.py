"""Applies changes, named as a user names them, to settings and views."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from spcam.errors import InputError
from spcam.imaging.view import View
from spcam.pipeline.messages import Reading
from spcam.settings import Settings


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)  # noqa: PTH100
    raise InputError(f"{value!r} cannot be the value of a setting.")


def split(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """As plain values: the changes to the settings, and those to the view. `mode` is the settings'."""
    names = dict.fromkeys(Settings.__struct_fields__ + View.__struct_fields__)
    if unknown := [name for name in changes if name not in names]:
        raise InputError(f"There is no setting named {unknown[0]!r}. Choose from: {', '.join(names)}.")
    plain: dict[str, Any] = msgspec.to_builtins(dict(changes), enc_hook=_plain)
    settings = {name: value for name, value in plain.items() if name in Settings.__struct_fields__}
    if "exposure_ms" in settings:  # auto-exposure would silently overrule it
        settings.setdefault("auto_exposure", False)
    return settings, {name: value for name, value in plain.items() if name not in settings}


def changed[Value: (Settings, View, Reading)](value: Value, changes: Mapping[str, Any]) -> Value:
    fields = msgspec.to_builtins(msgspec.structs.asdict(value) | dict(changes), enc_hook=_plain)
    try:
        return msgspec.convert(fields, type(value))
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise InputError(f"A setting cannot be used: {str(error).replace('`$.', '`')}.") from None
