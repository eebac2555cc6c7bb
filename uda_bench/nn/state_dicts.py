"""Read a checkpoint file, and locate a model's state dict in it by matching keys."""

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

type StateDict = dict[str, Tensor]

# MoCo saves two encoders, and its authors transfer the query encoder.
MOCO_QUERY_ENCODER = "encoder_q"
MAX_LISTED_KEY_COUNT = 3


def read_checkpoint(path: Path) -> StateDict:
    """Return every tensor in a safetensors or PyTorch file, without running code from it.

    The keys of nested containers are joined with dots, so a container is one more key prefix.
    """
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # A 64-bit length, then a JSON header.
    if is_safetensors:
        return safetensors.torch.load_file(path)
    try:
        # Many training scripts save their command-line arguments beside the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError("it is not plain tensors, and loading it could run code.") from error
    return dict(_flatten_tensors(checkpoint, (), set()))


def find_state_dict(tensors: StateDict, expected_keys: Collection[str]) -> StateDict:
    """Return the tensors under the prefix that matches most `expected_keys`, without that prefix.

    Raise ValueError if several prefixes match equally and their tensors differ.
    """
    match_counts = Counter(
        key[:start]
        for key in tensors
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in expected_keys
    )
    max_count = max(match_counts.values(), default=0)
    # A few common keys, such as norm.weight, also occur in other architectures.
    if 2 * max_count <= len(expected_keys):
        return tensors
    prefixes = [prefix for prefix, count in match_counts.items() if count == max_count]
    prefixes = [name for name in prefixes if MOCO_QUERY_ENCODER in name.split(".")] or prefixes
    first, *alternatives = (_select_prefix(tensors, prefix) for prefix in prefixes)
    for alternative in alternatives:
        shared_keys = first.keys() & alternative.keys() & set(expected_keys)
        if not all(torch.equal(first[key], alternative[key]) for key in shared_keys):
            raise ValueError(
                f"it has {len(prefixes)} different state dicts, under the prefixes "
                f"{format_keys(prefixes)}. Save one of them to a separate file."
            )
    return first


def find_surplus_keys(keys: Iterable[str], expected_keys: Collection[str]) -> list[str]:
    """Return the keys of repeated blocks beyond the expected number, as in a deeper model.

    For example, a ResNet-34 has every key of a ResNet-18 with the same shape, and `layer1.2.*`.
    """

    def mask_indices(key: str) -> str:
        return re.sub(r"\b\d+\b", "#", key)

    keys = list(keys)
    expected_counts = Counter(map(mask_indices, expected_keys))
    patterns = (Counter(map(mask_indices, keys)) - expected_counts).keys() & expected_counts.keys()
    return [key for key in keys if key not in expected_keys and mask_indices(key) in patterns]


def format_keys(keys: Collection[str]) -> str:
    """Return the first few `keys` and the number of omitted ones, for an error message."""
    listed = ", ".join(repr(key) for key in list(keys)[:MAX_LISTED_KEY_COUNT])
    omitted_count = len(keys) - MAX_LISTED_KEY_COUNT
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def _flatten_tensors(
    node: object, key_path: tuple[str, ...], visited_ids: set[int]
) -> Iterator[tuple[str, Tensor]]:
    if isinstance(node, Tensor):
        yield ".".join(key_path), node.detach()
    # A pickle can refer to one container many times, or cyclically.
    elif isinstance(node, Mapping | list | tuple) and id(node) not in visited_ids:
        visited_ids.add(id(node))
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _flatten_tensors(child, (*key_path, str(key)), visited_ids)


def _select_prefix(tensors: StateDict, prefix: str) -> StateDict:
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
