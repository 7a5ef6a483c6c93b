"""Errors that a user can cause or cure. The command line prints them without a traceback."""


class SpcamError(Exception):
    """The message names the cause and the remedy."""


class InputError(SpcamError, ValueError):
    """A file, setting or array cannot be used."""


class DeviceError(SpcamError):
    """A device or its vendor's library is missing or has failed."""
