"""How small the evidence slices are, and whether what the replies cite survives a tight budget."""

from common import arguments, print_table, read_rows
from otlp_traffic import encode

from ingest.files.chat import Conversation
from scorers.citations import cited, offered
from scorers.config import BUILT_IN_JUDGED
from scorers.judges.evidence import build_evidence
from scorers.judges.excerpt import count_tokens
from scorers.scope import IndexedSession
from tracejury.offline.scoring import session_of_conversation

rows = read_rows(arguments(__doc__).parse_args().data / "tau-retail-two-versions" / "conversations.jsonl.gz")
scopes = [
    IndexedSession(session_of_conversation(Conversation.model_validate(row))).scopes("session")[0] for row in rows
]
raw = 0
for row in rows:
    for span in encode(row["messages"], "s", 0):
        raw += sum(count_tokens(attribute.value.string_value) for attribute in span.attributes)
plain = sum(count_tokens(f"{step.text or ''} {step.arguments or ''}") for scope in scopes for step in scope.steps)
table = [["Text", "Tokens a session", "Of the raw spans", "Of the plain conversation"]]
sizes = {"raw spans": raw, "plain conversation": plain}
for criterion in BUILT_IN_JUDGED:
    spec = criterion.judge
    sizes[f"`{criterion.name}`"] = sum(
        count_tokens(build_evidence(scope, spec.evidence, spec.budget)) for scope in scopes
    )
print_table(
    *table, *([name, size // len(rows), f"{size / raw:.1%}", f"{size / plain:.0%}"] for name, size in sizes.items())
)


def sources(evidence):
    """All but the replies, which would otherwise be their own source."""
    records = evidence.replace("\n  ", " ").splitlines()
    return offered("\n".join(record for record in records if not record.startswith("[assistant]")))


wanted = 0
kept = 0
first_bytes = 0
over = 0
replies = 0
replies_kept = 0
for scope in scopes:
    whole, tight = (build_evidence(scope, BUILT_IN_JUDGED[0].judge.evidence, budget) for budget in (10**9, 2000))
    values = cited("\n".join(step.text for step in scope.replies())) & sources(whole)
    over += whole != tight
    replies += whole.count("\n[assistant]")
    replies_kept += tight.count("\n[assistant]")
    wanted += len(values)
    kept += len(values & sources(tight))
    first_bytes += len(values & sources(whole[: len(tight)]))
print(
    f"At 2,000 tokens {over} of {len(rows)} grounding slices are cut. Of {wanted} cited ids and amounts that have a"
    " source,"
)
print(f"{kept / wanted:.1%} keep it; keeping the first bytes would keep {first_bytes / wanted:.1%}.")
print(f"{replies_kept / replies:.0%} of the replies are themselves still there.")
