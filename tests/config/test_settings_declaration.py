"""The declaration of the settings, and the manual's table of them."""

import json

import pytest
from pydantic import ValidationError

from tests.conftest import CHECKOUT
from uda_bench.config.settings import Settings

REQUIRED = {
    "backbone": "compact",
    "augment": "none",
    "steps": 1,
    "batch_size": 2,
    "learning_rate": 1,
}


def format_settings_table():
    lines = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in Settings.model_fields.items():
        default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
        default = "unset" if field.default is None else default
        lines.append(f"| `{name}` | {default} | {field.description} |")
    return "\n".join(lines) + "\n\n"


def test_manual_lists_every_setting_as_declared():
    assert all(field.description for field in Settings.model_fields.values())
    page, table = (CHECKOUT / "docs/protocols.md").read_text("utf-8"), format_settings_table()
    assert table in page, f"Paste this into docs/protocols.md:\n\n{table}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"nesterov": True}, "nesterov=true requires optimiser='sgd'"),
        ({"nesterov": True, "optimiser": "muon"}, "got optimiser='muon'"),
        ({"nesterov": True, "optimiser": "sgd", "momentum": 0}, "momentum=0"),
        ({"warmup": 0.1, "schedule": "one-cycle"}, "includes a warmup"),
        ({"decay_gamma": 5}, "decay_gamma=5.0 requires schedule='inverse-decay'"),
        ({"decay_power": 1, "schedule": "cosine"}, "decay_power=1.0 requires"),
        ({"source_validation": "none", "select": "source-val"}, "held-out source images"),
        ({"warmup": 1}, "less than 1"),
        ({"max_gradient_norm": -1}, "greater than or equal to 0"),
    ],
)
def test_ineffective_or_invalid_setting_is_rejected(overrides, message):
    with pytest.raises(ValidationError, match=message):
        Settings(**REQUIRED | overrides)


def test_values_may_be_text():
    text = {"optimiser": "sgd", "nesterov": "true", "warmup": "0.1", "max_gradient_norm": "1e-1"}
    settings = Settings(**REQUIRED | text)
    assert (settings.nesterov, settings.warmup, settings.max_gradient_norm) == (True, 0.1, 0.1)
