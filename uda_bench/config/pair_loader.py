"""The pair that a run configuration names: a registered one, or the user's own images."""

from dataclasses import replace

from uda_bench.config.run_config import RunConfig
from uda_bench.config.settings import Settings, parse_image_size
from uda_bench.data.catalog import is_photo_pair
from uda_bench.data.custom_pair import CustomPairBuilder
from uda_bench.data.custom_paths import CustomDataPaths
from uda_bench.data.images.decoding import ResizeSpec
from uda_bench.data.pair import Pair
from uda_bench.data.resizing import resize_pair
from uda_bench.data.store import DatasetNotFoundError, DataStore
from uda_bench.plugins.registry import PAIRS
from uda_bench.utils.errors import UserError


class PairLoader:
    """Loads each pair once at each image size, however many runs use it."""

    def __init__(self, store: DataStore) -> None:
        self.store = store
        self._builders: dict[CustomDataPaths, CustomPairBuilder] = {}
        self._pairs: dict[tuple[CustomDataPaths | str, ResizeSpec | None], Pair] = {}

    def __getitem__(self, config: RunConfig) -> Pair:
        pair = self._get_pair(config.own or config.pair, get_resize_spec(config.settings))
        return replace(pair, mirror_safe=True) if config.settings.mirror else pair

    def get_custom_builder(self, paths: CustomDataPaths) -> CustomPairBuilder:
        if paths not in self._builders:
            self._builders[paths] = CustomPairBuilder(paths, self.store.cache)
        return self._builders[paths]

    def has_photos(self, name: str) -> bool:
        """Return whether the registered pair `name` takes a protocol's settings for photos."""
        if not PAIRS[name].source:
            return is_photo_pair(name)
        try:
            return self._get_pair(name, None).photos
        except DatasetNotFoundError:
            if not self.store.offline:
                raise
            return False  # A dry run still lists its runs. Training raises the error again.

    def _get_pair(self, origin: CustomDataPaths | str, resize: ResizeSpec | None) -> Pair:
        if (origin, resize) not in self._pairs:
            self._pairs[origin, resize] = self._load_pair(origin, resize)
        return self._pairs[origin, resize]

    def _load_pair(self, origin: CustomDataPaths | str, resize: ResizeSpec | None) -> Pair:
        if isinstance(origin, CustomDataPaths):
            return self.get_custom_builder(origin).load(resize)
        pair: Pair = PAIRS[origin].factory(self.store.copy_with_resize(resize))
        if not resize or pair.image_shape[1:] == resize[:2]:
            return pair
        if not pair.photos:
            raise UserError(
                f"The images of {origin} have a fixed size. "
                "image_size applies only to photos and to your own images."
            )
        return resize_pair(pair, resize)


def get_resize_spec(settings: Settings) -> ResizeSpec | None:
    if not settings.image_size:
        return None
    height, width = (side + settings.margin for side in parse_image_size(settings.image_size))
    return ResizeSpec(height, width, cropped=settings.fit == "crop")


def get_input_shape(pair: Pair, settings: Settings) -> tuple[int, int, int]:
    """Return the (channels, height, width) of the network's input."""
    channels, height, width = pair.image_shape
    if settings.margin >= min(height, width):
        raise UserError(f"margin={settings.margin} leaves nothing of {width}x{height} images.")
    return channels, height - settings.margin, width - settings.margin
