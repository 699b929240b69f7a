"""This is the fifth step of closing: de-identify a session that keeps its text. No raw text goes further than this."""

from ingest.formats.transcript import dump_steps
from ingest.sessions.revisions import restore_text
from samplers.deidentify import Masker
from samplers.transcript import deidentify
from scorers.verdict import Verdict, seen_by_criterion
from tracejury.store.sessions import SessionRow, TranscriptRow
from tracejury.worker.join import JoinedSession


def mask(
    row: SessionRow,
    joined: JoinedSession,
    verdicts: list[Verdict],
    earlier: TranscriptRow | None,
    masker: Masker,
    keep: float,
) -> TranscriptRow:
    """Returns the session's transcript, which expires `keep` seconds after its first revision was made."""
    masked = deidentify(masker, row.id, joined.session, seen_by_criterion(verdicts))
    if earlier:
        masked.steps = restore_text(masked.steps, earlier.read_steps())
        masked.seen = earlier.seen | masked.seen
        masked.attributes = masked.attributes | earlier.attributes
    created_at = earlier.created_at if earlier else joined.closed_at
    return TranscriptRow(
        *row.key,
        revision=row.revision,
        picked=row.picked,
        started_at=row.started_at,
        created_at=created_at,
        expires_at=created_at + keep,
        steps=dump_steps(masked.steps),
        seen=masked.seen,
        attributes=masked.attributes,
    )
