import errno
import os

import pytest

from ingest.log import LogFull, RecordKind
from ingest.log.embedded import EmbeddedLog
from ingest.log.frames import Frame, pack


def open_log(folder, limit=10**6, clock=lambda: 100.0):
    return EmbeddedLog(folder, limit, clock)


def payloads(log):
    found = []
    while (records := log.read())[0].kind != RecordKind.TICK:
        found += [record.payload for record in records]
    return found


@pytest.mark.parametrize("cut", range(1, 22))
def test_a_torn_last_record_costs_no_other(tmp_path, cut):
    log = open_log(tmp_path)
    log.append(RecordKind.TRACES, b"first")
    log.append(RecordKind.TRACES, b"torn!")
    (file,) = tmp_path.glob("*.log")
    file.write_bytes(file.read_bytes()[:-cut])
    log = open_log(tmp_path)
    log.append(RecordKind.TRACES, b"after")
    assert payloads(log) == [b"first", b"after"]


def test_a_damaged_record_is_counted_and_its_neighbours_are_read(tmp_path):
    log = open_log(tmp_path)
    for payload in (b"one", b"two", b"three"):
        log.append(RecordKind.TRACES, payload)
    (file,) = tmp_path.glob("*.log")
    file.write_bytes(file.read_bytes().replace(b"two", b"t0o"))
    log = open_log(tmp_path)
    assert (payloads(log), log.lost) == ([b"one", b"three"], 1)


@pytest.mark.parametrize(
    ("damage", "read", "lost"),
    [
        (lambda content: content + bytes(4096), 10, 0),
        (lambda content: content[:-234] + b"\xff" * 234, 8, 1),
        (lambda content: content[:117] + bytes(351) + content[468:], 7, 1),
    ],
)
def test_a_damaged_block_counts_as_at_least_one_record_and_a_tail_of_zeros_as_none(tmp_path, damage, read, lost):
    log = open_log(tmp_path)
    for _ in range(10):
        log.append(RecordKind.TRACES, b"x" * 100)
    (file,) = tmp_path.glob("*.log")
    file.write_bytes(damage(file.read_bytes()))
    log = open_log(tmp_path)
    assert (len(payloads(log)), log.lost) == (read, lost)


def test_only_what_is_read_and_not_needed_is_committed(tmp_path):
    log = open_log(tmp_path)
    log.append(RecordKind.FLUSH, b"a")
    needed = log.append(RecordKind.FLUSH, b"b")
    log.commit({})
    assert payloads(log) == [b"a", b"b"]
    log.append(RecordKind.TRACES, b"unread")
    log.commit({0: needed})
    assert payloads(open_log(tmp_path)) == [b"b", b"unread"]


def test_ingestion_time_never_goes_back(tmp_path):
    times = iter([100.0, 100.0, 50.0, 50.0, 50.0])
    log = open_log(tmp_path, clock=lambda: next(times))
    assert log.read()[0].time == 100.0
    log.append(RecordKind.TRACES, b"x")
    assert log.read()[0].time == 100.0


def test_a_full_disk_refuses_and_leaves_the_log_usable(tmp_path, monkeypatch):
    log = open_log(tmp_path)
    log.append(RecordKind.TRACES, b"before")
    write = os.write

    def write_half(descriptor, data):
        write(descriptor, data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_half)
        with pytest.raises(LogFull, match="No space"):
            log.append(RecordKind.TRACES, b"refused")
    log.append(RecordKind.TRACES, b"after")
    assert payloads(log) == payloads(open_log(tmp_path)) == [b"before", b"after"]


def test_any_flipped_bit_costs_at_most_its_own_record_and_is_counted(tmp_path):
    written = [b"one", b"", b"three" * 60, b"four"]
    log = open_log(tmp_path)
    for payload in written:
        log.append(RecordKind.TRACES, payload)
    (file,) = tmp_path.glob("*.log")
    sound = file.read_bytes()
    for bit in range(len(sound) * 8):
        damaged = bytearray(sound)
        damaged[bit // 8] ^= 1 << bit % 8
        file.write_bytes(damaged)
        log = open_log(tmp_path)
        found = payloads(log)
        assert len(found) >= 3 and set(found) <= set(written) and len(found) + log.lost == 4, bit


LARGE = b"the same history, resent " * 10_000


def test_a_large_record_is_stored_compressed_and_read_as_it_was_appended(tmp_path):
    log = open_log(tmp_path)
    log.append(RecordKind.LOGS, LARGE)
    log.append(RecordKind.TRACES, b"small")
    assert log.size < len(LARGE) / 10
    read = [(record.kind, record.payload) for record in open_log(tmp_path).read()]
    assert read == [(RecordKind.LOGS, LARGE), (RecordKind.TRACES, b"small")]


def test_a_large_record_that_was_stored_uncompressed_is_still_read(tmp_path):
    (tmp_path / "000000000001.log").write_bytes(pack(Frame(RecordKind.TRACES, 100.0, LARGE)))
    assert payloads(open_log(tmp_path)) == [LARGE]


def test_a_damaged_compressed_record_costs_no_other(tmp_path):
    log = open_log(tmp_path)
    for payload in (b"one", LARGE, b"three"):
        log.append(RecordKind.TRACES, payload)
    (file,) = tmp_path.glob("*.log")
    file.write_bytes(file.read_bytes().replace(b"history", b"hist0ry"))
    log = open_log(tmp_path)
    assert (payloads(log), log.lost) == ([b"one", b"three"], 1)


def test_one_read_is_bounded_by_the_size_of_its_records_and_not_of_the_file(tmp_path):
    log = open_log(tmp_path)
    for _ in range(100):
        log.append(RecordKind.TRACES, LARGE)
    assert sum(len(record.payload) for record in log.read()) < 5 * 2**20
