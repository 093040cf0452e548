from qwen_vl_utils import process_vision_info
from transformers import AutoProcessor
from worker import with_assistant_labels

PACKAGES = ("qwen-vl-utils", "torchcodec")


def encoder(folder, family, settings, options):
    processor = AutoProcessor.from_pretrained(folder)
    patch = processor.image_processor.patch_size

    def encode(row, limit):
        text = processor.apply_chat_template(row["messages"], tokenize=False)
        extra = {"do_sample_frames": False}
        if family == "qwen3-vl":
            images, clips = process_vision_info(row["messages"], image_patch_size=patch, return_video_metadata=True)
            videos = clips and [frames for frames, _ in clips]
            extra |= {"do_resize": False, "video_metadata": clips and [metadata for _, metadata in clips]}
        else:
            images, videos = process_vision_info(row["messages"])
        inputs = processor(text=[text], images=images, videos=videos, return_tensors="pt", **extra)
        return with_assistant_labels(inputs, limit)

    return encode
