"""The receiving part of a service: the log, without a store or a model. On its own it is the sidecar."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from ingest.log import Log
from ingest.log.embedded import EmbeddedLog
from tracejury.common.errors import UserError, first_problem
from tracejury.config import Config
from tracejury.config.loading import ConfigFile
from tracejury.receive.otlp import InFlight
from tracejury.runtime.data_folder import lock_folder
from tracejury.runtime.loops import Loops
from tracejury.runtime.roles import EVERY_ROLE, Roles

logger = logging.getLogger(__name__)


@dataclass(slots=True, frozen=True)
class Reloaded:
    """The outcome of the latest attempt to load the config."""

    at: float  # Of the latest that succeeded.
    error: str = ""
    needs_restart: Sequence[str] = ()

    @property
    def problem(self) -> str:
        if self.error:
            return f"The config file is invalid, so the one before it stays in force. {self.error}"
        return (
            f"The config is reloaded, but these keys change only at a restart: {', '.join(self.needs_restart)}."
            if self.needs_restart
            else ""
        )


class Intake:
    def __init__(
        self,
        config: Config,
        folder: Path,
        clock: Callable[[], float] = time.time,
        roles: Roles = EVERY_ROLE,
        file: ConfigFile | None = None,
    ) -> None:
        roles.check(config)
        self.config = config
        self.reloaded = Reloaded(at=clock())
        self._file = file
        self._reloading = threading.Lock()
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
        if self._file:
            self.loops.start("config watch", self.watch_config, pause=1)
        if self.config.log.kafka:
            self.loops.start("Kafka connection", self._kafka.check, pause=10)

    def watch_config(self) -> None:
        if self._file and (self._file.is_requested or self._file.has_changed()):
            self.reload("SIGHUP" if self._file.is_requested else "file change")

    def reload(self, actor: str) -> Reloaded:
        """Read the config file again. If it is invalid nothing changes, and keys that need a restart never do."""
        with self._reloading:
            try:
                config, needs_restart = (self._file.load() if self._file else self.config).keeping_restart_keys(
                    self.config
                )
                if self.config.access.tokens and not config.access.tokens:
                    raise UserError("access.tokens cannot all be removed while the service runs. Restart it for that.")
                self._apply(config)
            except (UserError, ValidationError) as error:
                cause = first_problem(error) if isinstance(error, ValidationError) else str(error)
                self.reloaded = replace(self.reloaded, error=cause)
            else:
                self.reloaded = Reloaded(self.clock(), needs_restart=needs_restart)
            logger.log(
                logging.ERROR if self.reloaded.problem else logging.INFO,
                "%s",
                self.reloaded.problem or "The config is reloaded.",
            )
            self._note_reload(actor)
            return self.reloaded

    def _apply(self, config: Config) -> None:
        self.config = config

    def _note_reload(self, actor: str) -> None:
        """Do nothing, since a sidecar has no audit trail."""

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
