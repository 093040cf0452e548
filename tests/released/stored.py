"""Seeded rows that store tokens, sound and damaged."""

import math
from typing import NamedTuple

from released import models
from released.chats import IMAGES, ODD_IMAGES, PATHS, turn


class Line(NamedTuple):
    """A model line's token ids and geometry."""

    ids: dict
    patch: int
    least: int
    most: int
    seconds: int | None = None  # the id of " seconds", where a video has timestamps
    tokens: tuple = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")


_PUBLISHED = dict(
    zip(models.QWEN, (151643, 151644, 151645, 151648, 151649, *range(151652, 151657)), strict=True),
)
LINES = {
    "qwen2.5-vl": Line(_PUBLISHED, 14, 3136, 12_845_056),
    "qwen3-vl": Line(_PUBLISHED, 16, 65_536, 16_777_216, 6486),
    "qwen2.5": Line(models.token_ids("qwen2.5"), 14, 3136, 100_352),
    "qwen3": Line(models.token_ids("qwen3"), 16, 4096, 131_072, models.VOCABULARY["\u0120seconds"]),
    "glm4v": Line(
        models.token_ids("glm4v"), 14, 3136, 100_352, None, ("<|begin_of_image|>", "<|image|>", "<|end_of_image|>")
    ),
}
VARIANTS = 60


def grid_of(line, width, height):
    unit = 2 * line.patch
    sides = [round(side / unit) for side in (height, width)]
    if (area := sides[0] * sides[1] * unit**2) > line.most:
        sides = [max(1, math.floor(side / math.sqrt(width * height / line.most) / unit)) for side in (height, width)]
    elif area < line.least:
        sides = [math.ceil(side * math.sqrt(line.least / (width * height)) / unit) for side in (height, width)]
    return [1, 2 * sides[0], 2 * sides[1]]


class Stored:
    def __init__(self, chance, line):
        self.chance, self.line, self.pick = chance, line, chance.choice
        self.start, self.pad, self.end = (line.ids[token] for token in line.tokens)

    def words(self, *sizes):
        return [self.chance.randrange(64, 90) for _ in range(self.pick(sizes or (2, 5, 9, 30)))]

    def row(self, drifts=(0,), video=None, paths=None, rotary=False):
        """An image for each drift, and a video if `video` gives its drift."""
        line, ids, axes = self.line, [], [[], [], []]

        def add(tokens, grid=None):
            first = max(map(max, axes)) + 1 if ids else 0
            places = [(at, at, at) for at in range(len(tokens))]
            if grid:
                cells = [(t, y, x) for t in range(grid[0]) for y in range(grid[1] // 2) for x in range(grid[2] // 2)]
                places = (cells + cells[-1:] * len(tokens))[: len(tokens)]
            ids.extend(tokens)
            for number, axis in enumerate(axes):
                axis.extend(first + place[number] for place in places)

        def span(pad, grid, drift):
            add([self.start])
            add([pad] * max(math.prod(grid) // 4 + drift, 0), grid)
            add([self.end])

        add(self.words())
        paths = paths or [self.pick(PATHS[:6]) for _ in drifts]
        grids = [grid_of(line, *IMAGES[path]) for path in paths]
        for grid, drift in zip(grids, drifts, strict=True):
            span(self.pad, grid, drift)
        media = {"image_grid_thw": grids, "images": paths} if drifts else {}
        video_pad = line.ids.get("<|video_pad|>")
        if video is not None and video_pad:
            media["video_grid_thw"] = [[4, 4, 4]]
            media |= self.pick(({}, {"videos": ["media/clip.mp4"]}, {"second_per_grid_ts": [0.5]}))
            for t in range(4 if line.seconds else 0):
                add([27, 15 + t, 13, 17, line.seconds, 29])  # <t.2 seconds>
                span(video_pad, [1, 4, 4], video * (t == 1))
            if not line.seconds:
                span(video_pad, [4, 4, 4], video)
        add(self.words())
        asked = len(ids)
        add(self.words())
        row = {
            "input_ids": ids,
            "labels": [-100] * asked + ids[asked:],
            "attention_mask": [1] * len(ids),
            "mm_token_type_ids": [1 if token == self.pad else 2 * (token == video_pad) for token in ids],
        }
        return row | media | ({"position_ids": axes} if rotary else {})

    def rendered(self, row):
        names = {number: token for token, number in self.line.ids.items()}
        names |= {27: "<", 29: ">", 13: ".", self.line.seconds: " seconds"} | {15 + at: str(at) for at in range(10)}
        text = "".join(names.get(token) or f" {models.WORDS[token % 26 + 3]}" for token in row["input_ids"])
        media = {key: value for key, value in row.items() if key.startswith(("image", "video"))}
        return {"text": f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\nCafé.<|im_end|>\n"} | media

    def variant(self, number):
        pick, number = self.pick, number % VARIANTS
        drift = pick((1, -1, 1, -1, 2, -3, 17))
        row = self.row((drift,) if number >= 24 else pick(((0,), (0,), (0, 0))))
        ids, per_token = row["input_ids"], [key for key in row if key not in ("images", "image_grid_thw")]
        size, first, asked = len(ids), ids.index(self.start) + 1, row["labels"].count(-100)
        match number:
            case 1:
                return self.row((1, -1))
            case 2:
                return self.row(pick(((), (0,))), video=0)
            case 3:
                return self.row(pick(((), (0,))), video=drift, rotary=pick((True, False)))
            case 4 | 5:
                stop = first + pick((0, 1, 3)) if number == 4 else asked
                row |= {key: row[key][:stop] for key in per_token}
            case 6:
                row |= {key: row[key][first + pick((0, 1)) :] for key in per_token}
            case 7:
                ids[pick((-2, 0, first - 1, ids.index(self.end)))] = pick((self.pad, 70))
            case 8:
                key = pick(per_token[1:])
                row[key] = pick((row[key][:-1], [*row[key][1:], row[key][0]], "x", [0.5] * size))
            case 9:
                row["labels"] = list(ids)
            case 10:
                row["images"][0] = pick(PATHS[6:])
            case 11:
                row["images"][0] = pick(ODD_IMAGES)
            case 12:
                row["image_grid_thw"] = pick(([[1, 3, 4]], [[0, 4, 4]], [[1, 4]], "x", [[1, 4, 4]] * 3, [[2, 4, 4]]))
            case 13:
                patches = sum(map(math.prod, row["image_grid_thw"]))
                row |= {
                    "pixel_values": [[0.5]] * (patches + pick((0, 0, 4))),
                    "images": pick((row["images"], PATHS[6])),
                }
            case 14:
                del row[pick(("mm_token_type_ids", "mm_token_type_ids", "images", "image_grid_thw", "labels"))]
            case 15:
                row["images"] = pick((row["images"] * 2, []))
            case 16:
                key = pick(("response_ids", "completion_ids"))
                row = {"prompt_ids": ids[:asked], key: ids[asked:] + pick(([], [self.pad])), "images": row["images"]}
            case 17:
                return self.rendered(self.row((0,), video=pick((None, 0))))
            case 18:
                row = self.rendered(row)
                run = self.line.tokens[1]
                while run * 2 in row["text"]:
                    row["text"] = row["text"].replace(run * 2, run)
            case 19:
                parts = [{"type": "image", "image": path} for path in row.pop("images")]
                row["messages"] = [turn("user", parts), turn("assistant", "Yes.")]
            case 20:
                row |= {"loss_mask": [pick((0, False, 0.0))] * size, "width": 3, "height": 4}
            case 21:
                row["position_ids"] = pick((list(range(size - 1)), [list(range(size))] * 3, [[0]] * 2))
            case 22:
                row["mm_token_type_ids"] = pick(([0] * size, [1] * size))
            case 23:
                return self.row((-(10**4),))
            case 25:
                row = {key: [value] if key in per_token else value for key, value in row.items()}
            case 26 | 27:
                row = self.row((drift, 0), rotary=True)
                count = list(range(len(row["input_ids"])))
                row["position_ids"] = [count] * (number == 27) + row["position_ids"]
            case 28:
                row["position_ids"] = pick((list(range(size)), [0, 5] * (size // 2) + [0] * (size % 2)))
            case 29 | 30 | 31:
                room, padding = pick((2, 6, 25)), min(self.line.ids.values())
                row |= {"position_ids": list(range(size))} if pick((True, False)) else {}
                fill = {"input_ids": padding, "labels": -100, "attention_mask": 0, "mm_token_type_ids": 0}
                for key, value in (fill | {"position_ids": 1}).items():
                    if key in row:
                        row[key] = [value] * room + row[key] if number == 29 else row[key] + [value] * room
                row["prompt_len"] = asked + room * (number == 29) * pick((0, 1))
            case 32:
                row |= {"length": size, "prompt_length": asked, "meta": {"num_image_tokens": ids.count(self.pad)}}
            case 33 | 34:
                other = self.row()
                more = len(other["input_ids"])
                row = {key: row[key] + other[key] for key in row}
                row["position_ids"] = [*range(size), *range(more)]
                row |= pick(({"cu_seqlens": [0, size, size + more], "max_seqlen": max(size, more)},
                             {"seq_lens": [size, more]}, {"seq_lens": [size, 1]}, {}))  # fmt: skip
                row |= {"prompt_lens": [asked, other["labels"].count(-100)]} if number == 34 else {}
            case 35:
                row |= pick(({"span_end": size - 1}, {"weights": list(range(size))}, {"advantages": [1] * (size - 1)}))
            case 36:
                row |= {"shift_labels": [*row["labels"][1:], -100], "extra": {"weights": [0.5] * size}}
            case 37:
                row = self.row()
                row["input_ids"].insert(row["input_ids"].index(self.pad), self.pad)
            case 38:
                del row["images"]
            case 39:
                del row["image_grid_thw"]
            case 40:
                del row["images"], row["image_grid_thw"]
            case 41:
                return self.rendered(row)
            case 42:
                row = self.rendered(self.row((), video=drift) if pick((True, False)) else row)
                row |= {"prompt": row.pop("text"), "response": pick(("Yes.", self.line.tokens[1]))}
            case 43:
                row = {"prompt_ids": ids[:asked], "response_ids": ids[asked:], "image_grid_thw": row["image_grid_thw"]}
            case 44:
                row["images"] = [pick(PATHS[6:])]
            case 45:
                row["labels"] = list(ids)
            case 46:
                row = self.rendered(row)
                row["text"] = row["text"].partition(self.line.tokens[2])[0]
            case 47:
                row["input_ids"] += self.words(300)
                row = {key: row[key] for key in ("input_ids", "images", "image_grid_thw")}
            case 48 | 49:
                del row["attention_mask"], row["mm_token_type_ids"]
                row["input_ids"] += [min(self.line.ids.values())] * 4
                row["labels"] += [-100] * 4
                if number == 49:
                    del row["labels"]
            case 50:
                row["text"] = self.rendered(row)["text"]
            case 51:
                row["attention_mask"][first] = 0
            case 52:
                row["pixel_values"] = [[0.5]] * (math.prod(row["image_grid_thw"][0]) + pick((0, 4)))
                del row["images"]
            case 53:
                one, other = self.row((), video=0), self.row((), video=pick((0, 1)))
                return {key: one[key] + other[key] for key in one if key in other}
            case 54:
                row = self.row((), video=0)
                row |= {"video_grid_thw": [[pick((2, 6)), 4, 4]]} if "video_grid_thw" in row else {}
            case 55:  # one more pair of delimiters round a video's frames
                row = self.row((), video=0)
                ids = row["input_ids"]
                if self.line.seconds:
                    ids.insert(len(ids) - ids[::-1].index(self.end), pick((self.end, self.end, 70)))
                    ids.insert(ids.index(27), self.start)
                row = {key: value for key, value in row.items() if key not in per_token[1:]}
            case 56:
                ids[1:1] = [self.start, self.end]
                row = {key: row[key] for key in ("input_ids", "images", "image_grid_thw")}
            case 57:
                row = self.rendered(self.row())
                row["text"] += pick(("\ud83d", "e\u0301 " * 60))
            case 58:
                row = self.row((), video=0)
                row.pop("video_grid_thw", None)
            case 59:
                row |= {"position_ids": list(range(size + 3)), "seq_lens": [size, 3]}
                for key, value in zip(per_token, (min(self.line.ids.values()), -100, 0, 0), strict=True):
                    row[key] += [value] * 3
        return row

    def mixed(self, count):
        return [self.variant(at) for at in range(count)]


def gridless(chance, name, count):
    """Runs of about 16 tokens, which is one view in each of these models."""
    ids = models.token_ids(name)
    before, pad, after = {
        "gemma3": (["<start_of_image>"], "<image_soft_token>", ["<end_of_image>"]),
        "idefics3": (["<fake_token_around_image>", "<global-img>"], "<image>", ["<fake_token_around_image>"]),
        "internvl": (["<img>"], "<IMG_CONTEXT>", ["</img>"]),
        "pixtral": ([], "[IMG]", ["[IMG_END]"]),
    }.get(name, ([], "<image>", []))
    rows = []
    for at in range(count):
        images, tokens = [chance.choice(PATHS[:4]) for _ in range(chance.choice((1, 1, 2)))], ["a"]
        for _ in images:
            tokens += [*before, *[pad] * chance.choice((16, 16, 16, 15, 17, 32, 1)), *after, "b"]
        tokens = tokens[: chance.choice((None, None, None, 9))]
        numbers = [ids.get(token, 70) for token in tokens]
        row = {"input_ids": [*numbers, 71, 72], "labels": [-100] * len(numbers) + [71, 72]}
        row |= {"mm_token_type_ids": [int(token == pad) for token in tokens] + [0, 0]} if at % 3 == 0 else {}
        row |= {"videos": ["media/clip.mp4"]} if at == 7 and name == "llava" else {}
        rows.append(
            ({"text": "[INST]" + "".join(tokens)} if at % 4 == 3 else row) | ({"images": images} if at % 5 else {})
        )
    return rows
