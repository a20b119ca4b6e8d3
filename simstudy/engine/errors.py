"""Exceptions for expected failures. The command line prints their message and exits with status 2."""

from collections.abc import Iterable
from difflib import get_close_matches

from simstudy.engine.redaction.credentials import mask_credentials

MAX_LISTED_CHOICES = 30


class Refusal(Exception):
    """Base class of the errors for invalid input, and for operations that would corrupt stored results.

    The message is complete without a traceback. Credentials in it are masked.
    """

    def __str__(self) -> str:
        return mask_credentials(super().__str__())


class ConfigError(Refusal):
    """A config is invalid. The message has one line for each problem, with its key and source line."""


class InvalidArgumentError(Refusal):
    """An argument of a public function, or a command-line option, has an invalid value."""


class SelectionError(InvalidArgumentError):
    """A selection of cells is ambiguous or matches no cell.

    Attributes
    ----------
    key : str
        The axis or option whose condition failed, or "" if no single condition did.
    """

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class StoreError(Refusal):
    """A store is missing, corrupt, locked by another run, or cannot be read or written."""


class StoreConflictError(StoreError):
    """The config, code or library versions differ from those that produced the stored results."""


class UserCodeError(Refusal):
    """A user-defined function cannot be loaded or called, or returns an invalid value."""


def format_suggestion(value: object, choices: Iterable[object]) -> str:
    """Format the valid `choices` for an error message, preceded by the closest match to `value`, if any."""
    names = [str(choice) for choice in choices]
    listing = "choices: " + ", ".join(names[:MAX_LISTED_CHOICES])
    if len(names) > MAX_LISTED_CHOICES:
        listing += ", …"
    matches = get_close_matches(str(value).lower(), names, n=1)
    return f"did you mean {matches[0]}? {listing}" if matches else listing
