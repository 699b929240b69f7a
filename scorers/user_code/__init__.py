"""Execution of a user's Python function (a scorer or an agent) in a subprocess.

`UserFunction` is the parent's side, and `host.py` the child's. The separate process lets the user's modules shadow
tracejury's top-level packages, and lets an agent run in the user's own interpreter.
"""

import json
import pickle
import subprocess
import sys
import weakref
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Literal

from ingest.common.failures import describe_frames
from ingest.common.values import mend_surrogates

_HOST = Path(__file__).with_name("host.py")
_STANDARD_ERROR = 2


class CannotLoad(ValueError):
    """A function that was not found, or whose module raised on import. The message is meant for the user."""


class ProcessDied(Exception):
    """The subprocess exited without replying."""


class FunctionRaised(Exception):
    """An exception in the user's function. The message may quote a session; `type_name` and `description` never do."""

    def __init__(self, type_name: str, message: str, frames: list[tuple[str, int, str]]) -> None:
        super().__init__(message)
        self.type_name = type_name
        self.description = describe_frames(type_name, frames)


class UserFunction:
    """One function, loaded in a subprocess. Not thread-safe."""

    def __init__(self, name: str, python: str = sys.executable, timeout: float | None = None) -> None:
        """Start the subprocess, and block until `name` (`module:function` or `file.py:function`) is loaded.

        Raises CannotLoad, or TimeoutError after `timeout` seconds.
        """
        self._connection, theirs = Pipe()
        try:
            # Redirect the function's prints, so that they do not corrupt the command's output.
            self._process = subprocess.Popen(
                [python, _HOST, name, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
            )
        except OSError as error:
            raise CannotLoad(f"cannot run {python}: {error.strerror}") from None
        finally:
            theirs.close()
        self.close = weakref.finalize(self, _end, self._process, self._connection)
        try:
            self.source_hash: str = self._receive(timeout)
        except FunctionRaised as error:
            self.close()
            raise CannotLoad(f"cannot load {name}: {error.type_name}: {error}") from None
        except ProcessDied:
            raise CannotLoad(f"cannot load {name}: its process ended") from None

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def call(self, role: Literal["scorer", "agent"], timeout: float | None = None, **given: Any) -> Any:
        """Call the function and block for its result.

        `given` are the arguments of `_ask_scorer` or `_ask_agent` in `host.py`. Raises FunctionRaised, ProcessDied, or
        TimeoutError after `timeout` seconds.
        """
        try:
            self._connection.send_bytes(pickle.dumps((role, given), protocol=4))
        except OSError:
            self.close()
            raise ProcessDied from None
        return self._receive(timeout)

    def _receive(self, timeout: float | None) -> Any:
        if not self._connection.poll(timeout):
            self.close()
            raise TimeoutError
        try:
            reply = json.loads(mend_surrogates(self._connection.recv_bytes().decode()))
        except (EOFError, OSError):
            self.close()
            raise ProcessDied from None
        if "raised" in reply:
            raise FunctionRaised(reply["raised"], reply["message"], reply["frames"])
        return reply["returned"]


def _end(process: subprocess.Popen[bytes], connection: Any) -> None:
    connection.close()
    process.kill()
    process.wait()
