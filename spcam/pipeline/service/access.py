"""Which files a client may name. The operator names any path; a client with keys, only shared ones."""

import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from spcam.errors import InputError
from spcam.pipeline import messages as m

# Windows treats the excluded names as devices, whatever their extension.
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|(com|lpt)\w) *(\.|$))\w[\w .,+-]*", re.IGNORECASE)


@dataclass(frozen=True)
class SharedDirectory:
    """The directory in which clients with keys name recordings and models. With None, they name no file."""

    path: Path | None

    def __post_init__(self) -> None:
        if self.path and not self.path.is_dir():
            raise InputError(f"--shared-directory must be an existing directory, and {self.path} is not one.")

    def confine_action(self, action: m.Action) -> m.Action:
        """The action with each file name replaced by its path in this directory, or an InputError."""
        match action:
            case m.Record():
                return replace(action, path=str(self._resolve_name(action.path)))
            case m.Open():
                return self._confine_open(action)
            case m.Change():
                return self._confine_change(action)
            case m.Follow():
                return replace(action, change=self._confine_change(action.change))
        return action

    def _confine_open(self, action: m.Open) -> m.Open:
        """Other formats are refused: their readers open further files, and quote content in their errors."""
        path = self._resolve_name(action.path)
        if not (path / ".zmetadata").is_file():
            raise InputError(
                f"The shared directory has no spcam recording named {action.path!r}. "
                "A client with keys cannot open other files."
            )
        if action.reading != m.Reading():
            raise InputError("A client with keys cannot give `order` or other reading options. Omit them.")
        return replace(action, path=str(path))

    def _confine_change(self, change: m.Change) -> m.Change:
        if (name := change.view.get("model")) is None:
            return change
        path = self._resolve_name(str(name))
        if path.suffix.lower() != ".safetensors":
            raise InputError(f"`model` must name a .safetensors file in the shared directory, not {name!r}.")
        return replace(change, view=change.view | {"model": str(path)})

    def _resolve_name(self, name: str) -> Path:
        if not _PLAIN_NAME.fullmatch(name):
            raise InputError(
                f"{name!r} is not a plain file name. A client with keys gives a name such as run-1.zarr, "
                "which refers to the service's --shared-directory."
            )
        if self.path is None:
            raise InputError(
                f"A client with keys cannot name {name!r}: "
                "the service was started without --shared-directory."
            )
        path = self.path / name
        if any(entry.is_symlink() or entry.is_junction() for entry in chain([path], path.rglob("*"))):
            raise InputError(f"{name!r} is or contains a link, which a client with keys cannot follow.")
        return path
