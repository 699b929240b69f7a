"""Runs `tracejury calibrate` with a real model on rows of BEGIN's test split, half of them grounded."""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from common import arguments, read_rows

parser = arguments(__doc__)
parser.add_argument("url", help="an OpenAI-compatible endpoint")
parser.add_argument("model")
parser.add_argument("--rows", type=int, default=30)
options = parser.parse_args()


def labelled(number, row):
    call = {"id": "1", "function": {"name": "look_up", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": row["question"]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": row["context"]},
        {"role": "assistant", "content": row["answer"]},
    ]
    return {"id": number, "messages": messages, "label": bool(row["grounded"])}


rows = list(read_rows(options.data / "grounded-begin-wow" / "test.jsonl.gz"))
drawn = []
for is_grounded in (True, False):
    drawn += random.Random(0).sample([row for row in rows if bool(row["grounded"]) == is_grounded], options.rows // 2)
judge = {"base_url": options.url, "model": options.model, "concurrency": 1, "timeout": 600}
with tempfile.TemporaryDirectory() as folder:
    config = {"judge": judge | {"parameters": {"max_tokens": 300}}, "deidentify": {"model": "none"}}
    Path(folder, "tracejury.yaml").write_text(yaml.safe_dump(config))
    Path(folder, "labels.jsonl").write_text("\n".join(json.dumps(labelled(*pair)) for pair in enumerate(drawn)))
    command = ["calibrate", "labels.jsonl", "--criterion", "grounded", "--probes", "0"]
    subprocess.run([sys.executable, "-m", "tracejury", *command], cwd=folder)
