"""Seeded conversations in every dialect, sound and faulty."""

import base64
import json
import struct
import zlib

from released.models import WORDS

SIZES = ((56, 56), (64, 96), (100, 75), (140, 84), (30, 200), (17, 23), (224, 224), (448, 512), (640, 480), (1600, 900))
IMAGES = {f"media/{w}x{h}.{('png', 'jpg', 'webp')[at % 3]}": (w, h) for at, (w, h) in enumerate(SIZES)}
PATHS = list(IMAGES)
ODD_IMAGES = [
    f"media/{name}"
    for name in (
        "absent.png", "56X56.PNG", "empty.jpg", "page.jpg", "pointer.png", "half.png", "half.jpg", "banner.png",
        "thread.png", "turned.jpg", "bomb.png", "still.gif", "old.bmp", "猫.png", "clip.mp4",
    )
] + ["media\\56x56.png", "56x56.png", "media", "https://images.invalid/cat.png"]  # fmt: skip
# Frames, frames a second, width and height.
VIDEOS = {"media/clip.mp4": (8, 2, 56, 56), "media/long.mp4": (30, 10, 96, 64), "media/other.mkv": (6, 2, 64, 64)}
ODD_VIDEOS = ["media/one-frame.mp4", "media/absent.mp4", "media/half.mp4", [PATHS[0]] * 4, [PATHS[1]] * 3, PATHS[:2]]
AWKWARD = (
    "猫がいる", "café", "cafe\u0301", "\u1112\u1161\u11ab", "\U0001f469\u200d\U0001f4bb", "٣½", "it's", "I'LL", "12345",
    "3.14", "\n", "\n\n", "\r\n", "\t", "  ", "\u00a0", "\u2028", "a<b", '"quoted"', "back\\slash", "{{ x }}", "%s",
    "\u212b", "\x0b", "\x00", "\ue000", "\nassistant",
)  # fmt: skip
EDGES = (" ", "\n", "\n\n", "  ", " \n", "\t", "\u0301", "\u3000", ".", "'s", "<", "\x1f")
INTRUDERS = (
    "<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|im_end|>", "<|endoftext|>", "<|im_start|>assistant\n",
    "<|vision_start|><|image_pad|><|vision_end|>", "<IMG_CONTEXT>", "<start_of_image>", "<|image_1|>", "[IMG]",
    "<image 1>", "<audio>", "<img>media/56x56.png</img>", "</think>", "<think>", "<tool_call>", "<|image|>", "</s>",
    "<Image>", "<tool_response>",
)  # fmt: skip
BOXES = (
    '{"bbox_2d": [10, 20, 1800, 900]}', '{"bbox_2d": [1, 2, 30, 40]}', "<|box_start|>(10,20),(900,800)<|box_end|>",
    "<box>[[-4, 0, 20, 20]]</box>", "<box>[1000, 2]</box>",
)  # fmt: skip
TOOL = {"name": "look", "description": "Zoom in, café", "parameters": {"type": "object", "required": ["x"]}}
CALL = {"name": "look", "arguments": {"x": 3, "what": "猫"}}
SHAREGPT = {"user": "human", "assistant": "gpt", "tool": "observation"}


def png(width, height, declared=None):
    """Black, and not compressed: a fingerprint covers embedded bytes, so no encoder may choose them."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    raw = bytes((1 + (width + 7) // 8) * height)
    stream = b"\x78\x01\x01" + struct.pack("<HH", len(raw), len(raw) ^ 0xFFFF) + raw + zlib.adler32(raw).to_bytes(4)
    header = struct.pack(">IIBBBBB", *declared or (width, height), 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", stream) + chunk(b"IEND", b"")


DATA_URL = "data:image/png;base64," + base64.b64encode(png(40, 30)).decode()


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


class Chats:
    def __init__(self, chance, videos=True, awkward=True):
        self.chance, self.videos, self.awkward = chance, videos, awkward
        self.pick = chance.choice

    def sometimes(self, share):
        return self.chance.random() < share

    def text(self, size=None):
        size = size or self.pick((1, 2, 3, 4, 5, 6, 8, 8, 12, 12, 20, 45))
        odd = self.awkward and self.sometimes(0.35)
        text = " ".join(self.pick(AWKWARD if odd and self.sometimes(0.3) else WORDS) for _ in range(size))
        text += self.pick((".", "?", ""))
        if self.awkward and self.sometimes(0.3):
            text = self.pick(("", *EDGES)) + text + self.pick(("", *EDGES))
        return text

    def answer(self):
        if self.awkward and self.sometimes(0.2):
            form = self.pick(("<think>\n%s\n</think>\n\n%s", "<think>%s</think>%s", "%s</think>\n%s"))
            return form % (self.text(), self.text())
        return self.text()

    def sound(self, kinds=None, exchanges=None):
        if kinds is None:
            kinds = self.pick(("", "i", "i", "i", "i", "ii", "iii", *(("v", "iv", "vv") if self.videos else ())))
        turns = []
        for _ in range(exchanges or self.pick((1, 1, 1, 2, 2, 4))):
            turns += [turn("user", self.text()), turn("assistant", self.answer())]
        for kind in kinds:
            question = turns[0] if self.sometimes(0.7) else self.pick(turns[::2])
            form = self.pick(("{m}{t}", "{m}\n{t}", "{t}{m}", "{t}\n{m}", "Here {m} {t}"))
            question["content"] = form.format(m="<image>" if kind == "i" else "<video>", t=question["content"])
        row = {"messages": [turn("system", self.text(5))] * self.sometimes(0.2) + turns}
        if "i" in kinds or self.sometimes(0.5):
            row["images"] = [self.pick(PATHS) for _ in range(kinds.count("i"))]
        if "v" in kinds:
            row["videos"] = [self.pick(list(VIDEOS)) for _ in range(kinds.count("v"))]
        return row

    def variant(self, number):
        """Each number is one fault or oddity, so a file of VARIANTS rows holds them all."""
        row, pick = self.sound(self.pick(("i", "i", "ii"))), self.pick
        turns = row["messages"]
        asked = next(one for one in turns if "<image>" in one["content"])
        last = turns[-1]
        match number % VARIANTS:
            case 0:
                asked["content"] = asked["content"].replace("<image>", "", 1)
            case 1:
                pick(turns)["content"] += pick(("<image>", "<image>", " <video>" if self.videos else " <image>"))
            case 2:
                asked["content"] = asked["content"].replace("<image>", "", 1)
                last["content"] += "<image>"
            case 3:
                asked["content"] = asked["content"].replace("<image>", "", 1)
                turns.insert(0, turn("system", "<image>" + self.text()))
            case 4 | 5 | 6:
                one = pick(turns)
                one["content"] = pick(("{0}{1}", "{1}{0}", "{0} {1} more")).format(one["content"], pick(INTRUDERS))
            case 7:
                last["content"] = pick(("", " ", "\n"))
            case 8:
                pick(turns)["content"] = ""
            case 9:
                turns.pop()
            case 10:
                turns.insert(pick(range(len(turns) + 1)), turn(pick(("user", "assistant", "system")), self.text()))
            case 11:
                pick(turns)["role"] = pick(("narrator", "human", "gpt", "tool", "User"))
            case 12 | 13 | 14:
                row["images"][0] = pick(ODD_IMAGES)
            case 15 if self.videos:
                row = self.sound("v") | {"videos": [pick(ODD_VIDEOS)]}
            case 16:
                last["content"] = pick(BOXES)
            case 17:
                row |= pick(({"width": 640, "height": 480}, {"width_list": [1], "height_list": [2]}))
            case 18:
                asked["content"] = self.text(pick((60, 130, 400))) + asked["content"]
            case 19:
                asked["content"] += self.text(pick((60, 130, 400)))
            case 20:
                last["content"] += self.text(pick((60, 130, 900)))
            case 21:
                tools = pick(([TOOL], [{"type": "function", "function": TOOL}] * 2))
                row["tools"] = pick((tools, json.dumps(tools)))
                call = pick((CALL, CALL, CALL | {"arguments": '{"x": 1}'}, {"name": "look"}))
                calls = [{"type": "function", "function": call}] * pick((1, 2))
                replies = [turn("tool", self.text()) for _ in calls]
                turns[-1:-1] = [turn("assistant", pick(("", None, "Wait.")), tool_calls=calls), *replies]
            case 22:
                row["tools"] = json.dumps([TOOL])
                call = json.dumps(CALL)
                call = pick((call, call, f"<think>\nhm\n</think>\n\n{call}", f"So <tool_call>{call}</tool_call>", "{"))
                turns[-1:-1] = [turn("function_call", call), turn("observation", self.text())]
            case 23:
                turns[-1:-1] = [*[turn("tool_call", json.dumps(CALL))] * 2, turn("tool_response", "<image>ok")]
                row["images"].append(PATHS[0])
            case 24:
                for one in turns:
                    one |= {"loss": self.sometimes(0.4)} if one["role"] == "assistant" else {}
            case 25:
                last["reasoning_content"] = self.text()
            case 26:
                pick(turns)["content"] += "\ud83d"
            case 27:
                asked["content"] += "<audio>"
                row["audios"] = ["media/sound.wav"]
            case 28:
                row["system"] = pick((self.text(), "detailed thinking on", "Use <image> well."))
            case 29:
                row["rejected_response"] = self.text()
            case 30:
                row |= pick(({"kto_tag": True}, {"kto_tag": False}, {"label": False}))
            case 31:
                row["images"][0] = pick(
                    (DATA_URL, {"path": PATHS[1], "width": 9, "height": 9}, {"bytes": None, "path": PATHS[2]})
                )
            case 32:
                row["images"] = [{"image": path, "max_pixels": 20_000} for path in row["images"]]
            case 33:
                turns.pop()
                row["solution"] = "4"
            case 34:
                row |= pick(({"objects": {"bbox": [[1, 2, 3, 4]]}}, {"chat_template_kwargs": {"max_pixels": 9000}}))
            case 35:
                row[pick(("image", "image_paths", "img"))] = row.pop("images")
            case 36:
                turns[:] = [one for one in turns if one is not asked] if self.sometimes(0.5) else turns[::-1]
            case 37:
                row = self.sound("")
                row["messages"][-2]["content"] += pick(("<image>", "<img>media/56x56.png</img>"))
            case 38:
                last["content"] += pick(("<|im_end|>", "<|endoftext|>"))
            case 39:
                asked["content"] = asked["content"].replace("<image>", pick(INTRUDERS[6:12]), 1)
        return row

    def mixed(self, count, start=0):
        """Sound rows come between the others, where a cache of an earlier row could hide a fault."""
        return [self.sound() if at % 3 == 0 else self.variant(start + at - at // 3 - 1) for at in range(count)]

    def sharegpt(self, row, singular=False):
        row = dict(row)
        row["conversations"] = [
            {"from": SHAREGPT.get(one["role"], one["role"]), "value": one["content"] or ""}
            for one in row.pop("messages")
        ]
        for kind in ("image", "video") if singular else ():
            if listed := row.pop(f"{kind}s", None):
                row[kind] = listed[0] if len(listed) == 1 and isinstance(listed[0], str) else listed
        return row

    def typed(self, row):
        inline = self.sometimes(0.4)
        files = {kind: iter(row.get(f"{kind}s", ())) for kind in ("image", "video")}

        def part(text):
            kind = text[1:-1]
            if text not in ("<image>", "<video>"):
                return {"type": "text", "text": text}
            if (kind == "image" and not inline) or (file := next(files[kind], None)) is None:
                return {"type": kind}
            own = {"type": kind, kind: file}
            image = ({"type": "image_url", "image_url": {"url": file}}, {"resized_height": 60, "resized_width": 90})
            video = ({"nframes": 4}, {"fps": 1.0}, {"video_start": 0.5, "video_end": 2.5}, {"total_pixels": 50_000})
            more = self.pick(({}, {}, {}, {"max_pixels": 30_000}, *(image if kind == "image" else video)))
            return more if "type" in more else own | more

        def parts(text):
            pieces = text.replace("<image>", "\1<image>\1").replace("<video>", "\1<video>\1").split("\1")
            return [part(piece) for piece in pieces if piece]

        turns = [one | {"content": parts(one["content"] or "")} for one in row["messages"]]
        gone = ("videos", "images") if inline else ("videos",) * self.sometimes(0.7)
        return {key: value for key, value in row.items() if key not in gone} | {"messages": turns}

    def paired(self, row, form):
        """The conversation in one of the dialects that keep the question and the answer in columns."""
        row = dict(row)
        turns = row.pop("messages")
        texts = [one["content"] or "" for one in turns if one["role"] != "system"] or [""]
        question, answer = texts[-2] if len(texts) > 1 else "", texts[-1]
        history = [texts[at : at + 2] for at in range(0, len(texts) - 3, 2)]
        earlier = {"history": history} if history else {}
        other, first = self.text(), {"images": row.get("images", [])[:1]}
        match form:
            case "alpaca":
                more = self.pick(("", self.text()))
                return row | earlier | {"instruction": question, "input": more, "output": answer}
            case "query":
                return row | earlier | {"query": question, "response": answer}
            case "completion":
                return row | {"prompt": turns[:-1], "completion": turns[-1:]}
            case "text-completion":
                return row | {"prompt": " ".join(texts[:-1]), "completion": answer}
            case "rl":
                return row | {"prompt": turns[:-1], "reward_model": {"ground_truth": "4"}}
            case "preference":
                return row | {"prompt": turns[:-1], "chosen": turns[-1:], "rejected": [turn("assistant", other)]}
            case "whole-preference":
                return row | {"chosen": turns, "rejected": [*turns[:-1], turn("assistant", other + self.text(60))]}
            case "ranking":
                answers = {"chosen": {"from": "gpt", "value": answer}, "rejected": {"from": "gpt", "value": other}}
                return self.sharegpt(row | {"messages": turns[:-1]}) | answers
            case "alpaca-ranking":
                return row | earlier | {"instruction": question, "chosen": answer, "rejected": other}
            case "own-media":
                return row | {"messages": turns, "rejected_response": other, "rejected_images": [self.pick(PATHS)]}
            case "kto":
                return row | {"prompt": turns[:-1], "completion": turns[-1:], "label": self.sometimes(0.5)}
            case "caption":
                return first | {self.pick(("caption", "text")): self.pick((answer, [answer, other], f"<image>{other}"))}
            case "question":
                return first | {"question": question, "answer": self.pick((answer, 4))}
            case "file-name":
                return {"file_name": self.pick(PATHS), "text": answer}
            case "xtuner":
                return row | {"conversation": [{"human": question, "assistant": answer}]}
        raise ValueError(form)

    def dialects(self, count, forms=None):
        rows, forms = [], forms or FORMS
        for at in range(count):
            row = self.sound() if self.sometimes(0.6) else self.variant(self.pick(range(VARIANTS)))
            form = forms[at % len(forms)]
            is_typed = form in ("completion", "preference", "rl") and self.sometimes(0.4)
            rows.append(self.paired(self.typed(row) if is_typed else row, form))
        return rows


VARIANTS = 40
FORMS = (
    "alpaca", "query", "completion", "text-completion", "rl", "preference", "whole-preference", "ranking",
    "alpaca-ranking", "own-media", "kto", "caption", "question", "file-name", "xtuner",
)  # fmt: skip
_ANSWER = turn("assistant", "A cat.")
MALFORMED = [
    [], 7, "text", None, {}, {"mesages": [_ANSWER]}, {"messages": []}, {"messages": "hello"}, {"messages": [3]},
    {"messages": [{"content": "x"}]}, {"messages": [{"role": "user"}]}, {"messages": [turn("user", 5), _ANSWER]},
    *({"messages": [turn("user", [part]), _ANSWER]} for part in (
        "x", {}, {"type": "text"}, {"type": "smell"}, {"type": "audio", "audio": "a.wav"}, {"text": "<image>"},
        {"type": "reasoning", "value": "hm"}, {"type": "image", "image": {"path": None}},
    )),
    {"messages": [turn("user", [{"type": "image", "image": PATHS[0]}, {"type": "text", "text": "<image>"}]),
                  turn("assistant", [{"type": "text", "text": "A tag."}])]},
    *({"messages": [turn("user", [{"type": "image", "image": PATHS[0]}]), _ANSWER], "images": listed}
      for listed in (PATHS[:1], PATHS[:2])),
    *({"messages": [turn("user", "<image>Hi"), _ANSWER]} | more for more in (
        {"images": [3]}, {"images": [None]}, {"images": ""}, {"images": [[PATHS[0]]]}, {"tools": [1]},
        {"tools": "{"}, {"images": json.dumps(PATHS[:1])}, {"images": str(PATHS[:1])}, {"image": {"path": None}},
        {"image": PATHS[0], "image_width": 5, "image_height": 6.0}, {"images": ["data:image/png;base64,@@"]},
    )),
    {"messages": json.dumps([turn("user", "Hi"), _ANSWER])}, {"messages": str([turn("user", "Hi"), _ANSWER])},
    {"messages": {"role": ["user", "assistant"], "content": ["Hi", "Yes"]}},
    {"messages": [turn("system", "Alone.")]}, {"instruction": "Hi", "output": "Yes", "history": [["x"]]},
    {"instruction": "Hi"}, {"text": "Plain text."}, {"text": ""}, {"input_ids": []}, {"input_ids": "1 2"},
    {"input_ids": [[1, 2], [3, 4]]}, {"input_ids": [1.5]}, {"input_ids": [1, None]},
    b"{broken", b'{"text": "\xff"}', b"", b'{"text": "x", "score": NaN}', b'{"text": "a"} {"text": "b"}',
    b'{"text": "a", "text": "b"}',
]  # fmt: skip
