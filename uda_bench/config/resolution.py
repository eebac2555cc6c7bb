"""Resolving a protocol and the user's overrides to a complete, validated run configuration."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from uda_bench.config.protocol import Protocol
from uda_bench.config.rules import NON_VALIDATOR_RULES
from uda_bench.config.run_config import Precision, RunConfig
from uda_bench.config.settings import Settings
from uda_bench.data.catalog import is_photo_pair
from uda_bench.data.custom_paths import CustomDataPaths
from uda_bench.plugins.options import parse_options
from uda_bench.plugins.registry import (
    AUGMENTATIONS,
    BACKBONES,
    METHODS,
    OPTIMIZERS,
    PAIRS,
    PROTOCOLS,
    SCHEDULES,
    VALIDATORS,
    Plugin,
    Registry,
)
from uda_bench.utils.errors import UserError, format_validation_error


def resolve_run_config(
    method: str,
    pair: str,
    protocol: str,
    seed: int,
    precision: Precision,
    options: Mapping[str, object],
    settings: Mapping[str, object],
    custom_paths: CustomDataPaths | None = None,
    has_photos: bool = False,
) -> RunConfig:
    """Apply the user's `options` and `settings` over the protocol's, ignoring None settings.

    With `custom_paths`, `pair` is only a label and need not be registered.
    """
    definition, has_photos = _load_protocol(protocol), has_photos or is_photo_pair(pair)
    protocol_options = definition.get_options(method, pair, has_photos)
    all_options = complete_options(method, protocol_options | dict(options))
    variant = find_overrides(all_options, complete_options(method, protocol_options))

    requested = {name: value for name, value in settings.items() if value is not None}
    # A protocol's rule may depend on the augmentation, so that is resolved first.
    augment = (definition.get_settings(method, pair, has_photos, variant) | requested)["augment"]
    defaults = definition.get_settings(method, pair, has_photos, variant, str(augment))
    resolved = _validate_model(Settings, defaults | requested)
    for name, value in requested.items():
        if isinstance(value, bool) and not isinstance(getattr(resolved, name), bool):
            raise UserError(f"Invalid {name}: Expected a number, got {value}.")
    if resolved.encoder and getattr(METHODS[method].factory, "needs_pixels", False):
        raise UserError(f"{method} needs pixels, so it cannot train on an encoder's features.")
    requested = resolved.model_dump(mode="json", include=set(requested))
    fields = {
        "method": method,
        "pair": pair,
        "own": custom_paths,
        "protocol": protocol,
        "protocol_version": definition.version,
        "seed": seed,
        "precision": precision,
        "settings": resolved,
        "options": all_options,
        "overrides": find_overrides(requested, to_jsonable_python(defaults)),
        "variant": variant,
    }
    config = _validate_model(RunConfig, fields)
    get_run_plugins(config)  # Raises for an unknown name.
    return config


def get_run_plugins(config: RunConfig) -> dict[str, Plugin]:
    """Return the plugins that determine a run's result, under keys such as "method se"."""
    settings = config.settings
    selection_rules = {
        settings.select,
        config.ranked_by or settings.select,
    } - NON_VALIDATOR_RULES.keys()
    return get_model_plugins(config) | _get_plugins(
        *([] if config.own else [(PAIRS, config.pair)]),
        (AUGMENTATIONS, settings.augment),
        (OPTIMIZERS, settings.optimiser),
        (SCHEDULES, settings.schedule),
        # Every run is scored by all built-in validators, so only a plugin's affects its identity.
        *((VALIDATORS, rule) for rule in sorted(selection_rules) if VALIDATORS[rule].source),
    )


def get_model_plugins(config: RunConfig) -> dict[str, Plugin]:
    """Return the plugins that a finished run needs in order to predict."""
    return _get_plugins((METHODS, config.method), (BACKBONES, config.settings.backbone))


def replace_seed(config: RunConfig, seed: int) -> RunConfig:
    return _validate_model(RunConfig, dict(config) | {"seed": seed})


def override_options(config: RunConfig, options: Mapping[str, object]) -> RunConfig:
    """Return `config` with `options` from a search. `variant`, its table row, is unchanged."""
    all_options = complete_options(config.method, config.options | dict(options))
    return config.model_copy(update={"options": all_options})


def complete_options(method: str, options: Mapping[str, object]) -> dict[str, Any]:
    """Return every option of `method` as JSON values, with defaults for those not in `options`."""
    return to_jsonable_python(parse_options(method, METHODS[method].factory, options))


def find_overrides(values: Mapping[str, object], defaults: Mapping[str, object]) -> dict[str, Any]:
    """Return the items of `values` that differ from `defaults`."""
    return {name: value for name, value in values.items() if (name, value) not in defaults.items()}


def _get_plugins(*keys: tuple[Registry, str]) -> dict[str, Plugin]:
    return {f"{registry.kind} {name}": registry[name] for registry, name in keys}


def _load_protocol(name: str) -> Protocol:
    """Load a protocol, and refuse a rule with a misspelled name, which would never apply."""
    protocol = PROTOCOLS[name].factory()
    for registry in (METHODS, PAIRS, AUGMENTATIONS):
        names = {item for rule in protocol.rules for item in getattr(rule, f"{registry.kind}s")}
        if unknown := sorted(names - registry.all().keys()):
            raise UserError(f"In the protocol {name}: {registry.create_lookup_error(unknown[0])}")
    return protocol


def _validate_model[Model: BaseModel](model: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"Invalid value. {format_validation_error(error)}.") from None
