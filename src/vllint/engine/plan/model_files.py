"""Finds each model once, before any worker starts."""

from dataclasses import replace

from vllint.core.hub import Access
from vllint.core.settings import Settings
from vllint.measure.trainer.config import TrainConfig
from vllint.models.families.presets import DEFAULT, PRESETS
from vllint.models.files.location import ModelFiles, locate


class ModelFinder:
    """Remembers where each model was found, so that all files and workers use one revision."""

    def __init__(self, train: TrainConfig | None, scratch: str) -> None:
        self._access = train.hub if train else Access()
        self._configured = train.values["model"][0] if train and "model" in train.values else None
        self._scratch = scratch
        self._found: dict[str, ModelFiles] = {}

    def find(self, settings: Settings) -> str | ModelFiles:
        name = DEFAULT if settings.model is None else settings.model
        if name in PRESETS:
            return name
        if name not in self._found:
            # The config's revision is one of its own model, not of one that --model puts in its place.
            access = self._access if name == self._configured else replace(self._access, revision=None)
            self._found[name] = locate(name, access, with_code=settings.trust_remote_code, scratch=self._scratch)
        return self._found[name]
