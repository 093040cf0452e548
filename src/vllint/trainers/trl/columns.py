"""Which of TRL's pipelines a dataset's columns select, and the forms of row that each takes."""

from collections.abc import Callable, Collection, Iterator

from vllint.core.findings import DraftFinding
from vllint.core.messages import quoted
from vllint.core.settings import Settings
from vllint.data.containers.base import Source, first_rows
from vllint.data.dialects.assembly import holds_turns
from vllint.data.dialects.sample import ChatSample, Row, Slot
from vllint.data.dialects.view import View
from vllint.measure.trainer.conversation import Reading, describe_type, is_inline, null_media_key, stored_parts
from vllint.measure.trainer.loader import LoadedFile, Loader, refusal, with_decoded_columns
from vllint.trainers.shared import mixing
from vllint.trainers.trl.options import TrlOptions

_DECISIVE = frozenset(("image", "images", "messages", "prompt", "completion", "chosen", "rejected", "label"))
_TEXTS = ("messages", "prompt", "completion", "chosen", "rejected")
_LIST_THEM = "List each row's images in `images`, as [] where it has none."


class TrlLoader(Loader):
    """Checks rows against the pipeline that their columns select."""

    options: TrlOptions
    uses_datasets = True
    joins_datasets = True

    @classmethod
    def for_dataset(cls, settings: Settings, sources: list[Source]) -> Settings:
        view = View(dict(settings.columns))
        stored = _DECISIVE.intersection(key for row in first_rows(sources) for key in view.names(row).values())
        return with_decoded_columns(settings, sources[0], stored_columns=tuple(sorted(stored)))

    def note_taker(self) -> Callable[[ChatSample], bool | None] | None:
        return mixing.note_taker(lambda _: True) if self.is_grpo({}) else None

    def check_together(self, files: list[LoadedFile]) -> Iterator[tuple[LoadedFile, DraftFinding]]:
        return mixing.check(files, "TRL's GRPO trainer")

    def has(self, row: Row, key: str) -> bool:
        """Whether the row has the column once it is loaded: `datasets` gives every row every column."""
        return key in self.options.stored_columns or key in row

    def has_images(self, row: Row) -> bool:
        return self.has(row, "image") or self.has(row, "images")

    def is_grpo(self, row: Row) -> bool:
        if self.options.is_grpo:
            return True
        has_answer = any(self.has(row, key) for key in ("messages", "completion", "chosen")) or "response" in row
        return self.has(row, "prompt") and not has_answer

    def check_columns(self, columns: Collection[str]) -> Iterator[DraftFinding]:
        columns = {*columns, *self.view().names(dict.fromkeys(columns)).values()}
        options, selected = self.options, self.options.selected
        for column in selected or ():
            if column not in columns:
                yield refusal(f"`columns` lists {quoted(column, 60)}, which no row has", "datasets")
        for column in sorted(_DECISIVE.intersection(columns).difference(selected or columns) - {"label"}):
            yield refusal(f"`columns` leaves out `{column}`", "datasets")._replace(effect="corrupts")
        has_images, is_pair = "image" in columns or "images" in columns, "prompt" in columns and "completion" in columns
        if has_images:
            refused = options.text_only_keys
            if options.precompute_ref_log_probs:
                refused.append("precompute_ref_log_probs")
            for key in refused:
                yield refusal(f"TRL refuses this `{key}` for data with an `image` or `images` column", key)
        is_completion_only = is_pair if options.completion_only_loss is None else options.completion_only_loss
        if has_images and "messages" in columns and is_completion_only:
            why = "`completion_only_loss` is set" if not is_pair else "`prompt` and `completion` stand beside it"
            yield refusal(f"TRL's vision collator takes `messages`, and raises since {why}", "completion_only_loss")
        if has_images and is_pair and "messages" not in columns and options.assistant_only_loss:
            yield refusal("with images, TRL takes `assistant_only_loss` only for `messages`", "assistant_only_loss")
        if not has_images and not is_pair and {"messages", "prompt"} <= columns and not options.is_grpo:
            message = "TRL's text pipeline sees `prompt` before `messages`, and raises for want of `completion`"
            yield refusal(message, "prompt")
        if is_pair and "label" in columns and options.has_single_rows:
            yield refusal("KTO needs at least two rows in a batch", "per_device_train_batch_size")
        if "image" in columns and "image" not in self.options.stored_columns and not self.is_grpo({}):
            yield refusal("the first rows have no `image`, and TRL raises on a null one", "image", _LIST_THEM)

    def check_row(self, reading: Reading) -> None:
        reading.run(self._check_texts, self._check_images, self._check_parts)

    def _check_texts(self, reading: Reading) -> None:
        sample = reading.sample
        row, has_images = sample.row, self.has_images(sample.row)
        reading.refuse_text((*_TEXTS, "images"), "TRL")
        if sample.dialect != "prompt" or reading.stop:
            return
        answers: tuple[str, ...] = ()
        if not self.is_grpo(row):
            answers = ("chosen", "rejected") if self.has(row, "chosen") else ("completion",)
        keys = [key for key in ("prompt", *answers) if key != "prompt" or has_images or self.has(row, key)]
        odd = next((key for key in keys if not holds_turns(row.get(key))), None)
        if odd and (has_images or not all(isinstance(row.get(key), str) for key in keys)):
            found = "is missing"
            if row.get(odd) is not None:
                found = "is one turn" if isinstance(row[odd], dict) else "is not"
            message = f"TRL takes `{odd}` here only as a list of turns, and it {found}"
            reading.crash(message, (odd,), "Write each of them as a list of turns.")
        elif not odd and has_images and row["prompt"][-1].get("role") == "system":
            reading.report("turn-order", "raises", "TRL takes no prompt that ends on a system turn", ("prompt",))
        elif answers == ("completion",) and self.has(row, "label") and not isinstance(row.get("label"), int | float):
            reading.crash("KTO needs a `label` that is true or false", ("label",))

    def _check_images(self, reading: Reading) -> None:
        sample = reading.sample
        row, key = sample.row, "image" if self.has(sample.row, "image") else "images"
        if not self.has_images(row):
            return
        value, is_grpo = row.get(key), self.is_grpo(row)
        if is_grpo and self.has(row, "images"):  # its trainer looks there first
            value, key = row.get("images"), "images"
        if value is None and (is_grpo or (key == "images" and sample.dialect == "messages")):
            return
        if isinstance(value, list) != (key == "images") or value is None or (isinstance(value, str) and not value):
            found = "empty" if isinstance(value, str) and not value else describe_type(value)
            wanted = "a list" if key == "images" else "one image"
            reading.crash(f"TRL takes `{key}` for {wanted}, and it is {found}", (key,), _LIST_THEM)
            return
        unread = row.get("image" if key == "images" else "images")
        images = value if key == "images" else [value]
        if unread and len(unread if isinstance(unread, list) else [unread]) > len(images):
            why = f"beside `{key}`, TRL never reads the other column, so the row is trained on without all its images"
            reading.report("marker-count", "corrupts", why, (key,), _LIST_THEM)
        if any(isinstance(image, dict | bytes) for image in images) and not self.options.may_decode(key):
            reading.refuse_undecoded(key, "the processor")
        else:
            reading.refuse_file_urls("the processor")

    def _check_parts(self, reading: Reading) -> None:
        row = reading.sample.row
        for part, is_text, stored in stored_parts(reading.sample):
            if is_text and (not stored.get("type") or part.at[-1] != "text"):
                message = 'TRL and the chat template take a text part only as {"type": "text", "text": ...}'
                reading.crash(message, part.at)
            elif key := null_media_key(stored):
                message = f"this part has a null `{key}`, as Arrow fills in, and is taken for one that names a file"
                reading.crash(message, part.at, "Leave the key out of every part.")
            elif not is_text and _is_loaded_twice(stored) and self._renders_with_media(row):
                message = "the processor loads both the image that this part names and the listed one that TRL adds"
                reading.report("marker-count", "raises", message, part.at, "Name the image in one place.")
            elif isinstance(part, Slot) and is_inline(part) and self._is_text_pipeline(row, stored):
                message = (
                    f"with no `images` column TRL takes its text pipeline: the {part.kind}'s placeholders are "
                    "trained on with no pixels"
                )
                reading.report("unread-data", "corrupts", message, part.at, _LIST_THEM)
                return
            if reading.stop:
                return

    def _renders_with_media(self, row: Row) -> bool:
        """Whether the template gets the listed images. Other pipelines write the prompt first, without them."""
        return bool(row.get("images") or row.get("image")) and (self.has(row, "messages") or self.is_grpo(row))

    def _is_text_pipeline(self, row: Row, part: Row) -> bool:
        """Whether TRL treats the row as text. GRPO alone collects the images of a prompt's parts."""
        return not self.has_images(row) and not (self.is_grpo(row) and "image" in part)


def _is_loaded_twice(part: Row) -> bool:
    return part.get("type") == "image" and "image" not in part and any(map(part.get, ("url", "path", "base64")))
