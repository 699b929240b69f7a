"""The worker's view of the config, which changes only between two steps of the pipeline."""

from ingest.config import SessionsConfig
from ingest.sessions.open_session import OpenSession
from tracejury.profiles import Profile, Profiles

_KEPT_FOR = 86400  # Seconds after a reload, by which the sessions that were open then have long closed.


class Settings:
    def __init__(self, profiles: Profiles) -> None:
        self.profiles = profiles
        self._replaced: list[tuple[float, Profiles]] = []  # Each with the time of its replacement, oldest first.
        self._now = 0.0

    def follow(self, profiles: Profiles, now: float) -> None:
        """Switch to the profiles, if they are new."""
        self._now = now
        if profiles is not self.profiles:
            self._replaced = [item for item in self._replaced if item[0] > now - _KEPT_FOR] + [(now, self.profiles)]
            self.profiles = profiles

    def of(self, service: str) -> Profile:
        return self.profiles.of(service)

    def assembly_of(self, service: str) -> SessionsConfig:
        """Return how to read a service's spans: with the attributes of any profile that may yet score them."""
        current = self.profiles.of(service).assembly
        lifetime = current.max_age + current.idle
        earlier = [old.of(service).assembly for at, old in self._replaced if at + lifetime > self._now]
        if all(own.keep_attributes == current.keep_attributes for own in earlier):
            return current
        wanted = dict.fromkeys(name for own in (current, *earlier) for name in own.keep_attributes)
        return current.model_copy(update={"keep_attributes": tuple(wanted)})

    def for_session(self, session: OpenSession) -> Profile:
        """Return the profile that scores, picks and masks a session.

        That is the current one, unless a reload has changed how its spans are read since it opened: new criteria could
        then need attributes that its first turns were read without.
        """
        current = self.of(session.key.service)
        earlier = next((old.of(session.key.service) for at, old in self._replaced if session.opened <= at), current)
        return current if earlier is current or earlier.assembly == current.assembly else earlier
