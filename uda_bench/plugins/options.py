"""Declaring a method's options, and parsing their values."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from uda_bench.utils.errors import UserError, create_unknown_name_error, format_validation_error


def option[T](
    default: T,
    help: str = "",
    *,
    search: tuple[float, float] | list[T] | None = None,
    minimum: float | None = None,
    maximum: float | None = None,
) -> T:
    """Declare a field of a method's `Options`, with its help text and valid bounds.

    `search` is the search space: a range (low, high), or a list of choices.
    """
    metadata = {"help": help, "search": search, "ge": minimum, "le": maximum}
    return dataclasses.field(default=default, metadata=metadata)


def weight_option(default: float, help: str) -> float:
    """Declare a non-negative loss weight, searched from 0.1 to 10 times `default`."""
    low, high = (float(f"{default * factor:g}") for factor in (0.1, 10))
    return option(default, help, search=(low, high), minimum=0)


def share_option(default: float, help: str, search: tuple[float, float]) -> float:
    """Declare a value from 0 to 1, such as a threshold, a decay or a fraction of the run."""
    return option(default, help, search=search, minimum=0, maximum=1)


def parse_options(method: str, method_class: Any, values: Mapping[str, object]) -> Any:
    """Return an instance of the method's `Options`, from `values` that may be text."""
    if not hasattr(method_class, "stages"):
        raise UserError(f"The method {method} must be a subclass of uda_bench.Method.")
    options_class = method_class.Options
    fields = {field.name: field for field in dataclasses.fields(options_class)}
    types = get_type_hints(options_class, include_extras=True)
    parsed: dict[str, Any] = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if name not in fields:
            raise create_unknown_name_error(f"{method} option", key, fields)
        bounds = Field(ge=fields[name].metadata.get("ge"), le=fields[name].metadata.get("le"))
        bounded: Any = Annotated[types[name], bounds]
        try:
            parsed[name] = _validate_value(TypeAdapter(bounded), value)
        except ValidationError as error:
            problem = format_validation_error(error)
            raise UserError(f"Invalid {method} option {key}={value}. {problem}.") from None
        is_number = type(parsed[name]) in (int, float)
        if is_number and (isinstance(value, bool) or not abs(parsed[name]) < math.inf):
            raise UserError(f"Invalid {method} option {key}={value}. Expected a finite number.")
    for name, field in fields.items():
        if name not in parsed and field.default is field.default_factory:  # Both are MISSING.
            raise UserError(f"The {method} option {name} needs a default value.")
    return options_class(**parsed)


def _validate_value(adapter: TypeAdapter[Any], value: object) -> object:
    """Validate `value`, or else its text parsed as JSON, such as `null`, `4` or `[1, 2]`."""
    try:
        return adapter.validate_python(value)
    except ValidationError as original_error:
        try:
            return adapter.validate_json("null" if str(value).lower() == "none" else str(value))
        except ValidationError:
            raise original_error from None
