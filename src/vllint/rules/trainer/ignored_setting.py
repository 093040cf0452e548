from vllint.rules.base import Example, Rule
from vllint.rules.examples import chat_row

RULE = Rule(
    name="ignored-setting",
    severity="warning",
    summary="A setting does nothing in this trainer or version",
    doc="""
    Rows are counted as training would see them, without the setting. Known cases: `max_pixels` without
    `min_pixels` for Qwen3-VL in transformers 4.57; a frame limit for a processor that keeps every frame;
    qwen-vl-finetune's pixel limits from transformers 5.4 on; `MAX_PIXELS` in the environment under
    qwen-vl-utils 0.0.14 and verl; an ms-swift `VIDEO_MAX_PIXELS` under its minimum; a part's own
    `max_pixels` under TRL; a column that LLaMA-Factory's dataset_info.json does not map.
    """,
    remedy="Take the setting out, or set it where the trainer reads it.",
    failing=Example(chat_row(), "--transformers 4.57 --max-pixels 100000"),
    passing=Example(chat_row(), "--transformers 4.57 --max-pixels 100000 --min-pixels 4096"),
    setup=lambda context: context.trainer.ignored_settings(),
)
