"""Support for version 1 of `tokenizers`, which encodes only once compiled and gives no offsets."""

import json
from typing import Any

from vllint.models.families.base import Json

_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "special"), False)


class CompiledTokenizer:
    """Offers a compiled tokenizer through the calls of the earlier versions that `Tokenizer` makes."""

    def __init__(self, saved: Json, added: dict[str, Json], ids: dict[str, int]) -> None:
        """`saved` is in the format of a tokenizer.json from before version 1, which that version converts."""
        import tokenizers

        tokens = [
            _FLAGS | {"normalized": not token.get("special")} | token | {"content": text, "id": ids[text]}
            for text, token in added.items()
        ]
        whole = saved | {"added_tokens": tokens, "truncation": None, "padding": None}
        editable: Any = tokenizers.Tokenizer.from_str(json.dumps(whole))
        compiled = editable.compile()
        self.pre_tokenizer = saved.get("pre_tokenizer")
        self.encode, self.decode, self.id_to_token = compiled.encode, compiled.decode, compiled.id_to_token

    def encode_batch_fast(self, texts: list[str], add_special_tokens: bool) -> list[Any]:
        return [self.encode(text, add_special_tokens=add_special_tokens) for text in texts]
