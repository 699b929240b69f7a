"""This is the fifth step of closing: de-identify a session that keeps its text. No raw text goes further than this."""

from ingest.formats.transcript import dump_steps
from ingest.model import Session
from ingest.sessions.revisions import restore_text
from samplers.deidentify import Masker
from samplers.transcript import Background, deidentify, masked_again
from scorers.verdict import Verdict, seen_by_criterion
from tracejury.config import Config
from tracejury.store.sessions import SessionRow, TranscriptRow
from tracejury.worker.join import JoinedSession


def mask(
    row: SessionRow,
    joined: JoinedSession,
    verdicts: list[Verdict],
    earlier: TranscriptRow | None,
    masker: Masker,
    config: Config,
) -> TranscriptRow:
    """Returns the session's transcript, which expires `retention.text` after its first revision was made."""
    known = earlier.fingerprints if earlier else []
    history = _resent_history(joined.session) if joined.earlier and not known else []
    background = Background(config.own_names, known, history)
    masked = deidentify(masker, row.id, joined.session, seen_by_criterion(verdicts), background)
    if earlier:
        stored_steps = earlier.read_steps()
        if newly_known := set(masked.fingerprints) - set(known):
            stored_steps = masked_again(masker, row.id, stored_steps, newly_known)
        masked.steps = restore_text(masked.steps, stored_steps)
        masked.seen = earlier.seen | masked.seen
        masked.attributes = masked.attributes | earlier.attributes
    created_at = earlier.created_at if earlier else joined.closed_at
    return TranscriptRow(
        *row.key,
        revision=row.revision,
        picked=row.picked,
        started_at=row.started_at,
        created_at=created_at,
        expires_at=created_at + config.retention.text,
        steps=dump_steps(masked.steps),
        seen=masked.seen,
        attributes=masked.attributes,
        fingerprints=masked.fingerprints,
    )


def _resent_history(session: Session) -> list[str]:
    """Stored turns that were never masked have left no fingerprints, but a late turn mostly resends their text."""
    texts = []
    for call in session.operations("model"):
        for message in call.input:
            texts += [message.text, *(request.arguments for request in message.requests)]
    return list(dict.fromkeys(filter(None, texts)))
