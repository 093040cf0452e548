"""Run in ms-swift's interpreter: what its loader and template make of each row of some files.

Takes a JSON list of runs, and prints for each a list with every row's length, or `deleted`, or `raises`. Each row
holds its own number in `channel`, a column that the loader keeps.
"""

import json
import os
import sys


def outcomes(run):
    import qwen_vl_utils.vision_process as reader
    from swift import get_processor, get_template, load_dataset

    os.environ["QWENVL_BBOX_FORMAT"] = run.get("format", "legacy")
    reader.FORCE_QWENVL_VIDEO_READER = run.get("reader")
    reader.get_video_reader_backend.cache_clear()
    processor = get_processor(run["model"], model_type=run["type"], use_hf=True)
    template = get_template(processor, template_type=run["template"], **run.get("options", {}))
    template.set_mode("train")
    with open(run["path"]) as file:
        results = ["deleted" for _ in file]
    for row in load_dataset([run["path"]], shuffle=False, load_from_cache_file=False)[0]:
        try:
            results[int(row["channel"])] = len(template.encode(row)["input_ids"])
        except Exception:
            results[int(row["channel"])] = "raises"
    return results


if __name__ == "__main__":
    print(json.dumps([outcomes(run) for run in json.loads(sys.argv[1])]))
