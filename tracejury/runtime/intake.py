"""The receiving part of a service: the log, without a store or a model. On its own it is the sidecar."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ingest.log import Log
from ingest.log.embedded import EmbeddedLog
from tracejury.config import Config
from tracejury.receive.otlp import InFlight
from tracejury.runtime.data_folder import lock_folder
from tracejury.runtime.loops import Loops
from tracejury.runtime.roles import EVERY_ROLE, Roles


class Intake:
    def __init__(
        self, config: Config, folder: Path, clock: Callable[[], float] = time.time, roles: Roles = EVERY_ROLE
    ) -> None:
        roles.check(config)
        self.config = config
        self.clock = clock
        self.roles = roles
        self.loops = Loops()
        self.in_flight = InFlight()
        self.rejects: Counter[str] = Counter()  # Refused OTLP requests, by HTTP status.
        self._folder_lock = lock_folder(folder) if roles.needs_a_data_folder(config) else None
        self.log: Log
        if config.log.kafka:
            from ingest.log.kafka import KafkaLog  # The client is slow to import, and most services do without it.

            self.log = self._kafka = KafkaLog(config.log.kafka, clock)
        else:
            self.log = EmbeddedLog(folder / "log", config.log.max_size, clock)

    def start(self) -> None:
        """Start the background loops of this process's roles. Tests call the steps themselves instead."""
        if self.config.log.kafka:
            self.loops.start("Kafka connection", self._kafka.check, pause=10)

    def why_not_ready(self) -> str:
        """Return why `/readyz` fails, or "". A sidecar is ready even without Kafka, or its agent's pod would not be."""
        return ""

    def stuck_parts(self) -> dict[str, str]:
        return self.loops.stuck()

    def accepts_login(self, login_id: str) -> bool:
        """Return False, since only the store knows whether a login has been ended."""
        return False

    def flush(self) -> None:
        """Block until the workers have stored all that is in the log."""
        self.log.flush(lambda: self.loops.sleep(0.1))

    def close(self) -> None:
        loops_ended = self.loops.stop()
        self._close_parts(loops_ended)
        if self._folder_lock:
            self._folder_lock.release()

    def _close_parts(self, loops_ended: bool) -> None:
        self.log.close()
