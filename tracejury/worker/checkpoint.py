"""The worker's commit: write results to the store, then commit the log's offsets.

This is the only place where offsets are committed. A partition's committed offset is that of the oldest record which
something in memory still depends on: an open trace or session, a closed session that is not yet stored, a buffered
comment, or a recently quarantined input. A restart replays the log from there, and `join.py` drops the spans that are
already stored. So delivery is at least once, and each span is counted once.

A quarantined input holds the offset until the same kind of work succeeds for its service, a flush comes, or
`sessions.max_age` passes. After `log.failures_in_a_row` quarantines it holds the offset for good.

After a flush marker, no offset is committed until every session that was pending at the marker is stored.
"""

from collections.abc import Callable, Hashable, Mapping

from ingest.formats.turns import AddressedTurn
from ingest.log import Log
from ingest.sessions.assembler import Assembler
from tracejury.config import Config
from tracejury.worker.closing import BATCH_SESSIONS, Closer
from tracejury.worker.isolation import Isolation
from tracejury.worker.posts import PendingPosts

_BUSY_INTERVAL = 5.0  # Seconds. ClickHouse wants few, large inserts.
_IDLE_INTERVAL = 1.0


class Checkpoint:
    """The schedule and the steps of a commit. Call `is_due` and `commit` under the pipeline's lock.

    `assemblers` is the pipeline's live mapping by partition. `forward` produces turns to Kafka's turns topic, and is
    None for the embedded log.
    """

    def __init__(
        self,
        config: Config,
        log: Log,
        forward: Callable[[list[AddressedTurn]], None] | None,
        assemblers: Mapping[Hashable, Assembler],
        posts: PendingPosts,
        closer: Closer,
        isolation: Isolation,
        clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._log = log
        self._forward = forward
        self._assemblers = assemblers
        self._posts = posts
        self._closer = closer
        self._isolation = isolation
        self._clock = clock
        self._deadline = 0.0
        self._has_flush = False
        self.in_progress = False  # Still true after `commit` has raised. Nothing may be read until a retry succeeds.

    def make_due(self) -> None:
        """Make the next commit due now."""
        self._deadline = 0.0

    def add_flush(self) -> None:
        """Note a flush marker, which makes the next commit due and lets it pass quarantined inputs."""
        self._has_flush = True

    def is_due(self) -> bool:
        return (
            self.in_progress
            or self._has_flush
            or not 0 < self._deadline - self._clock() <= _BUSY_INTERVAL  # Further off, the clock was set back.
            or self._backlog() >= BATCH_SESSIONS
            or any(assembler.sessions.closed_urgently for assembler in self._assemblers.values())  # A P0 failure.
            or self._closer.has_finished_masking
        )

    def commit(self) -> None:
        """Store all that is ready, then commit offsets.

        Raises during an outage of the store or of Kafka, with no offset committed. Every step is idempotent, so call
        it again.
        """
        self.in_progress = True
        interval = _BUSY_INTERVAL if self._backlog() else _IDLE_INTERVAL

        # 1. Store signals. They go first because bad feedback is a reason to pick a session.
        self._posts.write()

        # 2. On Kafka, forward finished turns to the partition of their session.
        for assembler in self._assemblers.values():
            if assembler.to_forward and self._forward:
                self._forward(assembler.to_forward)
            assembler.to_forward = []

        # 3. Store closed sessions. Those in the masking queue stay pending until a later commit.
        for partition, assembler in self._assemblers.items():
            self._closer.add(assembler.sessions.take_closed(), partition)
        self._closer.store_ready()

        # 4. Store the comments that were waiting for those sessions.
        self._write_comments()

        # 5. Commit offsets.
        self._commit_offsets()

        self.in_progress = False
        self._has_flush = False
        self._deadline = self._clock() + interval

    def _backlog(self) -> int:
        """Count the signals, closed sessions and turns that the next commit would write."""
        assemblers = self._assemblers.values()
        return len(self._posts) + sum(len(item.sessions.closed) + len(item.to_forward) for item in assemblers)

    def _write_comments(self) -> None:
        if not self._posts.comments.waiting:
            return
        unstored = set().union(*(assembler.open_session_names() for assembler in self._assemblers.values()))
        unstored.update((item.session.key.service, item.session.key.id) for item in self._closer.pending)
        now = min(assembler.now for assembler in self._assemblers.values())
        self._posts.comments.write(now, unstored, is_all_closed=self._has_flush and not self._config.log.kafka)

    def _commit_offsets(self) -> None:
        self._isolation.expire(before=self._clock() - (0 if self._has_flush else self._config.sessions.max_age))
        # `Log.flush` returns at the first commit after its marker, so that commit must wait for the masking queue.
        for item in self._closer.pending:
            item.blocks_flush |= self._has_flush
        if not any(item.blocks_flush for item in self._closer.pending):
            self._log.commit({partition: self._oldest_needed(partition) for partition in self._assemblers})

    def _oldest_needed(self, partition: Hashable) -> int | None:
        """Return the offset from which a restart must replay, or None to commit all that has been read."""
        offsets = (
            self._assemblers[partition].oldest_position(),
            self._closer.oldest_position(partition),
            self._posts.comments.oldest_position(partition),
            self._isolation.oldest_position(partition),
        )
        return min((offset for offset in offsets if offset is not None), default=None)
