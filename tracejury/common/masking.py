"""Loading of the masker, which may have to download its name model."""

from __future__ import annotations

import functools
import logging
import secrets
import threading
from typing import TYPE_CHECKING

from samplers.config import DeidentifyConfig
from samplers.deidentify.model import NameModel
from samplers.inference.loading import ModelUnavailable
from samplers.keys import Hasher
from tracejury.common.errors import NotReady, UserError

if TYPE_CHECKING:
    from samplers.deidentify.masker import Masker

logger = logging.getLogger(__name__)

_load_model = functools.cache(NameModel)


def load_masker(config: DeidentifyConfig, hasher: Hasher) -> Masker:
    from samplers.deidentify.masker import Masker  # A command that shows no text need not compile its patterns.

    try:
        by_language = {language: _load_model(name) for language, name in config.language_models.items()}
        return Masker(config, hasher, _load_model(config.model) if config.needs_model else None, by_language)
    except ModelUnavailable as error:
        raise UserError(str(error)) from None


def local_hasher(config: DeidentifyConfig) -> Hasher:
    """Return a hasher for a command that stores nothing. With no key set, placeholders differ from run to run."""
    return Hasher(config.key.get_secret_value().encode() if config.key else secrets.token_bytes())


class LazyMasker:
    """A lazily loaded masker, so that a service can accept traces while the name model downloads."""

    def __init__(self, config: DeidentifyConfig, hasher: Hasher, quiet: bool = False) -> None:
        """With `quiet`, load nothing yet and log no error: a command prints its own, and may never need the masker."""
        self.config = config
        # With no text to store, only tool names are masked, and the rules suffice for those.
        self._config = config if config.store_text else config.model_copy(update={"model": "none", "languages": {}})
        self.hasher = hasher
        self._quiet = quiet
        self._lock = threading.Lock()
        may_download = self._config.needs_model or self._config.language_models
        self._masker = None if quiet or may_download else load_masker(self._config, hasher)
        self.problem = "" if self._masker else "the name model is loading"

    def get(self) -> Masker:
        """Return the masker, blocking while it loads. Raise NotReady if loading fails; the next call retries."""
        with self._lock:
            if self._masker is None:
                try:
                    self._masker = load_masker(self._config, self.hasher)
                except UserError as error:
                    if self.problem != str(error) and not self._quiet:
                        logger.error("%s Until then, traces wait in the log.", error)
                    self.problem = str(error)
                    raise NotReady(self.problem) from None
                self.problem = ""
            return self._masker
