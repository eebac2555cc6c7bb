"""The built-in protocols, each a TOML file in protocols/."""

from functools import cache
from pathlib import Path

from uda_bench.config.protocol import Protocol
from uda_bench.plugins.registry import register_protocol


@register_protocol("quick")
def load_quick() -> Protocol:
    """Minutes on a laptop: a small backbone, a one-cycle schedule and the last checkpoint."""
    return _load_protocol("quick")


@register_protocol("standard")
def load_standard() -> Protocol:
    """Half an hour on two cores: a deeper backbone than quick's, trained for longer."""
    return _load_protocol("standard")


@register_protocol("features")
def load_features() -> Protocol:
    """Seconds per run: a small head on a frozen DINOv2 encoder, whose features are cached."""
    return _load_protocol("features")


@register_protocol("french2018")
def load_french2018() -> Protocol:
    """The networks and settings of French et al. (2018): 300 epochs, for a GPU."""
    return _load_protocol("french2018")


@register_protocol("roy2019")
def load_roy2019() -> Protocol:
    """The networks and settings of Roy et al. (2019): 120 epochs, for a GPU."""
    return _load_protocol("roy2019")


@cache
def _load_protocol(name: str) -> Protocol:
    return Protocol.read(Path(__file__).with_name("protocols") / f"{name}.toml")
