"""The Qwen2.5-Omni and Qwen3-Omni families."""

from typing import Self

from vllint.models.families.audio_encoders import whisper_encoder, windowed_tokens
from vllint.models.families.base import Layout, MediaTokens, ModelConfigs
from vllint.models.families.qwen2 import Geometry, Qwen2, image_geometry, video_geometry

_FRAME_TOKENS = 128, 768  # the processor asks for these limits in each call, whatever the config says


class Omni(Qwen2):
    """Treats images and videos as Qwen2-VL does, and writes one placeholder run for each audio clip."""

    needs_token_types = False
    uses_audio_in_video = True
    id_keys = (
        "vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id",
        "audio_token_id", "audio_start_token_id", "audio_end_token_id",
    )  # fmt: skip

    def __init__(self, name: str, image: Geometry, video: Geometry) -> None:
        least, most = (tokens * video.factor**2 for tokens in _FRAME_TOKENS)
        super().__init__(name, image, video._replace(min_pixels=least, max_pixels=most))
        self._direct_video = video

    def called_directly(self) -> Self:
        """Called directly, its feature extractor pads and cuts each clip by itself."""
        assert self.audio_encoder is not None
        encoder = self.audio_encoder._replace(pads_to_longest=False, most=whisper_encoder(self.configs.audio).most)
        published = self._published[0], self._direct_video
        return self.changed(video=published[1], _published=published, audio_encoder=encoder, call_limit_kinds=())

    def with_audio(self, video: Layout, audio: Layout) -> Layout:
        """Frames and audio really alternate. That changes no count, so each is one placeholder run here."""
        tokens = self.tokens
        text = f"{tokens.start}{tokens.audio_start}{tokens.video}{tokens.audio}{tokens.audio_end}{tokens.end}"
        return video._replace(runs=(*video.runs, *audio.runs), text=text)


def _omni(name: str, configs: ModelConfigs, usual: MediaTokens, **attributes: object) -> Omni:
    names = ("vision_bos", "vision_eos", "image", "video", "audio", "audio_bos", "audio_eos")
    tokens = MediaTokens(*(configs.tokens.get(f"{key}_token", text) for key, text in zip(names, usual, strict=True)))
    return Omni(name, image_geometry(configs), video_geometry(configs)).changed(tokens=tokens, **attributes)


def qwen2_5_omni(configs: ModelConfigs) -> Omni:
    usual = MediaTokens(
        "<|vision_bos|>", "<|vision_eos|>", "<|IMAGE|>", "<|VIDEO|>", "<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"
    )
    return _omni("qwen2.5-omni", configs, usual, audio_encoder=whisper_encoder(configs.audio), box_scale=None)


def qwen3_omni(configs: ModelConfigs) -> Omni:
    usual = Qwen2.tokens._replace(audio="<|audio_pad|>", audio_start="<|audio_start|>", audio_end="<|audio_end|>")
    audio_encoder = whisper_encoder(configs.audio, windowed_tokens)._replace(most=None, pads_to_longest=True)
    return _omni("qwen3-omni", configs, usual, audio_encoder=audio_encoder, default_system="")
