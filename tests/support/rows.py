"""Rows for the tests: made by the real processor, or by hand in Qwen's token ids."""

import copy
import json
import re

START, END, IMAGE, VIDEO, TURN, TURN_END, PADDING = 151652, 151653, 151655, 151656, 151644, 151645, 151643
PER_TOKEN = ("input_ids", "labels", "attention_mask", "mm_token_type_ids")


def write_jsonl(path, rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def chat(question, answer="A cat.", **columns):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}], **columns}


def by_hand(*runs, grids=None, **columns):
    """Make a pre-tokenized row with a placeholder run of each of these lengths, and a three-token answer."""
    ids = [TURN, 872, 198]
    for run in runs:
        ids += [START, *[IMAGE] * run, END]
    ids += [3838, TURN_END]
    row = {
        "input_ids": [*ids, 32, 8251, TURN_END],
        "labels": [-100] * len(ids) + [32, 8251, TURN_END],
        "attention_mask": [1] * (len(ids) + 3),
        "mm_token_type_ids": [int(token == IMAGE) for token in ids] + [0] * 3,
    }
    return row | ({"image_grid_thw": grids} if grids else {}) | columns


def typed_messages(row, folder):
    """The conversation as the plain processor takes it: a part for each marker, holding its path."""
    files = {kind: iter(row.get(f"{kind}s", ())) for kind in ("image", "video")}
    messages = []
    for turn in row["messages"]:
        parts = []
        for index, piece in enumerate(re.split("<(image|video)>", turn["content"])):
            if index % 2:
                parts.append({"type": piece, piece: str(folder / next(files[piece]))})
            elif piece:
                parts.append({"type": "text", "text": piece})
        messages.append({"role": turn["role"], "content": parts})
    if any(next(rest, None) for rest in files.values()):
        raise ValueError("a file has no marker")
    return messages


def process(processor, row, folder, **options):
    return processor.apply_chat_template(
        typed_messages(row, folder), tools=row.get("tools"), tokenize=True, return_dict=True, processor_kwargs=options
    )


def label_answers(tokenizer, ids):
    header = tokenizer.encode("<|im_start|>assistant\n")
    turn_end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    labels, answering = [], False
    for index, token in enumerate(ids):
        answering |= ids[max(index - len(header), 0) : index] == header
        labels.append(token if answering else -100)
        answering &= token != turn_end
    return labels


def tokenized(processor, row, folder, **options):
    """A chat row as a cache would store it: tokens and grids from the real processor, and the paths."""
    output = process(processor, row, folder, **options)
    stored = {key: list(output[key][0]) for key in PER_TOKEN if key in output}
    stored["labels"] = label_answers(processor.tokenizer, stored["input_ids"])
    for key in ("image_grid_thw", "video_grid_thw"):
        if key in output:
            stored[key] = output[key].tolist()
    if "second_per_grid_ts" in output:
        stored["second_per_grid_ts"] = [float(seconds) for seconds in output["second_per_grid_ts"]]
    return stored | {key: row[key] for key in ("images", "videos") if key in row}


def run_starts(row):
    """Return where each placeholder run starts."""
    types = row["mm_token_type_ids"]
    return [index for index in range(1, len(types)) if types[index] and not types[index - 1]]


def drifted(row, changes, columns=PER_TOKEN):
    """Copy the row with drift. `changes` gives the tokens to add or take away, by the index of a placeholder run."""
    starts, row = run_starts(row), copy.deepcopy(row)
    for run, change in sorted(changes.items(), reverse=True):
        at = starts[run]
        for key in columns:
            row[key][at : at + max(-change, 0)] = [row[key][at]] * change
    return row
