"""Turns the many ways in which a parser can fail into one message."""

import csv
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from spcam.errors import InputError, SpcamError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except SpcamError:
        raise
    except OSError as error:
        if error.errno is None:  # how SciPy says that a file ends early
            raise _damaged(path, error) from error
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except (
        AttributeError,
        ArithmeticError,
        EOFError,
        csv.Error,
        LookupError,
        TypeError,
        ValueError,
        msgspec.DecodeError,
        struct.error,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception) -> InputError:
    detail = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return InputError(
        f"{path} is cut off, damaged, or not what its name says ({detail}). Copy or save it again."
    )
