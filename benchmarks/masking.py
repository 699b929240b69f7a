"""Recall, over-masking and speed of de-identification, beside stock Presidio."""

import importlib.util
import json
import re
import subprocess
import sys
import time

from common import ROOT, arguments, print_table, read_rows

from ingest.chat_format import to_messages
from ingest.files.chat import Conversation
from samplers.config import DeidentifyConfig
from samplers.transcript import Background, deidentify
from tracejury.common.masking import load_masker, local_hasher
from tracejury.offline.scoring import session_of_conversation

parser = arguments(__doc__)
parser.add_argument("--presidio", help="the Python of an environment with presidio-analyzer and en_core_web_lg")
options = parser.parse_args()
spec = importlib.util.spec_from_file_location("scoring", options.data.parent / "tools" / "score_masking.py")
scoring = importlib.util.module_from_spec(spec)
spec.loader.exec_module(scoring)
scoring.TYPE["username"] = "chat_id"
REDACT = [sys.executable, "-m", "tracejury", "redact"]
PRESIDIO = [options.presidio, ROOT / "benchmarks" / "presidio_redact.py"]


def run(command, texts):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def figures(rows, found):
    result = scoring.score(rows, found)
    return f"{result['recall']:.1%} / {result['over']:.2%}"


def labelled_sets():
    folder = ROOT / "tests" / "fixtures" / "masking"
    files = [file for file in sorted(folder.rglob("*.jsonl")) if file.stem != "shapes"]
    own = {str(file.relative_to(folder).with_suffix("")): read_rows(file) for file in files}
    sets = {name: read_rows(options.data / name / "texts.jsonl") for name in ("pii-en-presidio", "pii-en-kiji")}
    for rows in sets.values():  # the scoring script does not count these in English
        for row in rows:
            for span in row["spans"]:
                if span["type"] == "USERNAME":
                    span["type"] = "other"
    sets |= {name: read_rows(options.data / name / "test.jsonl") for name in ("ner-en-wnut17", "ner-zh-weibo")}
    table = [["Set", "Recall / over-masking", "Presidio"]]
    for name, rows in (sets | own).items():
        texts = [row["text"] for row in rows]
        ours = run(REDACT, texts)[0]
        theirs = figures(rows, run(PRESIDIO, texts)[0]) if options.presidio and "-en-" in name else "not run"
        table.append([name, figures(rows, ours), theirs])
    print_table(*table)


def texts_of(messages):
    texts = []
    for message in messages:
        texts.append(message.get("content"))
        texts += [call["function"]["arguments"] for call in message.get("tool_calls") or ()]
    return [text for text in texts if text]


def conversations():
    table = [["Set", "Names, emails and streets left", "Order ids kept", "KB per CPU-second", "Presidio's"]]
    for name in ("tau-retail-two-versions", "tau-airline-gpt4o", "tau2-airline-six-models"):
        rows = read_rows(options.data / name / "conversations.jsonl.gz")
        config = DeidentifyConfig()
        masker = load_masker(config, local_hasher(config))
        masker.mask("", ["Warm up, Alice."])
        left = 0
        values = 0
        kept = 0
        orders = 0
        size = 0
        seconds = 0
        for row in rows:
            session = session_of_conversation(Conversation.model_validate(row))
            began = time.process_time()
            steps = deidentify(masker, row["id"], session, {}, Background()).steps
            seconds += time.process_time() - began
            before = "\n".join(texts_of(row["messages"]))
            after = "\n".join(texts_of(to_messages(steps)))
            size += len(before.encode())
            personal = set(re.findall(r'"(?:first_name|last_name|email|address1)": ?"([^"\[]+)"', before))
            values += len(personal)
            left += sum(bool(re.search(rf"(?i)(?<![a-z]){re.escape(value)}(?![a-z])", after)) for value in personal)
            ids = re.findall(r"#W\d{7}", before) + re.findall(r'"reservation_id": ?"([A-Z0-9]{6})"', before)
            orders += len(set(ids))
            kept += sum(after.count(value) >= before.count(value) for value in set(ids))
        theirs = "not run"
        if options.presidio and "retail" in name:
            texts = [text for row in rows[::5] for text in texts_of(row["messages"])]
            theirs = round(len("".join(texts).encode()) / 1000 / float(run(PRESIDIO, texts)[1].split()[-1]))
        table.append([name, f"{left} of {values}", f"{kept} of {orders}", round(size / 1000 / seconds), theirs])
    print_table(*table)


conversations()
labelled_sets()
