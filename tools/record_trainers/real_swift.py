import importlib
import os

from qwen_vl_utils import vision_process
from swift import get_processor, get_template
from swift.dataset import MessagesPreprocessor
from swift.template import MaxLengthError
from worker import Encoded, features

PACKAGES = ("ms-swift", "qwen-vl-utils")
_NAMES = {"max_frames": "FPS_MAX_FRAMES"}
_ENVIRONMENT = dict(os.environ)


def encoder(folder, family, settings, options):
    # ms-swift reads its environment once, into qwen-vl-utils' globals.
    os.environ.clear()
    os.environ.update(_ENVIRONMENT | {_NAMES.get(name, name.upper()): str(value) for name, value in settings.items()})
    vars(vision_process).pop("_patch", None)
    importlib.reload(vision_process)
    kind = family.replace("-", "_").replace(".", "_")
    processor = get_processor(folder, model_type=kind, use_hf=True)
    # Its command line turns `delete` into `raise`, and the dataset then draws another row.
    own = {"default_system" if name == "system" else name: value for name, value in options.items()}
    template = get_template(processor, template_type=kind, **{"truncation_strategy": "raise"} | own)
    template.set_mode("train")

    def encode(row, limit):
        template.max_length = limit
        try:
            made = template.encode(MessagesPreprocessor().preprocess(row))
        except MaxLengthError:
            return None
        return Encoded(made["input_ids"], made["labels"], features(made))

    return encode
