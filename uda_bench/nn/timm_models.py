"""Create a timm model with weights from the Hugging Face hub, its cache, or a file."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Any

import torch

from uda_bench.nn.state_dicts import (
    StateDict,
    find_state_dict,
    find_surplus_keys,
    format_keys,
    read_checkpoint,
)
from uda_bench.utils.errors import UserError

type ModelFactory = Callable[..., Any]  # `timm.create_model`, with the architecture bound.

# The files that timm requests from a hub repository, in order of preference.
HUB_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")
MAX_REASON_LENGTH = 400


def load_timm(
    name: str, image_size: tuple[int, int], weights: str | None = None, *, pretrained: bool = True
) -> Any:
    """Return the timm model `name` without its classifier.

    Weights come from the file `weights`, or else from the hub's cache, or else from the hub. In the
    last two cases `model.hub_revision` is their commit. With `pretrained=False` none are loaded.
    Raise UserError for an unknown `name` or unusable weights.
    """
    try:
        import timm
    except (ImportError, RuntimeError) as error:
        raise UserError(
            f"Cannot import timm: {error}\nInstall torch and torchvision from the same index."
        ) from error

    config = _get_pretrained_config(name)
    size_argument = {"img_size": image_size} if config.fixed_input_size else {}
    create_model = partial(timm.create_model, name, num_classes=0, **size_argument)
    if not pretrained:
        return create_model()
    try:
        if weights:
            return _load_from_file(create_model, Path(weights))
        return _load_from_hub(create_model, config)
    except Exception as error:  # The hub client and each file format raise their own types.
        reason = shorten(str(error) or repr(error), MAX_REASON_LENGTH)
        if weights:
            raise UserError(f"{weights} is refused as weights of {name}: {reason}") from error
        raise UserError(
            f"Cannot download the weights of {name}: {reason}\n"
            "Pass a local file with --weights, or use --backbone compact."
        ) from error


def find_cached_revision(name: str) -> str | None:
    """Return the commit of the weights of `name` in the hub's cache, without importing timm."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # Not a valid repository name.
        if isinstance(path := try_to_load_from_cache(f"timm/{name}", HUB_FILE_NAMES[0]), str):
            return Path(path).parent.name
    return None


def _get_pretrained_config(name: str) -> Any:
    import timm

    with suppress(RuntimeError):  # Raised for an unknown tag.
        if timm.is_model(name) and (config := timm.models.get_pretrained_cfg(name)):
            return config
    examples = timm.list_pretrained(f"{name.partition('.')[0][:8]}*")[:4] or ["resnet50.tv_in1k"]
    raise UserError(f"timm has no model {name!r}. Valid names include {', '.join(examples)}.")


def _load_from_hub(create_model: ModelFactory, config: Any) -> Any:
    if not config.hf_hub_id:  # timm downloads `config.url` once, into the torch.hub cache.
        return create_model(pretrained=True)
    file_names = (config.hf_hub_filename,) if config.hf_hub_filename else HUB_FILE_NAMES
    path = _fetch_hub_file(config.hf_hub_id, file_names)
    model = create_model(pretrained=True, pretrained_cfg_overlay={"file": str(path)})
    model.hub_revision = path.parent.name  # The cache layout is snapshots/COMMIT/FILE.
    return model


def _fetch_hub_file(repository: str, file_names: tuple[str, ...]) -> Path:
    """Return the cached path of one of `file_names`. Make requests only if none is cached."""
    import huggingface_hub as hub

    for file_name in file_names:
        if isinstance(path := hub.try_to_load_from_cache(repository, file_name), str):
            return Path(path)
    for file_name in file_names:
        with suppress(hub.errors.RemoteEntryNotFoundError):
            # Without a network this fails at once, whereas the download retries for a minute.
            url = hub.hf_hub_url(repository, file_name)
            hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_DOWNLOAD_TIMEOUT)
            return Path(hub.hf_hub_download(repository, file_name))
    raise FileNotFoundError(f"the repository {repository} has no {' or '.join(file_names)}.")


def _load_from_file(create_model: ModelFactory, path: Path) -> Any:
    import timm

    rng_state = torch.get_rng_state()
    initial_state = {
        key: tensor
        for key, tensor in create_model().state_dict().items()
        if tensor.is_floating_point()  # Older files lack the `num_batches_tracked` counters.
    }

    def load_state_dict(state_dict: StateDict) -> Any:
        if not state_dict:  # timm would load the hub's weights instead.
            raise ValueError(f"expected {format_keys(initial_state)}; found no tensor.")
        torch.set_rng_state(rng_state)  # Every attempt starts from `initial_state`.
        # A `num_classes` other than the model's makes timm discard the file's classifier.
        overlay = {"state_dict": state_dict, "num_classes": 1}
        with _disable_logger("timm.models._builder"):  # It would print every unexpected key.
            model = create_model(pretrained=True, pretrained_cfg_overlay=overlay)
        del model.pretrained_cfg["state_dict"]  # Otherwise every copy of the model includes it.
        _validate_loaded_keys(model, state_dict, initial_state)
        return model

    # timm knows its own checkpoints, and those published by many architectures' authors.
    with suppress(Exception), _disable_logger("timm.models._helpers"):
        return load_state_dict(timm.models.load_state_dict(str(path), weights_only=True))
    return load_state_dict(find_state_dict(read_checkpoint(path), initial_state.keys()))


def _validate_loaded_keys(model: Any, state_dict: StateDict, initial_state: StateDict) -> None:
    """Raise ValueError unless `state_dict` fits `model`, which timm loads with `strict=False`."""
    loaded_state = model.state_dict()
    # timm renames the keys of some layouts, so an absent key is missing only if it is unchanged.
    missing_keys = [
        key
        for key, initial_tensor in initial_state.items()
        if key not in state_dict and torch.equal(loaded_state[key], initial_tensor)
    ]
    if missing_keys:
        raise ValueError(f"expected {format_keys(missing_keys)}; found {format_keys(state_dict)}.")
    classifier = model.pretrained_cfg.get("classifier", ())  # A module name, or a tuple of them.
    encoder_keys = (key for key in state_dict if not key.startswith(classifier))
    if surplus_keys := find_surplus_keys(encoder_keys, loaded_state.keys()):
        raise ValueError(f"it is for a deeper model: found unexpected {format_keys(surplus_keys)}.")


@contextmanager
def _disable_logger(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
