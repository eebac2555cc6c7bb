"""Everything that determines a run's result, apart from its data and code."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from uda_bench.config.settings import Settings
from uda_bench.data.custom_paths import CustomDataPaths

Precision = Literal["float32", "bfloat16"]


class Tuning(BaseModel):
    """How a run's options were found: the best of `trials` trials, ranked by `rule`."""

    model_config = ConfigDict(frozen=True)

    trials: int
    rule: str


class RunConfig(BaseModel):
    method: str
    pair: str
    protocol: str
    protocol_version: int
    seed: int = Field(ge=0, lt=2**32)
    precision: Precision
    settings: Settings
    options: dict[str, JsonValue]
    # The settings and the options whose values differ from the protocol's.
    overrides: dict[str, JsonValue]
    variant: dict[str, JsonValue]
    own: CustomDataPaths | None = None
    # A trial has its index. A rerun of the selected trial also has `tuning`.
    trial: int | None = None
    tuning: Tuning | None = None
    # A plugin's validator that ranks this run, and therefore must have scored it.
    ranked_by: str | None = None

    @property
    def is_trial(self) -> bool:
        return self.trial is not None and self.tuning is None

    @property
    def label(self) -> str:
        """The name of its row in a table."""
        return (
            f"{self.method} ({format_assignments(self.variant)})" if self.variant else self.method
        )

    @property
    def description(self) -> str:
        suffix = f"trial {self.trial}" if self.is_trial else f"seed {self.seed}"
        # A dry run has columns for the augmentation and the step count.
        names = self.overrides.keys() - {"augment", "steps"}
        overrides = format_assignments({name: self.overrides[name] for name in names})
        return f"{self.label} on {self.pair}, {suffix}" + f" ({overrides})" * bool(overrides)


def format_assignments(values: dict[str, JsonValue]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(values.items()))
