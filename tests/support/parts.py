"""Real parts, each a process on loopback: a Kafka broker, ClickHouse's HTTP server, and a Collector."""

import contextlib
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import uuid
from pathlib import Path

from filelock import FileLock

from tests.support import needs, takes_long
from tests.support.servers import free_port, wait_until

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".parts_cache"
PASSWORD = "pass word:@/%"


def make_certificate(folder):
    certificate = folder / "certificate.pem"
    key = folder / "key.pem"
    options = (
        f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out"
        f" {certificate}"
    )
    subprocess.run([needs("openssl"), *options.split()], check=True, capture_output=True)
    return certificate, key


class Part:
    def __init__(self, command, port, log, cwd=None, **environment):
        takes_long()
        self._command = command
        self.port = port
        self._log = log
        self._cwd = cwd
        self._environment = environment
        self.start()

    def start(self):
        with open(self._log, "ab") as log:
            command = list(map(str, self._command))
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | self._environment, cwd=self._cwd
            )

        def listens():
            assert self.process.poll() is None, self._log.read_text()[-3000:]
            socket.create_connection(("127.0.0.1", self.port)).close()
            return True

        wait_until(listens)

    def kill(self):
        self.process.kill()
        self.process.wait()


def _kafka_jars():
    jars = CACHE / "kafka"
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / "lock"):
        if not (jars / "complete").exists():
            fetch = [
                "-q",
                "-B",
                "-f",
                HERE / "kafka" / "pom.xml",
                "dependency:copy-dependencies",
                f"-DoutputDirectory={jars}",
            ]
            subprocess.run([needs("mvn"), *fetch], check=True)
            (jars / "complete").touch()
    return jars


class Broker(Part):
    """Apache Kafka in KRaft mode, with a plain listener and one for SASL over TLS.

    It is its own controller, unless it `joins` another. With `is_only_a_controller`, others can join it.
    """

    def __init__(self, folder, certificate, joins=None, is_only_a_controller=False):
        java = [needs("java"), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{_kafka_jars()}/*"]
        folder.mkdir(exist_ok=True)
        port = free_port()
        self.secure_port = free_port()
        self.controller = joins.controller if joins else free_port()
        self.cluster_id = joins.cluster_id if joins else uuid.uuid4().hex[:21] + "A"
        self.node_id = port if joins else 1
        (folder / "keystore.pem").write_text(certificate[1].read_text() + certificate[0].read_text())
        as_broker = [f"PLAINTEXT://127.0.0.1:{port}", f"SASL_SSL://127.0.0.1:{self.secure_port}"]
        roles = {"broker": as_broker, "controller": [f"CONTROLLER://127.0.0.1:{self.controller}"]}
        roles.pop("controller" if joins else "broker" if is_only_a_controller else "", None)
        security = "org.apache.kafka.common.security"
        settings = {
            "process.roles": ",".join(roles),
            "node.id": self.node_id,
            "controller.quorum.voters": f"1@127.0.0.1:{self.controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(listener for listeners in roles.values() for listener in listeners),
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{security}.plain.PlainLoginModule required user_tester="{PASSWORD}";'
            ),
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f'{security}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "keystore.pem",
            "log.dirs": folder / "data",
            "offsets.topic.replication.factor": 2 if joins else 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        properties = folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        formatting = ["kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", properties]
        subprocess.run([*java, *formatting], check=True, capture_output=True)
        listens_on = self.controller if is_only_a_controller else port
        super().__init__([*java, "kafka.Kafka", properties], listens_on, folder / "broker.log")

    def config(self, **more):
        """Topics and a group of its own for each test."""
        return {
            "bootstrap_servers": [f"127.0.0.1:{self.port}"],
            "prefix": f"t{uuid.uuid4().hex[:8]}",
            "partitions": 4,
        } | more


# chdb has ClickHouse's own listeners, but only this private call lets them start. The query keeps the engine running.
_LISTEN = """import os
from chdb import _chdb
_chdb.query("SYSTEM START LISTEN HTTP; SELECT sum(sleepEachRow(1)) FROM system.numbers SETTINGS max_block_size = 1",
    "TabSeparated", path=os.path.abspath("data"))"""
# The engine itself logs in as `default`. Tests have the grants that the docs ask for, on databases that begin with "t".
_USERS = """<clickhouse><profiles><default/></profiles><users>
    <default><password/><profile>default</profile></default>
    <tracejury><password>{password}</password><profile>default</profile><grants>
        <query>GRANT ALL ON t*.*</query><query>GRANT SELECT ON system.parts</query>
        <query>GRANT TABLE ENGINE ON *</query>
    </grants></tracejury></users></clickhouse>"""


class ClickHouse(Part):
    """The engine's HTTP server, with its real users, grants and limits. It also reads `folder / "users.d"`."""

    def __init__(self, folder, **environment):
        port = free_port()
        (folder / "users.xml").write_text(_USERS.format(password=PASSWORD))
        listener = f"<listen_host>127.0.0.1</listen_host><http_port>{port}</http_port>"
        users = f"<users_config>{folder}/users.xml</users_config>"
        (folder / "config.xml").write_text(f"<clickhouse>{listener}{users}</clickhouse>")
        self.url = f"http://127.0.0.1:{port}"
        super().__init__([sys.executable, "-c", _LISTEN], port, folder / "server.log", cwd=folder, **environment)

    def config(self, url=None):
        """A database of its own for each test."""
        return {"url": f"{url or self.url}/t{uuid.uuid4().hex[:8]}", "user": "tracejury", "password": PASSWORD}


class Proxy(socketserver.ThreadingTCPServer):
    """A TCP proxy that may end TLS, keeps what clients send, and answers 502 while `is_down`."""

    daemon_threads = True

    def __init__(self, port, certificate=None):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.sent = bytearray()
        self.is_down = False
        self._port = port
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            while True:
                for ready in select.select([client, server], [], [])[0]:
                    if not (data := ready.recv(2**20)):
                        return
                    if ready is server:
                        client.sendall(data)
                    elif self.is_down:
                        client.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                        return
                    else:
                        self.sent += data
                        server.sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class RealServer:
    """TRACEJURY_TEST_CLICKHOUSE is its address, with the user and the password in it."""

    def config(self):
        return {"url": f"{os.environ['TRACEJURY_TEST_CLICKHOUSE'].rstrip('/')}/t{uuid.uuid4().hex[:8]}"}

    def kill(self):
        """It is not ours to stop."""


def build_collector():
    program = CACHE / "collector"
    subprocess.run([needs("go"), "build", "-o", program, "."], cwd=HERE / "collector", check=True)
    return program
