"""The plain processor, given typed parts and media paths."""

from typing import Any

from vllint.commands.dry_run.worker.adapter import Adapter, sequence
from vllint.commands.dry_run.worker.request import Json, Row
from vllint.models.processor.calls import IGNORED, call_options, cut, joined, tokenized, with_opened_media


class PlainProcessor(Adapter):
    """Runs the installed processor for `dry-run`."""

    distribution = module = "transformers"

    def start(self) -> None:
        self.processor = self.plain_processor()

    def load(self, rows: list[Row]) -> list[Any]:
        return [[self._labelled(one, row.limit) for one in row.conversations or ()] for row in rows]

    def collate(self, items: list[Any]) -> Json:
        return joined([branch for item in items for branch in item], self.processor.tokenizer.pad_token_id or 0)

    def sequences(self, item: Any) -> list[Json]:
        return [sequence(branch["input_ids"][0]) for branch in item]

    def encode(self, messages: list[Json], tools: Any) -> Any:
        options = call_options(self.processor, self.request.settings)
        return tokenized(self.processor, messages, tools=tools, return_tensors="pt", **options)

    def _labelled(self, conversation: Json, limit: int | None) -> Json:
        """Encode a conversation. The processor makes no labels, so a step gets those that vllint finds."""
        import torch

        inputs = dict(self.encode(with_opened_media(conversation["messages"]), conversation.get("tools")))
        ids, trained = inputs["input_ids"], conversation.get("trained")
        is_known = trained is not None and len(trained) == ids.shape[1]
        return cut(inputs | {"labels": ids.where(torch.tensor(trained) > 0, IGNORED) if is_known else ids}, limit)
