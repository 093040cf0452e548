from transformers import AutoProcessor
from trl.trainer.sft_trainer import DataCollatorForVisionLanguageModeling
from worker import Encoded, features

PACKAGES = ("trl", "torchcodec")


def encoder(folder, family, settings, options):
    processor = AutoProcessor.from_pretrained(folder)

    def encode(row, limit):
        # SFTTrainer's own default: the completion alone, where there is one.
        completion_only = options.get("completion_only_loss", "prompt" in row)
        batch = DataCollatorForVisionLanguageModeling(processor, limit, completion_only)([row])
        return Encoded(batch["input_ids"][0].tolist(), batch["labels"][0].tolist(), features(batch))

    return encode
