"""A process's roles, and what they require of the config."""

from dataclasses import dataclass

from tracejury.common.errors import UserError
from tracejury.config import Config

ROLE_NAMES = ("receiver", "worker", "judge", "monitor")
_NEED_THE_STORE = frozenset({"worker", "judge", "monitor"})


@dataclass(slots=True, frozen=True)
class Roles:
    names: frozenset[str] = frozenset(ROLE_NAMES)
    judge_number: int = 0  # The judge's shard, out of `judge_count`.
    judge_count: int = 1

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    def only_receives(self) -> bool:
        return self.names == {"receiver"}

    def check(self, config: Config) -> None:
        """Raise UserError unless the config lets these roles work with the others in separate processes."""
        if unknown := self.names - set(ROLE_NAMES):
            raise UserError(f"There is no role {min(unknown)!r}. The roles are {', '.join(ROLE_NAMES)}.")
        if not config.log.kafka and ("receiver" in self) != ("worker" in self):
            raise UserError("A receiver and a worker in different processes need Kafka: set log.kafka.")
        shares_the_store = not self.only_receives and not self.names >= _NEED_THE_STORE
        if shares_the_store and not config.store.url:
            raise UserError("Workers, judges and the monitor in different processes need a server: set store.url.")
        if shares_the_store and not config.deidentify.key:
            raise UserError("Processes that share a store must share the hashing key: set deidentify.key.")

    def needs_a_data_folder(self, config: Config) -> bool:
        """Return whether the log, the store or the hashing key lives in the data folder."""
        if not config.log.kafka:
            return True
        return not self.only_receives and not (config.store.url and config.deidentify.key)


EVERY_ROLE = Roles()
