"""A buffer for signals' comments, which wait for their session's transcript to show which values to mask."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace

from samplers.transcript import mask_or_withhold
from tracejury.store.connection import Store
from tracejury.store.erasure import insert_unless_erased
from tracejury.store.sessions import find_fingerprints, stored_services
from tracejury.store.signals import SignalRow
from tracejury.worker.settings import Settings


@dataclass(slots=True, frozen=True)
class WaitingComment:
    row: SignalRow  # Already stored, without its comment.
    raw_text: str
    raw_session_id: str
    time: float
    partition: Hashable
    position: int  # Log offset, which stays uncommitted while the comment waits.

    @property
    def key(self) -> tuple[str, str]:
        return self.row.service, self.row.session_id


class WaitingComments:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        self._settings = settings
        self.waiting: list[WaitingComment] = []

    def oldest_position(self, partition: Hashable) -> int | None:
        return min((comment.position for comment in self.waiting if comment.partition == partition), default=None)

    def keep_only(self, is_kept: Callable[[WaitingComment], bool]) -> None:
        self.waiting = list(filter(is_kept, self.waiting))

    def write(self, now: float, open_sessions: Collection[tuple[str, str]], is_all_closed: bool) -> None:
        """Store the comments whose session has a transcript. Drop those whose session has none, or has timed out."""
        of_open_sessions: list[WaitingComment] = []
        due: list[WaitingComment] = []
        for comment in self.waiting:
            is_open = (comment.row.service, comment.raw_session_id) in open_sessions
            waits = is_open and now - comment.time < self._timeout(comment, is_seen=True)
            (of_open_sessions if waits else due).append(comment)

        stored = stored_services(self._store, {comment.row.session_id for comment in due})
        known = find_fingerprints(self._store, {session_id for _, session_id in stored}, now)
        rows = [self._masked(comment, known[comment.key]) for comment in due if comment.key in known]
        insert_unless_erased(self._store, "signal_rows", rows)

        unseen = [] if is_all_closed else [comment for comment in due if comment.key not in stored]
        expected = [comment for comment in unseen if now - comment.time < self._timeout(comment, is_seen=False)]
        self.waiting = expected + of_open_sessions

    def _timeout(self, comment: WaitingComment, is_seen: bool) -> float:
        config = self._settings.of(comment.row.service).config
        may_be_open = is_seen or config.log.kafka  # On Kafka the session may be open in another worker.
        return config.sessions.idle + (config.sessions.max_age if may_be_open else 0)

    def _masked(self, comment: WaitingComment, fingerprints: Collection[str]) -> SignalRow:
        text = mask_or_withhold(
            self._settings.of(comment.row.service).masker.get(), comment.row.session_id, comment.raw_text, fingerprints
        )
        return replace(comment.row, comment=text)
