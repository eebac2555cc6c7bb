import pytest
from typer.core import TyperGroup, TyperOption
from typer.main import get_command

from uda_bench.cli import app


def list_single_valued_options(command, prefix=""):
    if isinstance(command, TyperGroup):
        for name, subcommand in command.commands.items():
            yield from list_single_valued_options(subcommand, f"{prefix} {name}")
    for option in command.params:
        if isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
            yield prefix, option.opts


def test_every_single_valued_option_is_refused_when_repeated(cli):
    options = list(list_single_valued_options(get_command(app)))
    assert (" data preview", ["--output", "-o"]) in options
    for command, names in options:
        status, output, errors = cli(f"{command} {names[0]}=1 {names[-1]} 2")
        assert (status, output) == (2, ""), (command, names)
        assert f"{names[0]} takes one value, but was given 2 times" in errors


@pytest.mark.parametrize(
    "command",
    [
        "list methods --json --json",
        "compare --methods se --methods dwt --pairs fonts-optdigits --dry-run --help",
        "table --results --results --help",
    ],
)
def test_flags_lists_and_values_may_repeat(cli, command):
    assert cli(command)[0] == 0
