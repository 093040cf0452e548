"""Record what the installed transformers' processors make of media of many sizes, for the quick tests to replay.

    python tools/record_families [WORD ...]

It needs transformers, torch and torchvision, and neither vllint nor any model's files. It writes the table of the
installed version under tests/models/families/layouts/. With words, it records only the setups whose names hold one of
them, and keeps the rest of that table.
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
sys.path[0] = str(Path(__file__).resolve().parents[1])

TABLES = Path(__file__).resolve().parents[2] / "tests/models/families/layouts"


def main(words: list[str]) -> None:
    import transformers

    from record_families.cases import SETUPS
    from record_families.real import record

    path = TABLES / f"transformers-{transformers.__version__}.json"
    version = tuple(map(int, transformers.__version__.split(".")[:2]))
    table = json.loads(path.read_text()) if path.exists() else {}
    for name, setup in SETUPS.items():
        if version >= setup.since and (not words or any(word in name for word in words)):
            print(name, file=sys.stderr)
            table[name] = record(setup)
    path.write_text(json.dumps({name: table[name] for name in SETUPS if name in table}, indent=0) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
