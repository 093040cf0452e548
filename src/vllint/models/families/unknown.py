"""The stand-in for a model that has no family."""

from typing import Self

from vllint.media.kinds import KINDS
from vllint.media.kinds.base import Kind
from vllint.models.families.base import Json, MediaTokens, ModelConfigs
from vllint.models.families.gridless import Gridless, number, token


class Unknown(Gridless):
    """Any other model that transformers can load. Its real processor measures every row."""

    left_to_processor = KINDS
    joins_views = depends_on_other_images = True

    def __init__(self, configs: ModelConfigs, token_ids: dict[str, int]) -> None:
        self.name = str(configs.model.get("model_type") or configs.processor.get("processor_class") or "this model")
        self._merge = number(configs.image, "merge_size", 1)
        texts = {index: text for text, index in token_ids.items()}

        def pad(kind: Kind) -> str:
            declared = configs.model.get(f"{kind}_token_id", configs.model.get(f"{kind}_token_index"))
            return texts.get(declared, "") if isinstance(declared, int) else token(configs, f"{kind}_token", "")

        self.tokens = MediaTokens("", "", pad("image"), pad("video"))
        slower = f"vllint has no layout of its own for {self.name}, so the real processor runs, which is slower"
        self.notices = (slower,)

    def published(self, image: Json | None = None, video: Json | None = None) -> Self:
        return self

    def merge(self, kind: Kind) -> int:
        """The merge size, which is above 1 if the processor returns grids as Qwen's does."""
        return self._merge
