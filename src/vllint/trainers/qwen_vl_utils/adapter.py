"""qwen-vl-utils before the processor, as the models' own pages show it."""

from typing import Any

from vllint.commands.dry_run.worker.request import Json
from vllint.trainers.hf.adapter import PlainProcessor


class QwenVlUtils(PlainProcessor):
    """Runs the installed qwen-vl-utils for `dry-run`."""

    distribution, module = "qwen-vl-utils", "qwen_vl_utils"

    def encode(self, messages: list[Json], tools: Any) -> Any:
        from qwen_vl_utils import process_vision_info

        text = self.processor.apply_chat_template(messages, tools=tools, tokenize=False)
        options: Json = {"do_sample_frames": False, "return_tensors": "pt"}
        if self.request.family.startswith("qwen3"):
            patch = self.processor.image_processor.patch_size
            images, clips = process_vision_info(messages, image_patch_size=patch, return_video_metadata=True)
            videos = clips and [frames for frames, _ in clips]
            options |= {"do_resize": False, "video_metadata": clips and [metadata for _, metadata in clips]}
        else:
            images, videos = process_vision_info(messages)
        return self.processor(text=[text], images=images, videos=videos, **options)
