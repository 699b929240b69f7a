"""Real parts, each a process on loopback: a Kafka broker, the ClickHouse engine behind HTTP, and a Collector."""

import os
import socket
import subprocess
import sys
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
    def __init__(self, command, port, log, **environment):
        takes_long()
        self._command = command
        self.port = port
        self._log = log
        self._environment = environment
        self.start()

    def start(self):
        with open(self._log, "ab") as log:
            command = list(map(str, self._command))
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self._environment)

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
    """Apache Kafka in KRaft mode, with a plain listener and one for SASL over TLS."""

    def __init__(self, folder, certificate):
        java = [needs("java"), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{_kafka_jars()}/*"]
        port = free_port()
        self.secure_port = free_port()
        controller = free_port()
        (folder / "keystore.pem").write_text(certificate[1].read_text() + certificate[0].read_text())
        listeners = f"PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{self.secure_port}"
        login = "org.apache.kafka.common.security.plain.PlainLoginModule"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} required user_tester="{PASSWORD}";',
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "keystore.pem",
            "log.dirs": folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        }
        properties = folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        formatting = ["kafka.tools.StorageTool", "format", "-t", uuid.uuid4().hex[:21] + "A", "-c", properties]
        subprocess.run([*java, *formatting], check=True, capture_output=True)
        super().__init__([*java, "kafka.Kafka", properties], port, folder / "broker.log")

    def config(self, **more):
        """Topics and a group of its own for each test."""
        return {
            "bootstrap_servers": [f"127.0.0.1:{self.port}"],
            "prefix": f"t{uuid.uuid4().hex[:8]}",
            "partitions": 4,
        } | more


class Front(Part):
    def __init__(self, folder, certificate=()):
        port = free_port()
        command = [sys.executable, HERE / "clickhouse_front.py", folder / "data", port, PASSWORD, *certificate]
        self.query_log = folder / "data.queries"
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{port}"
        super().__init__(command, port, folder / "front.log")

    def config(self):
        """A database of its own for each test."""
        return {"url": f"{self.url}/t{uuid.uuid4().hex[:8]}", "password": PASSWORD}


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
