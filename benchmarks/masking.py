"""Recall, over-masking and speed of de-identification, with and without the NER model, beside stock Presidio.

Exits with 1 if a set in LIMITS is outside its limits.
"""

import json
import re
import subprocess
import sys
import time

from common import ROOT, arguments, print_table, read_rows

from ingest.chat_format import to_messages
from ingest.files.chat import Conversation
from ingest.model import LANGUAGE_NOTICE
from samplers.config import DeidentifyConfig
from samplers.transcript import Background, deidentify
from tracejury.common.masking import load_masker, local_hasher
from tracejury.offline.scoring import session_of_conversation

parser = arguments(__doc__)
parser.add_argument("--presidio", help="the Python of an environment with presidio-analyzer and en_core_web_lg")
options = parser.parse_args()

# Labels of the public sets that recall leaves out, being types that are masked only in some contexts, or never.
# Masking one of them is not over-masking either.
UNSCORED = {
    "pii-en-presidio/texts": "AGE DATE_TIME DOMAIN_NAME GPE NRP ORGANIZATION TITLE ZIP_CODE",
    "pii-en-kiji/texts": "AGE CITY COMPANYNAME COUNTRY DATEOFBIRTH LICENSEPLATENUM STATE URL USERNAME ZIP",
    "ner-en-wnut17/test": "corporation creative-work group location product",
    "ner-zh-weibo/test": "GPE.NAM GPE.NOM LOC.NAM LOC.NOM ORG.NAM ORG.NOM PER.NOM",
}
# Minimum recall and maximum over-masking with the model. The rules were developed on these sets, so the limits catch a
# regression and say nothing about new text.
LIMITS = {
    "forms": (0.97, 0.02),
    "payloads": (0.97, 0.02),
    "finance": (0.97, 0.012),
    "support-chat": (0.95, 0.015),
    "chinese-prose": (0.96, 0.02),
    "chinese-support": (0.95, 0.02),
}


def score(rows, predicted, unscored):
    """Return recall and over-masking, given the predicted (start, end) pairs of each row.

    A value is recalled if all its letters and digits are masked, as any type. Over-masking is the masked share of the
    letters and digits that have no label.
    """
    recalled = []
    unlabelled = []
    for row, extents in zip(rows, predicted, strict=True):
        text = row["text"]
        is_masked = [False] * len(text)
        for start, end in extents:
            is_masked[start:end] = [True] * (end - start)
        is_labelled = [False] * len(text)
        for span in row["spans"]:
            start, end = span["start"], span["end"]
            is_labelled[start:end] = [True] * (end - start)
            value = [is_masked[at] for at in range(start, end) if text[at].isalnum()]
            if value and span["type"] not in unscored:
                recalled.append(all(value))
        unlabelled += [is_masked[at] for at in range(len(text)) if text[at].isalnum() and not is_labelled[at]]
    return sum(recalled) / len(recalled), sum(unlabelled) / len(unlabelled)


def masker_with(**settings):
    config = DeidentifyConfig(**settings)
    return load_masker(config, local_hasher(config))


def predict(masker, texts):
    return [[(span.start, span.end) for span in masker.find("", [text])[0]] for text in texts]


def run_presidio(texts):
    """Return Presidio's (start, end) pairs for each text, and the CPU seconds that it took."""
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    command = [options.presidio, ROOT / "benchmarks" / "presidio_redact.py"]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    answers = map(json.loads, done.stdout.splitlines())
    extents = [[(span["start"], span["end"]) for span in answer["spans"]] for answer in answers]
    return extents, float(done.stderr.split()[-1])


def labelled_sets():
    """Print the scores of each labelled set, and return the names of those outside their limits."""
    folder = ROOT / "tests" / "fixtures" / "masking"
    files = {name: options.data / f"{name}.jsonl" for name in UNSCORED}
    for file in sorted(folder.rglob("*.jsonl")):
        if file.stem not in ("shapes", "speech-and-code"):
            files[str(file.relative_to(folder).with_suffix(""))] = file
    maskers = [masker_with(), masker_with(model="none")]
    table = [["Set", "Recall / over-masking", "With `model: none`", "Presidio"]]
    failed = []
    for name, file in files.items():
        rows = read_rows(file)
        texts = [row["text"] for row in rows]
        predictions = [predict(masker, texts) for masker in maskers]
        if options.presidio and "-en-" in name:
            predictions.append(run_presidio(texts)[0])
        scores = [score(rows, predicted, UNSCORED.get(name, "other").split()) for predicted in predictions]
        cells = [f"{recall:.1%} / {over_masking:.2%}" for recall, over_masking in scores]
        table.append([name, *cells, "not run"][:4])
        min_recall, max_over_masking = LIMITS.get(name, (0, 1))
        recall, over_masking = scores[0]
        if recall < min_recall or over_masking > max_over_masking:
            failed.append(name)
    print_table(*table)
    return failed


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
        masker = masker_with()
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
            theirs = round(len("".join(texts).encode()) / 1000 / run_presidio(texts)[1])
        table.append([name, f"{left} of {values}", f"{kept} of {orders}", round(size / 1000 / seconds), theirs])
    print_table(*table)


def occurs(value, text):
    return bool(re.search(rf"(?i)(?<![a-z0-9]){re.escape(value.strip())}(?![a-z0-9])", text))


def masked_messages(masker, row, messages):
    session = session_of_conversation(Conversation.model_validate({"id": row["id"], "messages": messages}))
    return to_messages(deidentify(masker, row["id"], session, {}, Background()).steps)


def typed_by_users(messages):
    return "\n".join(message["content"] for message in messages if message["role"] == "user")


def typed_chat():
    """Print how many of the personal values that STAR's users typed are masked, and how many ids stay readable."""
    masker = masker_with()
    rows = [row for row in read_rows(options.data / "star-dialogues" / "conversations.jsonl.gz") if row["personal"]]
    table = [["STAR", "Personal values masked", "Flight and ride numbers kept"]]
    for name, has_tools in ("with tool calls", True), ("without", False):
        masked = []
        kept = []
        for row in rows:
            talk = [item for item in row["messages"] if item["role"] != "tool" and not item.get("tool_calls")]
            values = {item["value"] for item in row["personal"]}
            before = typed_by_users(talk)
            after = typed_by_users(masked_messages(masker, row, row["messages"] if has_tools else talk))
            masked += [not occurs(value, after) for value in values if occurs(value, before)]
            ids = set(re.findall(r'"id": "?(\d{2,})', "\n".join(texts_of(row["messages"]))))
            kept += [occurs(value, after) for value in ids if occurs(value, before)]
        table.append([name, f"{sum(masked) / len(masked):.1%} of {len(masked)}", f"{sum(kept)} of {len(kept)}"])
    print_table(*table)


def withholding():
    """Print how many messages of English conversations have text withheld for its language."""
    masker = masker_with(model="none")
    table = [["Set", "Messages with withheld text"]]
    for name in ("star-dialogues", "tau-retail-two-versions", "tau-airline-gpt4o", "tau2-airline-six-models"):
        rows = read_rows(options.data / name / "conversations.jsonl.gz")
        sessions = (masked_messages(masker, row, row["messages"]) for row in rows if row["messages"])
        texts = [item.get("content") for messages in sessions for item in messages]
        withheld = [bool(LANGUAGE_NOTICE.search(text)) for text in texts if text]
        table.append([name, f"{sum(withheld)} of {len(withheld)}, {sum(withheld) / len(withheld):.2%}"])
    print_table(*table)


conversations()
typed_chat()
withholding()
if failed := labelled_sets():
    sys.exit(f"Outside their limits: {', '.join(failed)}")
