"""Errors for invalid input, and helpers that format their messages."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(ValueError):
    """An error that the user can fix. The command line prints its message without a traceback."""


def create_unknown_name_error(kind: str, name: str, known: Collection[str]) -> UserError:
    """Return the error for a `name` that is not in `known`, suggesting the closest matches."""
    if matches := get_close_matches(name.lower(), known, n=3, cutoff=0.7):
        hint = f"Did you mean {' or '.join(matches)}?"
    else:
        hint = f"Choose from: {', '.join(known)}." if known else "There are none."
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def format_validation_error(error: ValidationError) -> str:
    """Return one line that describes the most relevant failure in `error`."""
    # An unknown key is the likely reason why another is missing.
    failure = max(error.errors(), key=lambda detail: detail["type"] == "extra_forbidden")
    field_path = ".".join(map(str, failure["loc"]))
    message = failure["msg"].removeprefix("Value error, ")
    if failure["type"] == "extra_forbidden":
        message = "There is no such key"
    return f"{field_path}: {message}" if field_path else message
