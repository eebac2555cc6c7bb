"""A protocol: settings for every pair, read from a versioned TOML file."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from uda_bench.config.settings import Settings
from uda_bench.utils.errors import UserError, format_validation_error
from uda_bench.utils.files import StrPath, read_toml

# The only settings that may depend on the method.
_PER_METHOD_SETTINGS = {"augment", "select"}


class Rule(BaseModel):
    """Settings and options for the runs that meet every condition given."""

    model_config = ConfigDict(extra="forbid")

    pairs: list[str] = []
    photos: bool | None = None
    augmentations: list[str] = []
    methods: list[str] = []
    variants: list[str] = []  # Options that the user has changed.
    settings: dict[str, Any] = {}
    options: dict[str, Any] = {}

    @model_validator(mode="after")
    def _validate_fairness(self) -> Self:
        if (self.methods or self.variants) and (
            fixed_settings := self.settings.keys() - _PER_METHOD_SETTINGS
        ):
            raise ValueError(
                f"{', '.join(sorted(fixed_settings))} must be the same for every method"
            )
        if self.options and not self.methods:
            raise ValueError("options need a list of methods")
        if self.augmentations and ("augment" in self.settings or self.options):
            raise ValueError("a rule for some augmentations cannot set augment or options")
        return self

    def matches_run(
        self, method: str, pair: str, photos: bool, variant: Collection[str], augment: str
    ) -> bool:
        return (
            (not self.methods or method in self.methods)
            and (not self.pairs or pair in self.pairs)
            and self.photos in (None, photos)
            and (not self.augmentations or augment in self.augmentations)
            and (not self.variants or any(name in variant for name in self.variants))
        )


class Protocol(BaseModel):
    """Base `settings`, and `rules` that override them. A later rule takes precedence."""

    model_config = ConfigDict(extra="forbid")

    version: int
    settings: Settings
    rules: list[Rule] = []

    @model_validator(mode="after")
    def _validate_rule_settings(self) -> Self:
        for number, rule in enumerate(self.rules, 1):
            try:
                Settings.model_validate(self.settings.model_dump() | rule.settings)
            except ValidationError as error:
                raise ValueError(f"rule {number}, {format_validation_error(error)}") from None
        return self

    @classmethod
    def read(cls, path: StrPath) -> Self:
        try:
            return cls.model_validate(read_toml(path))
        except ValidationError as error:
            raise UserError(
                f"{path} is not a valid protocol. {format_validation_error(error)}."
            ) from None

    def get_options(self, method: str, pair: str, photos: bool) -> dict[str, Any]:
        rules = [rule for rule in self.rules if rule.matches_run(method, pair, photos, (), "")]
        return {name: value for rule in rules for name, value in rule.options.items()}

    def get_settings(
        self, method: str, pair: str, photos: bool, variant: Collection[str], augment: str = ""
    ) -> dict[str, Any]:
        settings = self.settings.model_dump()
        for rule in self.rules:
            if rule.matches_run(method, pair, photos, variant, augment):
                settings |= rule.settings
        return settings
