"""Seeded rows, intact and damaged in each way that fine-tuning runs are reported to fail."""

import copy
from itertools import count

from support.media import exif, image_bytes, write_video
from support.rows import PER_TOKEN, chat, drifted, process, run_starts, tokenized

LIMIT = 260


class Workshop:
    """Makes seeded media, chat rows and pre-tokenized rows for one processor, in one folder."""

    def __init__(self, processor, folder, chance):
        self.processor, self.folder, self.chance = processor, folder, chance
        self._numbers = count()

    def file(self, content, suffix="jpg"):
        name = f"file-{next(self._numbers)}.{suffix}"
        (self.folder / name).write_bytes(content)
        return name

    def image(self, least=40, most=150, form=None, **options):
        size = self.chance.randint(least, most), self.chance.randint(least, most)
        return image_bytes(*size, form or self.chance.choice(["JPEG", "PNG", "WEBP"]), **options)

    def video(self, frames=None, **options):
        suffix = "mp4" if options else self.chance.choice(["mp4", "mkv", "webm", "avi"])
        path = self.folder / f"file-{next(self._numbers)}.{suffix}"
        return write_video(path, frames or self.chance.randint(4, 8), self.chance.choice([2, 10]), **options)

    def words(self, least=1, most=4):
        return " ".join(
            self.chance.choices(["cat", "猫", "on", "the", "mat.", "\n"], k=self.chance.randint(least, most))
        )

    def chat(self, kinds=None):
        kinds = kinds or self.chance.choice(["i", "i", "ii", "v", "iv", "vi", "vv"])
        question = "".join(self.words(0, 2) + ("<image>" if kind == "i" else "<video>") for kind in kinds)
        images = [self.file(self.image()) for kind in kinds if kind == "i"]
        videos = [self.video() for kind in kinds if kind == "v"]
        return chat(question + self.words(), "A " + self.words(), images=images, videos=videos)

    def with_image(self, content, suffix="jpg"):
        return chat("<image>" + self.words(), images=[self.file(content, suffix)])

    def stored(self, kinds=None, **options):
        return tokenized(self.processor, self.chat(kinds), self.folder, **options)

    def edited(self, turn, change, kinds="i"):
        row = self.chat(kinds)
        row["messages"][turn]["content"] = change(row["messages"][turn]["content"])
        return row

    def length(self, row):
        return len(process(self.processor, row, self.folder)["input_ids"][0])


def drift(shop, amounts):
    row = shop.stored()
    return drifted(row, {shop.chance.randrange(len(run_starts(row))): shop.chance.choice(amounts)})


def cut(row, stop):
    return row | {key: row[key][:stop] for key in PER_TOKEN}


def cut_in_a_span(shop):
    row = shop.stored()
    return cut(row, shop.chance.choice(run_starts(row)) + shop.chance.randint(0, 3))


def cut_before_the_answer(shop):
    row = shop.stored()
    return cut(row, next(index for index, label in enumerate(row["labels"]) if label != -100))


def sampled_pad(shop):
    row = shop.stored("i")
    row["input_ids"][-2] = row["labels"][-2] = shop.processor.image_token_id
    row["mm_token_type_ids"][-2] = 1
    return row


def replaced_file(shop):
    return shop.stored("i") | {"images": [shop.file(shop.image(200, 260))]}


def changed(shop, key, change):
    row = shop.stored()
    return row | {key: change(row[key])}


def first_videos_frames(shop):
    """Both videos expanded as the first, as LLaMA-Factory has done."""
    short, long = shop.video(4), write_video(shop.folder / "long.mp4", 8, 2)
    alike, real = (
        tokenized(shop.processor, chat("<video><video>", videos=[short, other]), shop.folder) for other in (short, long)
    )
    return alike | {key: real[key] for key in real if key not in PER_TOKEN}


def padded_question(shop, before, tokens):
    """A question that leaves `tokens` of the limit for the rest of the row."""
    row = shop.chat("i")
    filler = "7" * (LIMIT - shop.length(row) + tokens)
    content = row["messages"][0]["content"]
    row["messages"][0]["content"] = filler + content if before else content + filler
    return row


def in_role(shop, role):
    row = shop.edited(0, lambda text: text.replace("<image>", ""))
    if role == "assistant":
        row["messages"][1]["content"] += "<image>"
    else:
        row["messages"].insert(0 if role == "system" else 1, {"role": role, "content": "<image>"})
    return row


def wrong_key(shop):
    row = shop.chat("i")
    return {"messages": row["messages"], "img": row["images"]}


def no_answer(shop):
    row = copy.deepcopy(shop.chat())
    return row | {"messages": row["messages"][:1]}


def cut_video(shop):
    data = (shop.folder / shop.video(8, movflags="faststart")).read_bytes()
    return chat("<video>", videos=[shop.file(data[: int(len(data) * shop.chance.uniform(0.1, 0.9))], "mp4")])


def cut_image(shop):
    data = shop.image()
    return shop.with_image(data[: int(len(data) * shop.chance.uniform(0.05, 0.9))])


DAMAGES = {
    "sound chat row": lambda shop: shop.chat(),
    "sound stored row": lambda shop: shop.stored(),
    "sound, text only": lambda shop: chat(shop.words(), "A " + shop.words()),
    "sound, bytes after the image": lambda shop: shop.with_image(shop.image() + b"\0trailer"),
    "sound, turned by EXIF": lambda shop: shop.with_image(shop.image(exif=exif(6))),
    "sound, image in a tool turn": lambda shop: in_role(shop, "tool"),
    "sound, the limit cuts text only": lambda shop: shop.edited(1, lambda text: text + "7" * LIMIT),
    "drift by one": lambda shop: drift(shop, [1, -1]),
    "drift by more": lambda shop: drift(shop, [2, -2, 3, 17]),
    "+1 and -1 in one row": lambda shop: drifted(shop.stored("ii"), {0: 1, 1: -1}),
    "stored row cut in a span": cut_in_a_span,
    "stored row cut before the answer": cut_before_the_answer,
    "pad sampled in a response": sampled_pad,
    "file replaced after tokenizing": replaced_file,
    "cached under other pixel limits": lambda shop: shop.stored(
        "i", size={"shortest_edge": 60_000, "longest_edge": 70_000}
    ),
    "videos expanded as the first": first_videos_frames,
    "labels too short": lambda shop: changed(shop, "labels", lambda labels: labels[:-1]),
    "labels shifted": lambda shop: changed(shop, "labels", lambda labels: [*labels[1:], -100]),
    "token types shifted": lambda shop: changed(shop, "mm_token_type_ids", lambda types: [0] * 4 + [1] + types[5:]),
    "the limit cuts an image": lambda shop: padded_question(shop, True, 60),
    "the limit cuts the whole answer": lambda shop: padded_question(shop, False, 60),
    "no answer": no_answer,
    "no marker": lambda shop: shop.edited(0, lambda text: text.replace("<image>", "")),
    "marked twice": lambda shop: shop.edited(0, lambda text: text + "<image>"),
    "marker quoted in an answer": lambda shop: shop.edited(1, lambda text: text + " <image>"),
    "image in a system or assistant turn": lambda shop: in_role(shop, shop.chance.choice(["system", "assistant"])),
    "literal pad in text": lambda shop: shop.edited(shop.chance.randint(0, 1), lambda text: text + "<|image_pad|>"),
    "wrong key": wrong_key,
    "missing file": lambda shop: chat("<image>", images=["absent.jpg"]),
    "image cut short": cut_image,
    "empty file, HTML page or LFS pointer": lambda shop: shop.with_image(
        shop.chance.choice([b"", b"<html>404</html>", b"version https://git-lfs.github.com/spec/v1\n"])
    ),
    "video cut short": cut_video,
    "banner": lambda shop: shop.with_image(image_bytes(shop.chance.randint(5601, 7000), 28)),
    "one-frame video": lambda shop: chat("<video>", videos=[shop.video(1)]),
    "BMP or TIFF": lambda shop: shop.with_image(shop.image(form=shop.chance.choice(["BMP", "TIFF"]))),
}
