"""What a browser needs to reach the console: the harness on a real port, and a proxy that ends TLS."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading

import uvicorn

from tests.support.servers import wait_until
from tracejury.web.api import create_app


@contextlib.contextmanager
def on_a_port(app):
    """Serves a harness, whose clock the test still sets, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(app.service), log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class TlsProxy(socketserver.ThreadingTCPServer):
    """It passes bytes on to `self.port_behind`, and adds no header, as a load balancer for TCP would."""

    daemon_threads = True

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), None)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*certificate)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.port_behind = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client_address):
        with (
            contextlib.suppress(OSError),
            self._tls.wrap_socket(request, server_side=True) as outer,
            socket.create_connection(("127.0.0.1", self.port_behind)) as inner,
        ):
            while True:
                readable = [outer] if outer.pending() else select.select([outer, inner], [], [])[0]
                for source in readable:
                    if not (received := source.recv(65536)):
                        return
                    (inner if source is outer else outer).sendall(received)
