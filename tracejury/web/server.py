"""Startup and shutdown of a service with its HTTP and gRPC servers."""

import contextlib
import errno
import gc
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import uvicorn

from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.config.loading import ConfigFile
from tracejury.runtime.intake import Intake
from tracejury.runtime.roles import EVERY_ROLE, Roles
from tracejury.web.access import is_loopback
from tracejury.web.api import create_app

_GRACE = 10


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is already in use. Stop what holds it, or pass another {option}.") from None
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def _tune_the_interpreter() -> None:
    gc.freeze()  # What exists by now lasts as long as the process, so the collector need not walk it.
    # A request takes the GIL many times, and by default waits 5 ms for the worker each time.
    sys.setswitchinterval(0.0005)


def _open(
    config: Config, folder: Path, url: str, roles: Roles, file: ConfigFile | None, stack: contextlib.ExitStack
) -> Intake:
    if roles.only_receives:
        return stack.enter_context(contextlib.closing(Intake(config, folder, roles=roles, file=file)))
    # A sidecar stays small by never importing these.
    from tracejury.runtime.service import Service
    from tracejury.store.sharing import share

    service = stack.enter_context(contextlib.closing(Service(config, folder, url, roles=roles, file=file)))
    if not config.store.url:
        stack.enter_context(share(service.store, folder))
    return service


@contextlib.contextmanager
def running(
    config: Config,
    folder: Path,
    port: int,
    grpc_port: int = 0,
    host: str = "127.0.0.1",
    roles: Roles = EVERY_ROLE,
    file: ConfigFile | None = None,
) -> Iterator[str]:
    """Serve on background threads, and yield the service's URL."""
    if not is_loopback(host) and not config.access.tokens:
        raise UserError(f"Listening on {host} needs tokens: set access.tokens in the config (docs/privacy.md).")
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        in_url = f"[{host}]" if ":" in host else host
        url = f"http://{in_url}:{listener.getsockname()[1]}"
        service = _open(config, folder, url, roles, file, stack)
        if grpc_port and "receiver" in roles:
            from tracejury.web.grpc_receiver import start_grpc

            listen(host, grpc_port, "--grpc-port").close()  # gRPC's own error does not say why.
            grpc_server = start_grpc(service, f"{in_url}:{grpc_port}")
            stack.callback(lambda: grpc_server.stop(_GRACE).wait())
        # No access log, since its paths would contain unhashed session ids.
        settings = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_GRACE,
        )
        server = uvicorn.Server(settings)
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        _tune_the_interpreter()
        service.start()
        thread.start()
        stack.callback(
            thread.join, _GRACE + 1
        )  # A request that waits in a thread, as a flush does, cannot be cancelled.
        stack.callback(setattr, server, "should_exit", True)
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        yield url
