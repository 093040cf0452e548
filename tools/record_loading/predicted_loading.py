"""What vllint says of a case, in the letters of real_loading.py."""

from pathlib import Path
from unittest.mock import patch

import vllint
from record_loading import loading_cases as cases
from vllint.rules.load_dataset import survey


def prediction(seed: int, trainer: str, folder: Path) -> tuple[str, list[str]]:
    """Return the letter that vllint predicts for a seed, and the messages of its errors."""
    cases.write(seed, folder)
    with patch.multiple(survey, JSON_CHUNK_BYTES=cases.JSON_CHUNK_BYTES, CSV_CHUNK_ROWS=cases.CSV_CHUNK_ROWS):
        report = vllint.scan(str(folder), trainer=trainer, model="qwen2.5-vl", select=["mixed-schema", "file-encoding"])
    errors = [finding.message for finding in report.findings if finding.severity == "error"]
    return "F" if any(" fails" in message for message in errors) else "C" if errors else ".", errors
