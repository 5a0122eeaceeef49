"""The exceptions that a program may want to catch. Those of models are in `pantheon.models`."""

from pantheon.core.errors import (
    FormatError,
    MissingExtraError,
    OutputError,
    PantheonError,
    SessionBusyError,
    SessionError,
    SessionRefusedError,
    UsageError,
)

__all__ = [
    "FormatError",
    "MissingExtraError",
    "OutputError",
    "PantheonError",
    "SessionBusyError",
    "SessionError",
    "SessionRefusedError",
    "UsageError",
]
