"""Reads a PEFT adapter, such as a LoRA checkpoint. It names its base model, and may hold a tokenizer or a processor."""

from pathlib import Path

from vllint.core.errors import VllintError
from vllint.models.files import folder
from vllint.models.files.folder import ADAPTER_CONFIG, has_any, read_json


def base_of(adapter: Path) -> tuple[str, str | None]:
    """The name and revision of an adapter's base model."""
    config = read_json(adapter, ADAPTER_CONFIG)
    name, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not isinstance(name, str) or not name or "\0" in name:
        raise VllintError(f"its {ADAPTER_CONFIG} has no base_model_name_or_path")
    return name, revision if isinstance(revision, str) and revision else None


def files_in_force(adapter: Path, base: Path) -> list[Path]:
    """Choose each part's files from the adapter or from its base. Like transformers, this never mixes them."""
    parts = {
        ("config.json",): has_any(adapter, ("config.json",)),
        ("args.json",): has_any(adapter, ("args.json",)),  # what ms-swift trained it with
        folder.MEDIA_FILES: has_any(adapter, folder.MEDIA_FILES),
        folder.TOKENIZER_FILES: has_any(adapter, folder.VOCABULARY_FILES),
        folder.TEMPLATE_FILES: has_any(adapter, folder.TEMPLATE_FILES) or folder.has_processor(adapter),
    }
    files = [(adapter if is_own else base) / name for names, is_own in parts.items() for name in names]
    code = {file.name: file for place in (base, adapter) for file in place.glob("*.py")}
    return [file for file in (*files, *code.values()) if file.exists()]
