"""Detect misspelled hooks, which would otherwise be ignored without an error."""

import inspect
from collections.abc import Iterator
from difflib import get_close_matches
from types import CodeType
from typing import Any

from uda_bench.utils.errors import UserError

MIN_NAME_SIMILARITY = 0.75


def check_hook_names(subclass: type, base: type) -> None:
    """Raise if `subclass` has a member that nothing uses, with a name close to one of `base`.

    A member that another member refers to is a helper, whatever its name.
    """
    hooks = [name for name in vars(base) if not name.startswith("_")]
    classes = [cls for cls in subclass.__mro__ if cls not in base.__mro__]
    used_names = {
        name
        for cls in classes
        for member_name, member in vars(cls).items()
        for name in _find_referenced_names(_get_code(member))
        if name != member_name
    }
    for cls in classes:
        for name in vars(cls):
            if name.startswith("_") or name in used_names or hasattr(base, name):
                continue
            if matches := get_close_matches(name, hooks, n=1, cutoff=MIN_NAME_SIMILARITY):
                raise UserError(
                    f"{cls.__name__} defines {name!r}, which is never used. Did you mean "
                    f"{matches[0]!r}? If not, rename it or prefix it with an underscore."
                )


def _get_code(member: Any) -> CodeType | None:
    """Return the code of a function, also if it is decorated or is a property."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    return getattr(inspect.unwrap(function), "__code__", None)


def _find_referenced_names(code: object) -> Iterator[str]:
    """Yield the attribute names and the string constants of `code` and its nested functions."""
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from [constant] if isinstance(constant, str) else _find_referenced_names(constant)
