"""What `mixed-media` warns of happens to a real Qwen3-VL on two ranks, and what it passes over does not."""

import json
import subprocess
import sys
from pathlib import Path

TEXT, IMAGE, VIDEO, BOTH = [], ["image"], ["video"], ["image", "video"]
# How the model is spread, whether its tower is frozen, each rank's batch, and whether both ranks finish.
CASES = [
    ("FSDP", False, IMAGE, IMAGE, True),
    ("FSDP", False, IMAGE, VIDEO, True),
    ("FSDP", False, IMAGE, BOTH, False),
    ("FSDP", True, IMAGE, VIDEO, True),
    ("FSDP", True, IMAGE, BOTH, False),
    ("FSDP", True, IMAGE, TEXT, False),
    ("DDP", False, IMAGE, BOTH, True),
    ("DDP", True, IMAGE, TEXT, True),
    ("DDP", False, IMAGE, TEXT, False),
]


def test_sharded_ranks_finish_only_if_they_call_the_tower_equally_often(tiny, tmp_path):
    script, cases = Path(__file__).with_name("two_ranks.py"), json.dumps([case[:-1] for case in CASES])
    command = [sys.executable, script, tiny("qwen3-vl"), tmp_path, cases]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=900, cwd=tmp_path)
    assert json.loads(done.stdout.splitlines()[-1]) == [case[-1] for case in CASES], done.stderr[-3000:]
