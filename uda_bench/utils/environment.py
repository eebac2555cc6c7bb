"""Parse boolean environment variables."""

import os


def get_boolean_env(variable: str) -> bool | None:
    """Return the boolean value of `variable`, or None if it is unset or empty."""
    value = os.environ.get(variable, "").lower()
    return value not in ("0", "false", "no", "off") if value else None
