"""The services that this user runs on this machine. Each keeps a private file while it runs."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs
import psutil

from spcam.errors import InputError
from spcam.pipeline.keys import write_private
from spcam.pipeline.network import Address, require_keys


class Entry(msgspec.Struct, frozen=True):
    token: str  # whoever can read it is the operator
    address: Address
    outer_address: Address | None
    pid: int = msgspec.field(default_factory=os.getpid)
    since_s: float = msgspec.field(default_factory=time.time)


def _folder() -> Path:
    """One for each machine, since several may share a home folder."""
    return platformdirs.user_state_path("spcam") / "services" / socket.gethostname()


def publish(entry: Entry) -> Path:
    """Returns the file, to be withdrawn when the service ends."""
    _folder().mkdir(0o700, parents=True, exist_ok=True)
    running()
    path = _folder() / f"{entry.pid}-{time.time_ns()}.json"
    write_private(path, msgspec.json.encode(entry))
    return path


def withdraw(path: Path) -> None:
    with suppress(OSError):  # Windows refuses while a client reads it; `running` then clears it away
        path.unlink()


def running() -> list[Entry]:
    """Newest first. It clears away the files of services that were killed."""
    entries = []
    for path in _folder().glob("*.json"):
        with suppress(OSError, msgspec.DecodeError):  # being written, or just removed
            entry = msgspec.json.decode(path.read_bytes(), type=Entry)
            if _still_runs(entry):
                entries.append(entry)
            else:
                path.unlink()
    return sorted(entries, key=lambda entry: -entry.since_s)


def _still_runs(entry: Entry) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(entry.pid)
        # A process that began later has only inherited the number. The margin is for a clock being set.
        return bool(process.create_time() < entry.since_s + 60 and process.status() != psutil.STATUS_ZOMBIE)
    return False


def locate(address: str | None, keys: Path | None = None) -> tuple[Address, str]:
    """Where to connect, and with which token. With no address, to the newest service on this machine.

    Only the private address of one of this account's services has a token. Every other needs `keys`.
    """
    entries = running()
    if address is not None:
        given = Address.parse(address)
        token = next((entry.token for entry in entries if entry.address == given), "")
        if not token:
            require_keys(given, keys, "client")
        return given, token
    if not entries:
        raise InputError(
            "No spcam service is running on this machine. Start one with `spcam demo` or `spcam live`, "
            "or give the address of one elsewhere."
        )
    return entries[0].address, entries[0].token
