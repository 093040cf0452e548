"""Build a processor folder with a vocabulary of real size for each family, with no download.

python benchmarks/stand_ins.py DATA/processors/qwen2.5-vl DATA/checkpoints OUT [NAME ...]

They are the recordings' folders, but for two things that decide speed. Qwen's vocabulary replaces their few words,
respelled as pieces for Gemma's and Llama's kind, and their processors resize and scale pixels as the published ones do.
"""

import argparse
import json
import sys
from itertools import count
from pathlib import Path

from tokenizers import pre_tokenizers

sys.path.append(str(Path(__file__).parents[1] / "tools"))

from record_pairs import folders


def as_pieces(tokens: list[str], merges: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Respell byte-level tokens as SentencePiece's, keeping those that are whole characters."""
    printable = [byte for byte in range(256) if chr(byte) in pre_tokenizers.ByteLevel.alphabet()]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + place): byte for place, byte in enumerate(others)}
    texts = {token: bytes(map(byte_of.get, token)).decode(errors="replace") for token in tokens}
    pieces = {token: text.replace(" ", "\u2581") for token, text in texts.items() if "\ufffd" not in text}
    merged = [[pieces[left], pieces[right]] for left, right in merges if left in pieces and right in pieces]
    return [*(f"<0x{byte:02X}>" for byte in range(256)), *pieces.values()], merged


def widen(file: Path, qwen: dict) -> None:
    """Put Qwen's vocabulary into a tokenizer.json. Added tokens keep their ids, by which configs know them."""
    saved = json.loads(file.read_bytes())
    tokens = sorted(qwen["vocab"], key=qwen["vocab"].get)
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in qwen["merges"]]
    if saved["model"]["byte_fallback"]:
        tokens, merges = as_pieces(tokens, merges)
    added = {token["content"]: token["id"] for token in saved["added_tokens"]}
    taken = set(added.values())
    free = (index for index in count() if index not in taken)
    vocabulary = {token: next(free) for token in dict.fromkeys(tokens) if token not in added} | added
    gaps = set(range(max(vocabulary.values()))) - set(vocabulary.values())
    saved["model"] |= {"vocab": vocabulary | {f"<gap{index}>": index for index in sorted(gaps)}, "merges": merges}
    file.write_text(json.dumps(saved))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("qwen", type=Path, help="a folder with a Qwen tokenizer.json")
    parser.add_argument("checkpoints", type=Path, help="checkpoints/ of the test data")
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(folders.NAMES)} (default: all)")
    options = parser.parse_args()
    qwen = json.loads((options.qwen / "tokenizer.json").read_bytes())["model"]
    for name in options.names or folders.NAMES:
        folder = folders.build(name, options.checkpoints, options.out, keeps_pixels=True)
        widen(folder / "tokenizer.json", qwen)
        print(folder)


if __name__ == "__main__":
    main()
