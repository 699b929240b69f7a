"""Background loading of the topic models, which may have to be downloaded."""

import functools
import logging
import time
from concurrent import futures

from samplers.inference.loading import ModelUnavailable
from samplers.topics.encoder import Encoder
from tracejury.common.background import in_background

logger = logging.getLogger(__name__)

_RETRY_AFTER = 600.0
FLUSH_WAIT = 60.0
_load = functools.cache(Encoder)


class Encoders:
    """The sentence encoders of a process, by model name. Each starts to load when it is first asked for."""

    def __init__(self) -> None:
        self._loads: dict[str, tuple[float, futures.Future[Encoder | None]]] = {}
        self.unavailable: set[str] = set()

    def get(self, model: str, wait: float = 0) -> Encoder | None:
        """Return the encoder, or None while it is loading or if it has failed to.

        Blocks until at most `wait` seconds after the load began, however many callers wait.
        """
        began, load = self._loads.get(model, (0.0, None))
        if load is None or (load.done() and not load.result() and time.monotonic() - began > _RETRY_AFTER):
            began, load = self._loads[model] = time.monotonic(), in_background(lambda: self._try_to_load(model))
        if not load.done():
            futures.wait([load], max(0.0, began + wait - time.monotonic()))
        return load.result() if load.done() else None

    def _try_to_load(self, model: str) -> Encoder | None:
        try:
            encoder = _load(model)
        except ModelUnavailable as error:
            if model not in self.unavailable:
                logger.warning("%s", error)
            self.unavailable.add(model)
            return None
        self.unavailable.discard(model)
        return encoder
