"""The paths of the user's own images."""

from pydantic import BaseModel, ConfigDict


class CustomDataPaths(BaseModel):
    """Absolute paths of directories, list files, archives or arrays. Several sources are pooled."""

    model_config = ConfigDict(frozen=True)

    source: str | tuple[str, ...]
    target: str
    target_test: str | None = None

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,) if isinstance(self.source, str) else self.source
