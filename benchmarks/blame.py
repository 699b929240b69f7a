"""How often the step that is blamed is the labelled one, in the failed retail conversations that AgentRx labelled."""

from common import arguments, print_table, read_rows

from ingest.chat_format import to_messages
from ingest.files.chat import Conversation
from scorers.causes import earliest_failure
from scorers.config import BUILT_IN_RUBRIC
from scorers.rubric import Rubric
from tracejury.offline.scoring import session_of_conversation

folder = arguments(__doc__).parse_args().data / "tau-retail-two-versions"
rows = {row["id"]: row for row in read_rows(folder / "conversations.jsonl.gz")}
labelled = read_rows(folder / "failure_labels.jsonl")
blamed = 0
root = 0
labelled_step = 0
for labels in labelled:
    session = session_of_conversation(Conversation.model_validate(rows[labels["id"]]))
    if found := earliest_failure(Rubric(BUILT_IN_RUBRIC).score(session), session.steps, BUILT_IN_RUBRIC):
        number = len(to_messages(session.steps[: found[1] + 1]))
        # A tool step is both the call's message and its result's.
        ours = {number, number - 1} if session.steps[found[1]].kind == "tool" else {number}
        theirs = {failure["failure_id"]: failure["step_number"] for failure in labels["failures"]}
        blamed += 1
        root += theirs.get(labels["root_cause"]["failure_id"]) in ours
        labelled_step += not ours.isdisjoint(theirs.values())
print_table(
    ["Labelled", "A step is blamed", "It is the root cause", "It is any labelled failure"],
    [len(labelled), blamed, root, labelled_step],
)
