"""What is built once from each service's settings: its rules, its judge and its masker."""

from collections.abc import Callable, Iterable

import orjson

from samplers.keys import Hasher
from samplers.transcript import NameCleaner
from scorers.causes import blame_ranks
from scorers.groups import rule_groups
from scorers.judges.judge import Judge
from scorers.rubric import Rubric
from tracejury.common.masking import LazyMasker
from tracejury.config import Config

_MAX_CACHED = 10_000  # Service names, which senders choose.


class Profile:
    """The settings of one entry of `services`, or of the top level, ready to use."""

    def __init__(self, config: Config, masker: LazyMasker) -> None:
        self.config = config
        self.masker = masker
        self.assembly = config.assembly
        self.own_names = config.own_names
        self.names = NameCleaner(self.own_names)
        self.rules = Rubric(config.criteria)
        self.final_p0s = Rubric([item for item in config.criteria if item.priority == "P0" and item.is_final])
        self.judge = Judge(config.judge, config.rubric)
        self.versions = self.rules.versions | self.judge.versions  # Each scored criterion's scorer version.
        self.groups = rule_groups(config.rubric)
        self.priorities = {criterion.name: criterion.priority for criterion in config.rubric}
        self.blame_ranks = blame_ranks(criterion for criterion in config.rubric if criterion.name in self.versions)


class Profiles:
    """Every service's profile under one version of the config. A reload replaces the whole object."""

    def __init__(self, config: Config, hasher: Hasher, maskers: Iterable[LazyMasker] = (), quiet: bool = False) -> None:
        """Build all profiles. Those that mask alike share a masker, which may be one of `maskers`."""
        self.config = config
        self.hasher = hasher
        known = list(maskers)
        self.all: list[Profile] = []
        for own in config.variants:
            masker = next((masker for masker in known if masker.config == own.deidentify), None)
            known.append(masker or LazyMasker(own.deidentify, hasher, quiet))
            self.all.append(Profile(own, known[-1]))
        self.default = self.all[0]
        self._by_service: dict[str, Profile] = {}
        # Secrets are dumped as stars, so processes that each have only their own role's still compare equal.
        dumped = [own.model_dump(mode="json", exclude={"access", "log", "store"}) for own in config.variants]
        self.fingerprint = hasher.digest("config", *config.services, orjson.dumps(dumped).decode())[:4].hex()

    def of(self, service: str) -> Profile:
        profile = self._by_service.get(service)
        if profile is None:
            own = self.config.of(service)
            profile = next(profile for profile in self.all if profile.config is own)
            if len(self._by_service) < _MAX_CACHED:
                self._by_service[service] = profile
        return profile


# Returns the profiles that are in force. Call it once for each unit of work, so that a reload never splits one.
CurrentProfiles = Callable[[], Profiles]
