"""What the model gets, against the installed processor and against LLaMA-Factory 0.9.5's recorded cache."""

from pathlib import Path

import pytest
from PIL import Image

from support.media import write_image
from support.processors import load
from support.rows import by_hand, chat, process, read_jsonl, tokenized
from vllint.core.findings import Failure, Unchecked
from vllint.core.settings import Settings
from vllint.data.dialects.view import View
from vllint.measure import branches, measure, read
from vllint.measure.engine import FastEngine
from vllint.measure.model_input import MediaInput, collated_input, model_input
from vllint.measure.row import Context
from vllint.measure.trainer.registry import find_trainer
from vllint.media.library import MediaLibrary
from vllint.models import load_model

CACHE = Path(__file__).parents[1] / "trainers/recordings/llamafactory-cache.jsonl"
ROW = chat("<image>What is in this image?", "A cat sits on the mat.", images=["200x100.png"])


@pytest.fixture
def context_for(tmp_path):
    write_image(tmp_path, "200x100.png")

    def make(model, **given):
        settings = Settings(**given)
        trainer = find_trainer(settings, load_model(str(model), settings))
        return Context(trainer, FastEngine(trainer), MediaLibrary((str(tmp_path),), str(tmp_path), settings))

    return make


@pytest.fixture
def folder(tiny):
    return tiny("qwen3-vl")


def measured(row, context):
    return measure(read(View({}).of(row), context), context)


def ids_and_labels(sequence):
    return sequence.input_ids.tolist(), None if sequence.labels is None else sequence.labels.tolist()


@pytest.mark.parametrize("limit", [None, 30])
def test_a_conversation_has_the_processors_ids_and_sizes(context_for, folder, tmp_path, limit):
    processor = load(folder)
    output = process(processor, ROW, tmp_path)
    ids, (_, rows, columns) = list(output["input_ids"][0]), output["image_grid_thw"][0].tolist()
    patch, pads = processor.image_processor.patch_size, ids.count(processor.image_token_id)
    context = context_for(folder, max_length=limit)
    for _ in range(2):  # the second time through a shared structure
        sequence = model_input(measured(ROW, context))
        assert sequence.input_ids.tolist() == ids[:limit]
        assert sequence.cut_tokens == len(ids) - len(ids[:limit])
        assert sequence.media == [MediaInput("image", (200, 100), (columns * patch, rows * patch), pads)]
    assert limit is None or sequence.cut_tokens


def test_ids_and_labels_equal_llamafactorys_cache(context_for, reference_data, tmp_path):
    options = {"trainer": "llamafactory", "max_pixels": 16384, "trainer_options": (("template", "qwen2_vl"),)}
    context = context_for(reference_data / "processors/qwen2.5-vl", **options)
    for cached in read_jsonl(CACHE):
        (name,) = cached["images"]
        Image.new("RGB", tuple(map(int, Path(name).stem.split("x")))).save(tmp_path / name)
        predicted = model_input(measured(chat("<image>What is it?", images=[name]), context))
        assert ids_and_labels(predicted) == (cached["input_ids"], cached["labels"])
        stored = model_input(measured(cached, context))
        assert (ids_and_labels(stored), stored.media) == (ids_and_labels(predicted), predicted.media)


def test_a_cut_in_the_middle_keeps_each_id_with_its_label(context_for, folder):
    row = chat("What is in this image?" * 40, "A cat sits on the mat." * 40)
    context = context_for(folder, trainer="llamafactory", max_length=50)
    whole = model_input(measured(row, context), truncated=False)
    kept = model_input(measured(row, context))
    answer, asked = (int((sequence.labels != -100).argmax()) for sequence in (whole, kept))
    places = [*range(asked), *range(answer, answer + 50 - asked)]
    assert len(whole.input_ids) > 256 and 0 < asked < answer
    assert ids_and_labels(kept) == (whole.input_ids[places].tolist(), whole.labels[places].tolist())
    assert kept.cut_tokens == len(whole.input_ids) - 50


def test_each_branch_of_a_preference_row_has_its_own_answer(context_for, folder):
    context = context_for(folder)
    row = measured({"prompt": "What is it?", "chosen": "A cat.", "rejected": "The mat."}, context)
    answers = [sequence.labels[sequence.labels != -100].tolist() for sequence in map(model_input, branches(row))]
    assert list(map(load(folder).tokenizer.decode, answers)) == ["A cat.<|im_end|>\n", "The mat.<|im_end|>\n"]


def test_a_pack_is_its_rows_joined_and_is_never_cut(context_for, folder):
    turns = [{"from": "human", "value": "<image>What is it?"}, {"from": "gpt", "value": "A cat."}]
    member = {"conversations": turns, "image": "200x100.png"}
    context = context_for(folder, trainer="qwen-vl-finetune", max_length=10)
    alone, pack = model_input(measured(member, context), truncated=False), model_input(measured([member] * 2, context))
    assert ids_and_labels(pack) == tuple(values * 2 for values in ids_and_labels(alone))
    assert (pack.media, pack.cut_tokens) == (alone.media * 2, 0)


def test_a_stored_row_is_cut_at_the_limit(context_for):
    row = by_hand(4, grids=[[1, 4, 4]])
    sequence = model_input(measured(row, context_for("qwen3-vl", max_length=12)))
    assert ids_and_labels(sequence) == (row["input_ids"][:12], row["labels"][:12])
    assert (sequence.media, sequence.cut_tokens) == ([MediaInput("image", None, (64, 64), 4)], 2)


def test_a_collators_padded_tensors_give_what_vllint_predicts(context_for, folder, tmp_path):
    torch = pytest.importorskip("torch")
    context, stored = context_for(folder), tokenized(load(folder), ROW, tmp_path)
    padding = {"input_ids": 0, "labels": -100, "attention_mask": 0}
    columns = {key: torch.tensor([value] * 3 + stored[key]) for key, value in padding.items()}
    columns |= {"image_grid_thw": torch.tensor(stored["image_grid_thw"]), "images": ROW["images"]}
    collated = collated_input(columns, context)
    assert ids_and_labels(collated) == (stored["input_ids"], stored["labels"])
    assert collated.media == model_input(measured(ROW, context)).media


@pytest.mark.parametrize(("mask", "labels"), [([0, 1, 0], [-100, 8, -100]), (None, None)])
def test_a_trainers_ids_take_their_labels_from_a_mask(context_for, mask, labels):
    context = context_for("qwen3-vl")
    ids = [7, 8, context.model.padding_id]
    assert ids_and_labels(collated_input({"input_ids": ids, "loss_mask": mask}, context)) == (ids, labels)


def test_it_says_why_there_is_no_sequence(context_for, folder):
    assert "no vocabulary" in model_input(measured(ROW, context_for("qwen3-vl"))).reason
    assert isinstance(model_input(measured(ROW | {"images": ["gone.png"]}, context_for(folder))), Unchecked)
    dropped = model_input(measured(ROW, context_for(folder, trainer="swift", max_length=10)))
    assert isinstance(dropped, Failure) and dropped.cause == "drops"
