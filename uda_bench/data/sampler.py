"""Random-access sampling of training indices."""

import torch
from torch import Tensor

from uda_bench.utils.rng import create_generator


class InfiniteSampler:
    """An endless sequence of `indices`, reshuffled in each epoch. A batch may span epochs.

    The order depends only on `seed_key`, so the sampler has no state to save.
    """

    def __init__(self, indices: Tensor, *seed_key: int | str) -> None:
        self._indices, self._seed_key = indices, seed_key
        self._cached_epoch, self._cached_order = -1, indices

    def get_indices(self, start: int, count: int) -> Tensor:
        """Return `count` elements of the sequence, from position `start`."""
        parts = []
        while count:
            epoch, offset = divmod(start, len(self._indices))
            parts.append(self._get_epoch_order(epoch)[offset : offset + count])
            start, count = start + len(parts[-1]), count - len(parts[-1])
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _get_epoch_order(self, epoch: int) -> Tensor:
        if epoch != self._cached_epoch:
            device = self._indices.device
            generator = create_generator(device, *self._seed_key, epoch)
            permutation = torch.randperm(len(self._indices), generator=generator, device=device)
            self._cached_epoch, self._cached_order = epoch, self._indices[permutation]
        return self._cached_order
