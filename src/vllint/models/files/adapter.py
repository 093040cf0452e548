"""A PEFT adapter, such as a LoRA checkpoint. It names its base model, and may hold a tokenizer or a processor."""

from pathlib import Path

from vllint.core.errors import VllintError
from vllint.models.files.folder import (
    ADAPTER_CONFIG,
    MEDIA_FILES,
    TEMPLATE_FILES,
    TOKENIZER_FILES,
    VOCABULARY_FILES,
    has_any,
    has_processor,
    read_json,
)


def base_of(adapter: Path) -> tuple[str, str | None]:
    """Its base model's name and revision."""
    config = read_json(adapter, ADAPTER_CONFIG)
    name, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not isinstance(name, str) or not name or "\0" in name:
        raise VllintError(f"its {ADAPTER_CONFIG} has no base_model_name_or_path")
    return name, revision if isinstance(revision, str) and revision else None


def files_in_force(adapter: Path, base: Path) -> list[Path]:
    """transformers loads each part from one folder, and never fills its gaps from another. So does this."""
    parts = {
        ("config.json",): has_any(adapter, ("config.json",)),
        ("args.json",): has_any(adapter, ("args.json",)),  # what ms-swift trained it with
        MEDIA_FILES: has_any(adapter, MEDIA_FILES),
        TOKENIZER_FILES: has_any(adapter, VOCABULARY_FILES),
        TEMPLATE_FILES: has_any(adapter, TEMPLATE_FILES) or has_processor(adapter),
    }
    files = [(adapter if is_own else base) / name for names, is_own in parts.items() for name in names]
    code = {file.name: file for folder in (base, adapter) for file in folder.glob("*.py")}
    return [file for file in (*files, *code.values()) if file.exists()]
