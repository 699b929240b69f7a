"""How often the built-in rules and the example policies fire on the tau sets, and what the reward is when they do."""

import random

from common import ROOT, arguments, print_table, read_rows

from ingest.files.chat import Conversation
from scorers.config import BUILT_IN_RUBRIC
from scorers.rubric import Rubric
from tracejury.config.loading import load_config
from tracejury.offline.scoring import session_of_conversation

parser = arguments(__doc__)
parser.add_argument("--show", type=int, default=0, help="print this many hits of each rule, to read")
options = parser.parse_args()
AIRLINE = ["tau-airline-gpt4o", "tau2-airline-six-models"]
RETAIL = ["tau-retail-two-versions"]


def reward(rows):
    return f"{sum(row['reward'] for row in rows) / len(rows):.0%}" if rows else "-"


def example(name):
    return [item for item in load_config(ROOT / "examples" / name).criteria if item not in BUILT_IN_RUBRIC]


def show(name, hits):
    for row, session, finding in random.Random(0).sample(hits, min(options.show, len(hits))):
        text = next(step.text for step in session.steps if step.id == finding.step) or ""
        at = max(0, text.find(finding.seen) - 70)
        print(name, row["id"], row["reward"], finding.seen or finding.rationale, repr(text[at : at + 130]))


def measure(criteria, sets):
    rubric = Rubric(criteria)
    scored = []
    for name in sets:
        for row in read_rows(options.data / name / "conversations.jsonl.gz"):
            session = session_of_conversation(Conversation.model_validate(row))
            scored.append((row, session, {verdict.criterion: verdict.finding for verdict in rubric.score(session)}))
    table = [["Rule", f"Fails, of {len(scored)}", "Reward", "Passes", "Reward", "Cannot tell"]]
    for criterion in criteria:
        name = criterion.name
        failed = [row for row, _, found in scored if found[name].status == "fail"]
        passed = [row for row, _, found in scored if found[name].status == "pass"]
        undecided = sum(found[name].status in ("unknown", "error") for _, _, found in scored)
        table.append([f"`{name}`", len(failed), reward(failed), len(passed), reward(passed), undecided])
        show(name, [(row, session, found[name]) for row, session, found in scored if found[name].status == "fail"])
    print_table(*table)


measure(BUILT_IN_RUBRIC, AIRLINE + RETAIL)
measure(example("retail.yaml"), RETAIL)
measure(example("airline.yaml"), AIRLINE)
