"""Audio encoders: from a clip's samples to its frames, and from those to its tokens."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


def whisper_tokens(frames: int) -> int:
    """A convolution and a pooling, each of stride two."""
    return ((frames - 1) // 2 - 1) // 2 + 1


def windowed_tokens(frames: int) -> int:
    """Qwen3-Omni: three convolutions of stride two, on each window of 100 frames."""
    return frames // 100 * 13 + -(-(frames % 100) // 8)


def quartered_tokens(frames: int) -> int:
    return -(-frames // 4)


class AudioEncoder(NamedTuple):
    tokens_of: Callable[[int], int]  # takes frames
    rate: int = 16_000
    hop: int = 160  # samples from one frame to the next
    most: int | None = 480_000  # the samples that are kept
    lead: int = 1  # the samples that the first frame needs
    pads_to_longest: bool = False  # of the clips of one call; and that one loses a last frame that is not full
    is_fixed: bool = False  # any sound gives the same tokens

    def frames(self, samples: int, is_padded: bool = True) -> int:
        if self.pads_to_longest and not is_padded:
            return samples // self.hop
        return max((min(samples, self.most or samples) - self.lead) // self.hop + 1, 0)


def whisper_encoder(config: Mapping[str, Any], tokens_of: Callable[[int], int] = whisper_tokens) -> AudioEncoder:
    """From the settings of a WhisperFeatureExtractor, which works `n_samples` out anew."""
    usual = {"sampling_rate": 16_000, "hop_length": 160, "chunk_length": 30}
    rate, hop, seconds = values = [config.get(key) or default for key, default in usual.items()]
    for key, value in zip(usual, values, strict=True):
        if type(value) is not int or not 0 < value < 2**20:
            raise ValueError(f"{key} is {value!r}")
    return AudioEncoder(tokens_of, rate, hop, seconds * rate)
