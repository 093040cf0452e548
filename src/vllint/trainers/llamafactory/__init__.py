"""Trainer `llamafactory`: its Qwen templates and their multimodal plugins."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from vllint.dialects.sample import ChatSample, KeyPath, Sample, Slot, Text, Turn
from vllint.families.base import Family, Layout, Prepared
from vllint.findings import DraftFinding, Effect, Failure
from vllint.modalities.base import Kind, MediaInfo
from vllint.quirks import Quirk
from vllint.trainers import prompt as chat
from vllint.trainers.base import Options, Trainer
from vllint.trainers.llamafactory.config import SETTING_NAMES, read_config
from vllint.trainers.prompt import APART, Piece
from vllint.trainers.reading import Reading, is_preference, media_of, plain_text
from vllint.trainers.sequence import ANSWER, HEADER, TRAINED, stretches
from vllint.wording import quoted

_LIMITS = {"min_pixels": 32 * 32, "max_pixels": 768 * 768, "video_min_pixels": 16 * 16, "video_max_pixels": 256 * 256}
_ROLES = {"user_tag": "user", "assistant_tag": "assistant", "observation_tag": "tool", "system_tag": "system"}
_CALL = "function_call"
_THOUGHT = re.compile(r"<think>\n.*?\n</think>\n\n", re.DOTALL)
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
_NO_THINKING = "detailed thinking off"
_MAP_IT = "Correct the dataset's entry in dataset_info.json."


class LlamaFactory(Trainer):
    name = adapter = "llamafactory"
    title = "LLaMA-Factory 0.9.5"
    compared = ("5.6.0",)
    default_max_length = 2048
    loads_with_datasets = True
    datasets_version = "4.0"
    opens_with_pillow = True
    setting_names = SETTING_NAMES
    read_config = staticmethod(read_config)

    def ignored_settings(self) -> Iterator[DraftFinding]:
        own = self.family.published()
        if (self.settings.max_pixels or 0) > (most := own.limit("max_pixels")) > 0:
            message = f"image_max_pixels does nothing above the processor's own limit, {most}"
            yield DraftFinding(message, "image_max_pixels")
        if "enable_thinking" in self.options and self.options.get("template") != "qwen3_vl":
            yield DraftFinding("enable_thinking does nothing unless the template is qwen3_vl", "enable_thinking")

    def notices(self) -> list[str]:
        family, template = self.family, self.options.get("template")
        if family.writes_chatml and template and template.startswith("qwen3") != family.runs_per_frame:
            return [f"template {template} was never compared for {family.name}; counts may differ"]
        return super().notices()

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        # media_dir defaults to dataset_dir, which is `data` unless a config moves it to where the dataset is.
        root = self.settings.media_root
        return tuple(dict.fromkeys((root, "") if root else (dataset_folder, "data", "")))

    def pixel_limit(self, setting: str) -> int:
        return int(getattr(self.settings, setting, None) or self.options.get(setting) or _LIMITS[setting])

    def shows_sideways(self, kind: Kind) -> bool:
        return True

    def set_up_processor(self) -> Family:
        return self.family.with_quirks(self.quirks - {Quirk.WRAPPED_VIDEO})  # it writes a video's text itself

    def prepare(self, kind: Kind, info: MediaInfo, options: Options) -> Prepared | Failure | None:
        if kind != "image" and (kind != "video" or kind not in self.family.grid_kinds):
            return None
        prefix = "video_" if kind == "video" else ""
        least, most = self.pixel_limit(prefix + "min_pixels"), self.pixel_limit(prefix + "max_pixels")
        size = _resized(info.width, info.height, least, most)
        if size is None:
            return Failure("geometry", "would be resized to nothing", "Raise the pixel limit.")
        seconds = self._sampled(info) if kind == "video" else ()
        return seconds if isinstance(seconds, Failure) else Prepared(*size, seconds)

    def _sampled(self, info: MediaInfo) -> tuple[float, ...] | Failure:
        """It goes by the header. Where that states no frame count, it takes the first frames, unsampled."""
        fps, most = self.settings.fps or 2.0, self.settings.max_frames or 128
        if info.fps is None:
            return _even([index / fps for index in range(info.frames)])
        total, length, rate = info.stated_frames, info.stated_seconds, info.stated_fps
        if not rate or (total and length is None):
            return Failure("library", "has a header that states no rate or no length", "Encode it again, as mp4.")
        if not total:
            if length is not None and info.frames < most - 1:
                reason = f"states a length but no frame count, so {most} frames are counted and {info.frames} decoded"
                return Failure("library", reason, "Encode it again, as a plain mp4.")
            kept = min(info.frames, most)
            return tuple(index / rate * fps / fps for index in range(min(kept + kept % 2, most)))
        wanted = min(total, most, max(1, math.floor((length or 0) * fps)))
        indices = [int(index * ((total - 1) / (wanted - 1))) for index in range(wanted - 1)]
        indices.append((total - 1) * (wanted > 1))
        decoded = sum(index < info.frames for index in indices)
        if decoded + decoded % 2 != wanted + wanted % 2:
            reason = f"has {info.frames} frames where its header states {total}, so placeholders and features differ"
            return Failure("library", reason, "Encode it again; a clip cut with `-c copy` keeps hidden frames.")
        return _even([index / rate * fps / fps for index in indices])

    def keeps_media(self, role: str, first: bool, kind: Kind) -> bool:
        return role != "system"

    def read(self, sample: ChatSample) -> Reading:
        reading = Reading(sample)
        for step in (self._read_columns, self._read_roles, _check_order, _check_content):
            step(reading)
            if reading.stop:
                return reading
        if reading.sample.roles[0] == "system":
            reading.keep_unread_as_text("system", "LLaMA-Factory ignores it in a system turn")
        for index, slot in reading.sample.slots:
            if slot.ref and reading.sample.roles[index] == "assistant":
                message = f"LLaMA-Factory takes loss on the placeholders of the {slot.kind} in this answer"
                return reading.report("misplaced-marker", "trains", message, slot.at)
        return reading

    def _read_columns(self, reading: Reading) -> None:
        """Leave out what dataset_info.json does not map."""
        sample, mapped = reading.sample, self.options.get("columns")
        if mapped is None:
            return
        main = ("instruction",) if self.options["formatting"] == "alpaca" else ("messages", "conversations")
        if not any(key in mapped and key in sample.row for key in main):
            message = f"the row lacks the column that its `{self.options['formatting']}` formatting reads turns from"
            reading.report("trainer-crash", "raises", message, (), _MAP_IT)
            return
        unmapped = [key for key in ("system", "tools", "history", "input") if sample.row.get(key) and key not in mapped]
        if not unmapped and all(f"{ref.kind}s" in mapped for ref in sample.refs):
            return
        refs = media_of(sample)
        for kind, listed in refs.items():
            if listed and f"{kind}s" not in mapped and not any(turn.typed for turn in sample.turns):
                marked = any(slot.kind == kind for _, slot in sample.slots)
                result = "the markers have no media" if marked else "the row is trained on as text alone"
                message = f"dataset_info.json maps no {kind}s column, so {result}"
                reading.report("marker-count", "raises" if marked else "corrupts", message, listed[0].at[:1], _MAP_IT)
                refs[kind] = []
        for key in unmapped:
            message = f"dataset_info.json does not map `{key}`, so it is left out"
            reading.report("ignored-setting", "trains", message, (key,), _MAP_IT)
        turns = [turn for turn in sample.turns if turn.at[0] not in unmapped]
        if "input" in unmapped:  # with the line break before it
            turns = [turn.with_parts(_before(turn, "input")) for turn in turns]
        reading.rewrite(turns, refs)
        if "tools" in unmapped:
            reading.drop_tools()

    @cached_property
    def _tags(self) -> tuple[dict[str, str], dict[str, str], tuple[str | None, ...]]:
        """The dataset's tags, the role that each stored one stands for, and those of tool calls."""
        tags = dict(self.options.get("tags", ()))
        calls = (tags.get("function_tag"),) if tags else (_CALL, "tool_call")
        roles = {tags[tag]: role for tag, role in _ROLES.items() if tag in tags}
        return tags, roles | dict.fromkeys(filter(None, calls), "assistant"), calls

    def _read_roles(self, reading: Reading) -> None:
        tags, roles, calls = self._tags
        takes_lists, is_tagged = self.options.get("formatting") != "sharegpt", "tags" in self.options
        role_key, content_key = tags.get("role_tag"), tags.get("content_tag")
        turns: list[Turn] = []
        for turn in reading.sample.turns:
            if is_tagged and (message := turn.message):
                if role_key not in message or content_key not in message:
                    lacking = "role_tag" if role_key not in message else "content_tag"
                    text = f"the turn has no key {quoted(str(tags.get(lacking)), 40)}, the dataset's {lacking}"
                    reading.report("trainer-crash", "raises", text, turn.at, _MAP_IT)
                    return
                if (role := roles.get(turn.stored_role)) != turn.role:
                    if role is None:
                        self._report_untagged(reading, turn)
                        return
                    turn = replace(turn, role=role)
            if turn.extras or turn.stored_role in calls:
                try:
                    turn = _with_calls(turn, turn.stored_role in calls, takes_lists)
                except (ValueError, RecursionError):
                    reading.report("trainer-crash", "raises", chat.BAD_CALL, turn.at)
                    return
            if takes_lists and turn.role == "tool" and turns and turns[-1].role == "tool":
                between = Text("\n</tool_response>\n<tool_response>\n", turn.at)
                turn = turn.with_parts([*turns.pop().parts, between, *turn.parts])
            turns.append(turn)
        reading.rewrite(turns)

    def _report_untagged(self, reading: Reading, turn: Turn) -> None:
        text = f"no tag names the role {quoted(turn.stored_role, 40)}"
        if self.options["formatting"] == "openai":
            reading.report("trainer-crash", "raises", text, turn.at, _MAP_IT)
        else:
            reading.report("dropped-row", "drops", f"{text}, so LLaMA-Factory drops the row", turn.at, _MAP_IT)

    def arrange(self, reading: Reading, layouts: list[Layout]) -> list[Layout]:
        """For Qwen3, each video gets the first one's T, and the timestamps of the video numbered like its turn."""
        sample = reading.sample
        if not self.family.runs_per_frame:
            return layouts
        videos = [place for place, (_, slot) in enumerate(sample.slots) if slot.kind == "video"]
        if not videos:
            return layouts
        written, frames = list(layouts), len(layouts[videos[0]].runs)
        worst: tuple[str, Effect, str, KeyPath] | None = None
        way_round = "Keep to one video a row, in the first turn."
        for place in videos:
            index, slot = sample.slots[place]
            number = index - (sample.turns[0].role == "system")
            if number >= len(videos) or len(layouts[videos[number]].runs) < frames:
                message = (
                    "LLaMA-Factory's Qwen3 plugin looks a video's timestamps up by its turn, and raises IndexError"
                )
                reading.report("trainer-crash", "raises", message, slot.at, way_round)
                return layouts
            own = layouts[place]
            text = "<".join(re.split(r"<(?=[\d.]+ seconds>)", layouts[videos[number]].text)[: frames + 1])
            written[place] = own._replace(runs=own.runs[:1] * frames, text=text)
            if len(own.runs) != frames:
                message = (
                    f"LLaMA-Factory's Qwen3 plugin gives this video the first one's length: {written[place].tokens:,} "
                    f"placeholders for {own.tokens:,} features, so the forward pass raises"
                )
                worst = "trainer-crash", "corrupts", message, slot.at
            elif text != own.text and worst is None:
                message = "LLaMA-Factory's Qwen3 plugin gives this video the timestamps of another"
                worst = "misplaced-marker", "trains", message, slot.at
        if worst:
            reading.report(*worst, way_round)
        return written

    def pieces(self, sample: ChatSample, labelled: bool) -> list[Piece]:
        if not self.family.writes_chatml:
            return super().pieces(sample, labelled)
        options, spans, turns, system = self.options, self.spans, sample.turns, ""
        if turns[0].role == "system":
            system, turns = chat.content(turns[0], spans), turns[1:]
        if options.get("formatting") == "openai":
            system = _openai_system(system, sample)
        system = system or options.get("default_system", self.family.default_system)
        if sample.tools:
            system += "\n\n" + chat.tools_text(sample.tools)
        # For DPO and KTO, all but the last answer is one prompt.
        one_pair = isinstance(sample.row.get("kto_tag"), bool) or is_preference(sample)
        last_only, reasons = one_pair or options.get("mask_history", False), options.get("template") == "qwen3_vl"
        prompt = TRAINED if options.get("train_on_prompt") and not one_pair else 0
        earlier = APART | (0 if one_pair else ANSWER) | (0 if last_only else TRAINED)
        pieces = [(chat.block("system", system), prompt)] if system else []
        for turn in turns:
            text = chat.content(turn, spans)
            if turn.role != "assistant":
                text = chat.responses_text([text]) if turn.role == "tool" else text
                pieces += (f"{chat.USER}{text}{chat.CLOSE}", prompt | APART), (chat.ASSISTANT, prompt | HEADER)
                continue
            is_last = turn is turns[-1]
            flags = APART | ANSWER | TRAINED if is_last else earlier
            if reasons:
                thinks = options.get("enable_thinking", True)
                is_forgotten = last_only and not is_last and not options.get("preserve_thinking")
                if is_forgotten or not thinks:
                    text = _THOUGHT.sub("", text).lstrip("\n")
                if not is_forgotten and ("<" not in text or ("<think>" not in text and "</think>" not in text)):
                    pieces.append((_EMPTY_THOUGHT, flags if thinks else prompt | APART))
            pieces.append((text + chat.CLOSE, flags))
        return pieces

    def max_length(self, sample: Sample, limit: int | None) -> int | None:
        """A cache is trained on as it was cut when it was made."""
        return None if self.options.get("tokenized_path") else limit

    def truncate(self, sample: ChatSample, tokens: bytes, limit: int, other_answer: int) -> bytes:
        """Question and answer pairs share what is left of the limit, one pair after another."""
        sides = stretches(tokens, ANSWER)
        pairs = list(zip(sides[::2], sides[1::2], strict=False))
        order = -1 if self.options.get("mask_history") else 1
        kept = []
        for question, answer in pairs[::order]:
            if limit <= 0:
                break
            asked, answered = len(question), max(len(answer), other_answer)
            if 2 * answered >= limit:
                share = limit - asked if 2 * asked < limit else int(limit * (answered / (asked + answered)))
                answered = min(answered, share)
            kept.append(question[: max(limit - answered, 0)] + answer[:answered])
            limit -= len(kept[-1])
        return b"".join(kept[::order])


def _resized(width: int, height: int, least: int, most: int) -> tuple[int, int] | None:
    for bound, is_past in ((most, int.__gt__), (least, int.__lt__)):
        if is_past(width * height, bound):
            scale = math.sqrt(bound / (width * height))
            width, height = int(width * scale), int(height * scale)
            if not width or not height:
                return None
    width, height = max(width, 28), max(height, 28)
    if width / height > 200:
        return height * 180, height
    return (width, width * 180) if height / width > 200 else (width, height)


def _even(seconds: list[float]) -> tuple[float, ...]:
    return tuple(seconds + seconds[-1:] * (len(seconds) % 2))


def _before(turn: Turn, key: str) -> list[Text | Slot]:
    kept = [part for part in turn.parts if part.at[0] != key]
    return kept[:-1] if len(kept) < len(turn.parts) else kept


def _with_calls(turn: Turn, is_call: bool, takes_lists: bool) -> Turn:
    if takes_lists and (calls := (turn.extras or {}).get("tool_calls")):
        return replace(turn, parts=[Text(chat.calls_text(calls), turn.at)], content_at=turn.at, typed=False)
    if not is_call:
        return turn
    text = plain_text(turn)
    if tagged := _TAGGED_CALL.search(text):
        before, text = text.replace(tagged[0], ""), tagged[1]
    else:
        before = thought[0] if (thought := _THOUGHT.search(text)) else ""
        text = text.replace(before, "")
    return turn.with_parts([Text(before + chat.calls_text(json.loads(text)), turn.content_at or turn.at)])


def _check_order(reading: Reading) -> None:
    turns = reading.sample.turns
    rest = turns[turns[0].role == "system" :]
    sides = (("user", "tool"), ("assistant",))
    wrong = next((turn for index, turn in enumerate(rest) if turn.role not in sides[index % 2]), None)
    if wrong or len(rest) % 2 or not rest:
        what = f"this {quoted(wrong.stored_role, 40)} turn is out of order" if wrong else "the last turn is no answer"
        reading.report("turn-order", "drops", f"{what}, so LLaMA-Factory drops the row", (wrong or turns[-1]).at)


def _check_content(reading: Reading) -> None:
    sample = reading.sample
    for turn in sample.turns:
        if turn.typed or (turn.content_at is None and sample.dialect != "caption"):
            remedy = "Write the content as a string, with <image> and <video> markers."
            message = "LLaMA-Factory takes a turn's content only as text"
            reading.report("trainer-crash", "raises", message, turn.at, remedy)
            return
    for ref in sample.refs:
        if ref.kind == "image" and isinstance(ref.value, str) and not ref.is_path:
            message = "LLaMA-Factory opens an image's string as a plain path, never as a URL or base64"
            reading.report("trainer-crash", "raises", message, ref.at, "Save the image, and give its path.")
            return


def _openai_system(system: str, sample: ChatSample) -> str:
    if sample.tools:
        return system and system + "\n"
    texts = [part.text for part in sample.turns[0].parts if isinstance(part, Text)] if system else []
    if any(_NO_THINKING in text or "detailed thinking on" in text for text in texts):
        return system
    return f"{system}\n{_NO_THINKING}" if system else _NO_THINKING


TRAINER = LlamaFactory
