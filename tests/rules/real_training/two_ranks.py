"""One step of a tiny model on two CPU ranks. Arguments: its folder, a scratch folder, and the cases as JSON.

A case is how the model is spread, whether its tower is frozen, and the kinds of media in each rank's batch. It prints
whether both ranks finished each case.
"""

import json
import multiprocessing
import os
import sys
import time
from datetime import timedelta

import numpy as np
import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

_WAIT, _LONGEST = timedelta(seconds=15), 90


def batch_of(processor, kinds):
    media = {"image": np.zeros((64, 64, 3), np.uint8), "video": np.zeros((4, 64, 64, 3), np.uint8)}
    parts = [*({"type": kind} for kind in kinds), {"type": "text", "text": "What is it?"}]
    text = processor.apply_chat_template([{"role": "user", "content": parts}])
    batch = processor(text=[text], **{f"{kind}s": [media[kind]] for kind in kinds}, return_tensors="pt")
    return dict(batch, labels=batch["input_ids"])


def step(rank, store, model, spread, is_frozen, batch):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2, timeout=_WAIT)
    model.model.visual.requires_grad_(not is_frozen)
    if spread == "FSDP":
        mesh = init_device_mesh("cpu", (2,))
        for module in (*model.model.visual.blocks, *model.model.language_model.layers, model):
            fully_shard(module, mesh=mesh)
    else:
        model = DistributedDataParallel(model)
    for _ in range(2):
        model(**batch, use_cache=False).loss.backward()
    distributed.barrier()


def main(folder, scratch, cases):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    processor = AutoProcessor.from_pretrained(folder)
    model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder)).train()
    finished = []
    for number, (spread, is_frozen, *kinds) in enumerate(json.loads(cases)):
        shared = os.path.join(scratch, f"store-{number}"), model, spread, is_frozen
        start = multiprocessing.get_context("fork").Process
        ranks = [start(target=step, args=(rank, *shared, batch_of(processor, kinds[rank]))) for rank in range(2)]
        deadline = time.monotonic() + _LONGEST
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(max(deadline - time.monotonic(), 0))
            rank.kill()
        finished.append(all(rank.exitcode == 0 for rank in ranks))
    print(json.dumps(finished))


if __name__ == "__main__":
    main(*sys.argv[1:])
