"""CURVE keys, with which a service and its peers of other accounts or machines authenticate each other."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import msgspec
import zmq
from zmq.utils import z85

from spcam.errors import InputError

Role = Literal["service", "client"]
_VERSION = 1
_MAX_FILE_BYTES = 4096


class Keys(msgspec.Struct, frozen=True):
    spcam_keys: int  # the format's version
    role: Role
    secret: str
    peer: str  # the other end's public key

    def __post_init__(self) -> None:
        for key in (self.secret, self.peer):
            if len(key) != 40 or not set(key.encode()) <= set(z85.Z85CHARS):
                raise ValueError("a key is damaged")


class _Versioned(msgspec.Struct):
    spcam_keys: int


def write_private(path: Path, content: bytes) -> None:
    """Create a file that only its owner can read, whatever the permissions of its directory.

    Windows ignores a file's mode. There the file inherits the access list of the private temporary
    directory (mode 0o700), and keeps it when renamed.
    """
    with TemporaryDirectory(dir=path.parent) as private_directory:
        staged = Path(private_directory, path.name)
        staged.touch(0o600)
        staged.write_bytes(content)
        staged.rename(path)


def make_keys(folder: Path) -> tuple[Path, Path]:
    """Write a matching pair of files: the service's and its clients'."""
    service, client = folder / "service.key", folder / "client.key"
    if service.exists() or client.exists():
        raise InputError(f"{folder} already holds keys, which spcam never replaces. Name another folder.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    service_public, service_secret = map(bytes.decode, zmq.curve_keypair())
    client_public, client_secret = map(bytes.decode, zmq.curve_keypair())
    write_private(service, msgspec.json.encode(Keys(_VERSION, "service", service_secret, client_public)))
    write_private(client, msgspec.json.encode(Keys(_VERSION, "client", client_secret, service_public)))
    return service, client


def load_keys(path: Path, role: Role) -> Keys:
    """From a key file, or from the folder that holds it."""
    file = path / f"{role}.key" if path.is_dir() else path
    try:
        with file.open(encoding="utf-8-sig") as stream:
            content = stream.read(_MAX_FILE_BYTES)
        if msgspec.json.decode(content, type=_Versioned).spcam_keys > _VERSION:
            raise InputError(f"{file} was made by a newer spcam. Upgrade this one.")
        keys = msgspec.json.decode(content, type=Keys)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise InputError(
            f"Cannot use {file} as a key file ({error}). Make a pair with `spcam keys`."
        ) from error
    if keys.role != role:
        raise InputError(f"{file} is the {keys.role}'s key file. Give {role}.key here.")
    return keys
