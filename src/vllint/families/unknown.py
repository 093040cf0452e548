"""Any other model that transformers can load. Its real processor measures every row."""

from vllint.dialects.sample import Kind
from vllint.families.base import ModelConfigs, VisionTokens
from vllint.families.gridless import Gridless, number, token


class Unknown(Gridless):
    takes_video = joins_views = minds_company = True

    def __init__(self, configs: ModelConfigs, token_ids: dict[str, int]) -> None:
        self.name = str(configs.model.get("model_type") or configs.processor.get("processor_class") or "this model")
        self._merge = number(configs.image, "merge_size", 1)
        texts = {index: text for text, index in token_ids.items()}

        def pad(kind: Kind) -> str:
            declared = configs.model.get(f"{kind}_token_id", configs.model.get(f"{kind}_token_index"))
            return texts.get(declared, "") if isinstance(declared, int) else token(configs, f"{kind}_token", "")

        self.tokens = VisionTokens("", "", pad("image"), pad("video"))
        self.notices = (
            f"vllint has no layout of its own for {self.name}, so the real processor runs, which is slower",
        )

    def merge(self, kind: Kind) -> int:
        """Above 1 where the processor returns grids as Qwen's does."""
        return self._merge

    def measures(self, kind: Kind) -> bool:
        return False
