"""Processor files from the Hugging Face Hub. Weights are never fetched, and code only when it is trusted."""

from contextlib import suppress
from pathlib import Path

from vllint.errors import VllintError
from vllint.wording import first_line

PROCESSOR_FILES = [
    "config.json",
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "chat_template.json",
    "chat_template.jinja",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
]
_NEEDED = (  # one of each
    ("preprocessor_config.json", "processor_config.json"),
    ("tokenizer.json", "merges.txt"),
    ("chat_template.json", "chat_template.jinja"),
)


def download(repo_id: str, *, with_code: bool = False) -> Path:
    """The cached copy if there is one, so that only the first run needs the network."""
    import logging

    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    disable_progress_bars()
    cached = _cached(repo_id)
    if cached is not None and (not with_code or any(cached.glob("*.py"))):
        return cached
    try:
        return Path(snapshot_download(repo_id, allow_patterns=PROCESSOR_FILES + ["*.py"] * with_code))
    except GatedRepoError as error:
        raise VllintError(f"{repo_id} is gated; accept its terms on the Hub, then run `hf auth login`") from error
    except RepositoryNotFoundError as error:
        raise VllintError(f"model {repo_id} is no folder here, and no repository on the Hub; check its name") from error
    except Exception as error:  # the Hub client passes on its HTTP library's own types
        raise VllintError(
            f"model {repo_id} is no folder here, and can't be fetched from the Hub ({first_line(error)[:120]}); "
            "give a folder or a preset"
        ) from error


def _cached(repo_id: str) -> Path | None:
    """If it looks whole: another program may have cached only the config, or only the tokenizer."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):
        for name in ("config.json", "tokenizer_config.json"):
            if isinstance(found := try_to_load_from_cache(repo_id, name), str):
                folder = Path(found).parent
                return folder if all(any((folder / one).exists() for one in files) for files in _NEEDED) else None
    return None
