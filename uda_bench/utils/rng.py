"""Random number generators, seeded by a key of the run's seed, the purpose and the step.

No generator's state outlives a step, so resuming is exact without saving any.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*seed_key: int | str) -> int:
    """Hash `seed_key` to a 56-bit seed."""
    return int.from_bytes(hashlib.blake2b(repr(seed_key).encode(), digest_size=7).digest())


def create_generator(device: torch.device, *seed_key: int | str) -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(*seed_key))


def seed_global_rngs(device: torch.device, *seed_key: int | str) -> None:
    """Seed the global generators of Python, NumPy and torch, which dropout and methods use."""
    seed = derive_seed(*seed_key)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed seeds every backend, slowly.
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type != "cpu":
        torch.manual_seed(seed)


@contextmanager
def preserve_rng_state(device: torch.device) -> Iterator[None]:
    """Restore the state of the global generators on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    accelerators = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(accelerators, device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
