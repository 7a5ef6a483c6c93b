"""Messages as ZeroMQ frames: a typed, versioned MessagePack header, then each large array's raw bytes."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from spcam.arrays import Array
from spcam.errors import SpcamError

MAX_MESSAGE_BYTES = 512 * 2**20  # a cube of 128 x 128 pixels and 4096 wavelengths is half of this
MAX_HEADER_BYTES = 2**20
_INLINE_BYTES = 8192  # a frame of its own costs more than copying this, and ZeroMQ would not align it
_MAGIC = b"spcam"
_VERSION = 2
_PREFIX = _MAGIC + bytes([_VERSION])
_DTYPES = frozenset(np.dtype(f"<{code}").str for code in "?bBhHiIqQfd")

Part = bytes | memoryview


class WireError(SpcamError):
    """A message was refused."""


def encode(message: object) -> list[Part]:
    """The frames of a Struct, whose fields may hold arrays and a Noise. Large arrays are not copied."""
    parts: list[Part] = []

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.str not in _DTYPES:
            raise TypeError(f"{value!r} cannot be sent.")
        if value.nbytes <= _INLINE_BYTES:
            return value.tobytes(), value.dtype.str, value.shape
        parts.append(value.ravel().view(np.uint8).data)
        return len(parts), value.dtype.str, value.shape

    return [_PREFIX + msgspec.msgpack.encode(message, enc_hook=set_aside), *parts]


class Decoder[Message]:
    """Reads one kind of message, or a union of tagged Structs, in one thread at a time.

    The arrays of a message are views of its bytes, so treat them as read-only.
    """

    def __init__(self, kind: Any, max_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self._header: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(kind, dec_hook=self._array)
        self._max_bytes = max_bytes
        self._unused: dict[int, Part] = {}

    def __call__(self, parts: Sequence[Part]) -> Message:
        """The message, or a WireError if it is malformed, too large or from another release."""
        if not parts or parts[0][: len(_MAGIC)] != _MAGIC:
            raise WireError("A message that is not from spcam was refused.")
        if parts[0][: len(_PREFIX)] != _PREFIX:
            raise WireError("The other end runs another release of spcam. Install the same one on both.")
        if len(parts[0]) > MAX_HEADER_BYTES or sum(map(len, parts)) > self._max_bytes:
            raise WireError("An oversized message was refused.")
        self._unused = dict(enumerate(parts[1:], 1))
        try:
            return self._header.decode(parts[0][len(_PREFIX) :])
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise WireError(f"A malformed message was refused: {error}") from error
        finally:
            self._unused = {}

    def _array(self, _kind: type, reference: Any) -> Array:
        position, dtype, shape = reference
        content = position if isinstance(position, bytes) else self._unused.pop(position, None)
        if dtype not in _DTYPES or content is None:
            raise ValueError("an array is missing, or is not one of numbers")
        return np.frombuffer(content, dtype).reshape(shape)
