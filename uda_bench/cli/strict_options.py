"""Refuse a repeated single-valued option, of which Typer would silently keep the last value."""

from collections import Counter
from typing import Any

from typer import Typer
from typer.core import TyperCommand, TyperOption


class _StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args([*args])  # It consumes the list.
        for parameter, count in Counter(occurrences).items():
            takes_value = isinstance(parameter, TyperOption) and not parameter.is_flag
            if count > 1 and takes_value and not parameter.multiple:
                ctx.fail(f"{parameter.opts[0]} takes one value, but was given {count} times.")
        return super().parse_args(ctx, args)


def refuse_repeated_options(app: Typer) -> None:
    """Apply the check to every command that is registered in `app` or in its groups."""
    for command in app.registered_commands:
        command.cls = _StrictCommand
    for group in app.registered_groups:
        if group.typer_instance:
            refuse_repeated_options(group.typer_instance)
