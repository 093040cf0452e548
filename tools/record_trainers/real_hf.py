from cases import typed
from transformers import AutoProcessor
from worker import with_assistant_labels

PACKAGES = ("torchcodec",)


def encoder(folder, family, settings, options):
    processor = AutoProcessor.from_pretrained(folder)

    def encode(row, limit):
        row = typed(row)
        parts = [part for turn in row["messages"] for part in turn["content"]]
        if row["images"] or any(len(part) == 1 for part in parts):
            raise ValueError("the markers and the media do not pair up, so there is nothing to hand the processor")
        inputs = processor.apply_chat_template(row["messages"], tokenize=True, return_dict=True, return_tensors="pt")
        return with_assistant_labels(inputs, limit)

    return encode
