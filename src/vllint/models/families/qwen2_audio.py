"""The Qwen2-Audio family."""

from vllint.core.findings import Failure
from vllint.media.kinds.base import Kind
from vllint.models.families.audio_encoders import whisper_encoder
from vllint.models.families.base import Disagreement, MediaTokens, ModelConfigs, id_conflict
from vllint.models.families.gridless import Gridless, token

_TEMPLATE = (
    "{% set clips = namespace(seen=0) %}"
    "{% if messages[0].role != 'system' %}<|im_start|>system\nSYSTEM<|im_end|>\n{% endif %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{% for part in ([{'text': turn.content}] if turn.content is string else turn.content) %}"
    "{% if part.type == 'audio' %}{% set clips.seen = clips.seen + 1 %}Audio {{ clips.seen }}: SPAN\n"
    "{% elif 'text' in part %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Qwen2Audio(Gridless):
    """Writes one placeholder run for each audio clip, and takes no images or videos."""

    name = "qwen2-audio"
    turn_tokens = ("<|im_start|>", "<|im_end|>", "<|endoftext|>")
    writes_chatml = expands_in_model = True
    default_system = "You are a helpful assistant."

    def __init__(self, configs: ModelConfigs) -> None:
        usual = {"audio": "<|AUDIO|>", "audio_bos": "<|audio_bos|>", "audio_eos": "<|audio_eos|>"}
        self.tokens = MediaTokens("", "", "", "", *(token(configs, f"{key}_token", one) for key, one in usual.items()))
        self.audio_encoder = whisper_encoder(configs.audio)
        self.own_template = _TEMPLATE.replace("SYSTEM", self.default_system).replace("SPAN", self.span("audio"))

    def image_layout(self, width: int, height: int) -> Failure:
        return self.takes_none("image")

    def written(self, kind: Kind) -> str:
        return self.span(kind)

    def disagreements(self, configs: ModelConfigs, token_ids: dict[str, int]) -> list[Disagreement]:
        return id_conflict("audio_token_index", configs.model.get("audio_token_index"), self.tokens.audio, token_ids)
