"""The `Log` contract, on both the embedded log and Kafka, and behaviour specific to Kafka."""

import base64
import contextlib
import functools
import json
import os
import socket
import socketserver
import threading
import time

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import InvalidConfigurationError, KafkaError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ingest.config import KafkaConfig
from ingest.log import LogFull, RecordKind
from ingest.log.embedded import EmbeddedLog
from ingest.log.kafka import KafkaLog
from ingest.log.kafka_connection import admin_client, create_topics, own_topics
from ingest.otlp.spans import read_spans
from tests.support import traffic
from tests.support.parts import PASSWORD, Broker
from tests.support.servers import wait_until


@pytest.fixture
def logs():
    """Yield a function that opens a log and closes the previous one, as a restart would."""
    opened = []

    def reopen(make):
        while opened:
            opened.pop().close()
        opened.append(make())
        return opened[0]

    yield reopen
    for log in opened:
        log.close()


@pytest.fixture(params=["embedded", "kafka"])
def open_log(request, tmp_path, logs):
    if request.param == "embedded":
        return lambda: logs(lambda: EmbeddedLog(tmp_path, 2**30, time.time))
    config = KafkaConfig(**request.getfixturevalue("broker").config(partitions=1))
    return lambda: logs(lambda: KafkaLog(config, time.time))


def catch_up(log):
    """Read and return records until every partition has caught up."""
    records = []
    ticked = set()

    def caught_up():
        for record in log.read():
            if record.kind == RecordKind.TICK:
                ticked.add(record.partition)
            else:
                records.append(record)
        return ticked and ticked == set(log.partitions())

    wait_until(caught_up)
    return records


def test_records_come_back_whole_and_in_order_and_time_never_falls(open_log):
    log = open_log()
    payloads = [b"first", os.urandom(3_000_000), b"last"]
    for payload in payloads:
        log.append(RecordKind.SIGNALS, payload)
    records = catch_up(log)
    assert [(record.kind, record.payload) for record in records] == [
        (RecordKind.SIGNALS, payload) for payload in payloads
    ]
    assert [record.time for record in records] == sorted(record.time for record in records)


def test_a_paused_reader_keeps_its_partitions_and_misses_nothing(open_log):
    log = open_log()
    catch_up(log)
    partitions = list(log.partitions())
    log.read(is_paused=True)
    log.append(RecordKind.SIGNALS, b"waits")
    assert not any(record.payload for _ in range(5) for record in log.read(is_paused=True))
    assert list(log.partitions()) == partitions
    assert wait_until(lambda: [record.payload for record in log.read() if record.payload]) == [b"waits"]


def test_what_is_not_committed_is_read_again_with_the_same_time(open_log):
    log = open_log()
    for kind, payload in (
        (RecordKind.FLUSH, b"done"),
        (RecordKind.FLUSH, os.urandom(2_000_000)),
        (RecordKind.FLUSH, b"after"),
    ):
        log.append(kind, payload)
    first = catch_up(log)
    log.commit({first[1].partition: first[1].position})
    log = open_log()
    again = catch_up(log)
    assert [(record.payload, record.time) for record in again] == [
        (record.payload, record.time) for record in first[1:]
    ]
    log.commit({})
    assert catch_up(open_log()) == []


def test_a_flush_returns_when_all_before_it_is_read_and_committed(open_log):
    log = open_log()
    seen = []

    def work():
        seen.extend(record.kind for record in log.read() if record.kind != RecordKind.TICK)
        log.commit({})

    log.append(RecordKind.SIGNALS, b"[]")
    assert log.lag() > 0
    log.flush(work)
    assert (seen[:2], log.lag()) == ([RecordKind.SIGNALS, RecordKind.FLUSH], 0)


def test_a_trace_keeps_to_one_partition_and_the_topics_expire(broker, logs):
    config = KafkaConfig(**broker.config())
    log = logs(lambda: KafkaLog(config, time.time))
    spans = [span for number in range(20) for span in traffic.conversation(f"s{number}", traffic.GOOD)]
    for half in (spans[::2], spans[1::2]):
        log.append(RecordKind.TRACES, traffic.request(half).SerializeToString())
    found = [
        (span, record.partition)
        for record in catch_up(log)
        for span in read_spans(ExportTraceServiceRequest.FromString(record.payload))
    ]
    assert len(found) == len(spans) and {span.resource.service for span, _ in found} == {"shop"}
    assert (
        len({(span.trace_id, partition) for span, partition in found}),
        len({partition for _, partition in found}),
    ) == (20, 4)
    admin = admin_client(config)
    for topic in (f"{config.prefix}.spans", f"{config.prefix}.turns"):
        settings = admin.describe_configs([ConfigResource("topic", topic)])["topic"][topic]
        assert (settings["retention.ms"]["value"], settings["message.timestamp.type"]["value"]) == (
            "21600000",
            "LogAppendTime",
        )
    admin.close()


def test_a_broker_with_a_lower_limit_gets_smaller_parts(broker, logs):
    config = KafkaConfig(**broker.config())
    admin = admin_client(config)
    admin.create_topics(
        {f"{config.prefix}.spans": {"num_partitions": 1, "configs": {"max.message.bytes": "100000"}}},
        wait_for_metadata=True,
    )
    admin.close()
    log = logs(lambda: KafkaLog(config, time.time))
    payload = os.urandom(1_000_000)
    log.append(RecordKind.SIGNALS, payload)
    assert [record.payload for record in catch_up(log)] == [payload]


def test_a_join_whose_result_the_client_dropped_is_made_again(broker, logs):
    log = logs(lambda: KafkaLog(KafkaConfig(**broker.config(partitions=1)), time.time))
    catch_up(log)
    log._reader.on_partitions_revoked(())  # The client has begun a join, and now sees no need for one.
    assert log.read() == [] and len(log.partitions()) == 2


def test_sasl_over_tls(broker, certificate, logs):
    def open_with(password, **tls):
        security = {"tls": tls or True, "sasl": {"username": "tester", "password": password}}
        config = KafkaConfig(**broker.config(bootstrap_servers=f"127.0.0.1:{broker.secure_port}", **security))
        return logs(lambda: KafkaLog(config, time.time))

    log = open_with(PASSWORD, ca_file=certificate[0])
    log.append(RecordKind.SIGNALS, b"secret")
    assert [record.payload for record in catch_up(log)] == [b"secret"]
    for password, tls in (("wrong", {"ca_file": certificate[0]}), (PASSWORD, {})):
        with pytest.raises(LogFull, match=r"Kafka (cannot be used|refuses the login|hangs up)"):
            open_with(password, **tls).append(RecordKind.SIGNALS, b"secret")


def secure(broker, certificate, **sasl):
    address = [f"127.0.0.1:{broker.secure_port}"]
    return KafkaConfig(**broker.config(bootstrap_servers=address, tls={"ca_file": certificate[0]}, sasl=sasl))


def test_a_wrong_password_says_so(broker, certificate, logs):
    log = logs(lambda: KafkaLog(secure(broker, certificate, username="tester", password="wrong"), time.time))
    with pytest.raises(LogFull, match=r"refuses the login .*Invalid username or password|hangs up before the login"):
        log.check()


def test_a_login_that_is_cut_off_says_so():
    """The server is scripted, since it is a race whether the client reads a real broker's refusal."""

    class HangsUp(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)

    with socketserver.TCPServer(("127.0.0.1", 0), HangsUp) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_address[1]}"
        config = KafkaConfig(bootstrap_servers=[address], sasl={"username": "tester", "password": "wrong"})
        with pytest.raises(LogFull, match=r"hangs up before the login ends: check log\.kafka\.sasl"):
            admin_client(config)
        server.shutdown()


def test_oauthbearer_with_another_compression(broker, certificate, logs):
    claims = ({"alg": "none"}, {"sub": "tester", "iat": int(time.time()) - 5, "exp": int(time.time()) + 600})
    token = "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in claims)
    config = secure(broker, certificate, mechanism="OAUTHBEARER", token_command=["echo", token])
    log = logs(lambda: KafkaLog(config.model_copy(update={"compression": "gzip"}), time.time))
    log.append(RecordKind.SIGNALS, b"[]")
    assert [record.payload for record in catch_up(log)] == [b"[]"]

    log = logs(
        lambda: KafkaLog(secure(broker, certificate, mechanism="OAUTHBEARER", token_command=["false"]), time.time)
    )
    with pytest.raises(LogFull, match="token_command failed"):
        log.check()


def test_topics_are_created_on_a_broker_that_refuses_segment_ms(broker, monkeypatch, caplog):
    """The refusal is scripted, since a broker's policy is a Java class."""
    config = KafkaConfig(**broker.config())
    with contextlib.closing(admin_client(config)) as admin:
        create = admin.create_topics

        def refusing(topics, **options):
            if any("segment.ms" in shape["configs"] for shape in topics.values()):
                raise InvalidConfigurationError
            return create(topics, **options)

        monkeypatch.setattr(admin, "create_topics", refusing)
        create_topics(admin, config)
        assert set(own_topics(config)) <= set(admin.list_topics()) and "refuses segment.ms" in caplog.text


@pytest.mark.xdist_group("kafka")
def test_writing_lag_and_flush_outlast_the_crash_of_each_of_two_brokers(tmp_path, certificate):
    with contextlib.ExitStack() as stack:
        controller = Broker(tmp_path / "controller", certificate, is_only_a_controller=True)
        stack.callback(controller.kill)
        brokers = [Broker(tmp_path / name, certificate, joins=controller) for name in "ab"]
        for broker in brokers:
            stack.callback(broker.kill)
        addresses = [f"127.0.0.1:{broker.port}" for broker in brokers]
        log = KafkaLog(KafkaConfig(bootstrap_servers=addresses, partitions=1, replication=2), time.time)
        stack.callback(log.close)
        read = set()

        def work():
            with contextlib.suppress(LogFull):
                read.update(record.payload for record in log.read())
                log.commit({})

        def is_written_and_flushed(payload):
            with contextlib.suppress(LogFull):
                log.append(RecordKind.SIGNALS, payload)
                log.flush(work)
                return True

        def are_in_sync():
            with contextlib.suppress(KafkaError), contextlib.closing(admin_client(log._config)) as admin:
                topics = admin.describe_topics([*own_topics(log._config), "__consumer_offsets"])
                return all(len(part["isr_nodes"]) == 2 for topic in topics for part in topic["partitions"])

        wait_until(lambda: is_written_and_flushed(b"first"))
        # One of the two crashes moves the group's coordinator, and the second takes the only broker that was known.
        for broker in brokers:
            wait_until(are_in_sync)
            broker.kill()
            wait_until(functools.partial(is_written_and_flushed, str(broker.port).encode()))
            assert log.lag() == 0
            broker.start()
        assert read >= {b"first", *(str(broker.port).encode() for broker in brokers)}


def test_a_failed_connection_to_kafka_leaves_no_thread(monkeypatch):
    monkeypatch.setitem(KafkaAdminClient.DEFAULT_CONFIG, "bootstrap_timeout_ms", 100)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        before = set(threading.enumerate())
        with pytest.raises(KafkaError):
            admin_client(KafkaConfig(bootstrap_servers=[f"127.0.0.1:{closed.getsockname()[1]}"]))
    assert not [thread for thread in set(threading.enumerate()) - before if "kafka" in thread.name]
