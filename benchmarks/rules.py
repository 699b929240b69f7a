"""How often each built-in rule fires on the tau sets, and what the benchmark's reward is when it does."""

import random

from common import arguments, print_table, read_rows

from ingest.files.chat import Conversation
from scorers.config import BUILT_IN_RUBRIC
from scorers.rubric import Rubric
from tracejury.offline.scoring import session_of_conversation

parser = arguments(__doc__)
parser.add_argument("--show", type=int, default=0, help="print this many hits of each rule, to read")
options = parser.parse_args()
rubric = Rubric(BUILT_IN_RUBRIC)
scored = []
for name in ("tau-airline-gpt4o", "tau-retail-two-versions", "tau2-airline-six-models"):
    for row in read_rows(options.data / name / "conversations.jsonl.gz"):
        session = session_of_conversation(Conversation.model_validate(row))
        scored.append((row, session, {verdict.criterion: verdict.finding for verdict in rubric.score(session)}))


def reward(rows):
    return f"{sum(row['reward'] for row in rows) / len(rows):.0%}" if rows else "-"


table = [["Rule", "Priority", f"Fires, of {len(scored)}", "Reward when it fires", "When it passes", "Cannot tell"]]
for criterion in BUILT_IN_RUBRIC:
    name = criterion.name
    failed = [row for row, _, found in scored if found[name].status == "fail"]
    passed = [row for row, _, found in scored if found[name].status == "pass"]
    undecided = len(scored) - len(failed) - len(passed)
    table.append([f"`{name}`", criterion.priority, len(failed), reward(failed), reward(passed), undecided])
    hits = [(row, session, found[name]) for row, session, found in scored if found[name].status == "fail"]
    for row, session, finding in random.Random(0).sample(hits, min(options.show, len(hits))):
        text = next(step.text for step in session.steps if step.id == finding.step) or ""
        at = max(0, text.find(finding.seen) - 70)
        print(name, row["id"], row["reward"], finding.seen or finding.rationale, repr(text[at : at + 130]))
print_table(*table)
