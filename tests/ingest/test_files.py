import gzip
import json

import pytest

from ingest.files.reading import BadInput, read_file
from tests.support import CAPTURES, sessions_in
from tests.support.harness import counts
from tests.support.traffic import GOOD

REQUESTS = [json.loads(path.read_text()) for path in sorted((CAPTURES / "vercel-ai-v7").glob("*.json"))]
ROWS = [{"id": n, "messages": GOOD} for n in (1, 2)]
LAYOUTS = {
    "lines": lambda items: "\n".join(map(json.dumps, items)),
    "array": json.dumps,
    "indented array": lambda items: json.dumps(items, indent=2),
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", "\n \n") + "\n\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("saved", SAVED)
def test_every_way_of_saving_reads_the_same(tmp_path, layout, saved):
    for name, items in (("otlp", REQUESTS), ("chat", ROWS)):
        (tmp_path / name).write_bytes(SAVED[saved](LAYOUTS[layout](items)))
    assert [counts(session.counts()) for session in sessions_in(tmp_path / "otlp")] == [(2, 4, 2, 720, 74)]
    assert [(s.key.id, counts(s.counts())) for s in sessions_in(tmp_path / "chat")] == [
        (n, (1, 2, 1, 0, 0)) for n in "12"
    ]


def test_protobuf_traces_and_logs_are_told_apart_whatever_their_names(tmp_path):
    for number, path in enumerate(sorted((CAPTURES / "otel-openai-v2-default").glob("*.pb"))):
        (tmp_path / f"{number}.pb.gz").write_bytes(gzip.compress(path.read_bytes()))
    (session,) = sessions_in(tmp_path)
    assert session.steps[-1].text == "Usually 3 to 5 business days."


def test_a_bad_line_is_named_and_costs_no_other(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text(
        f'{{"id": 1, "mess\n{json.dumps(ROWS[0])}\n\n{{"id": 2, "messages": "x"}}\n[1]\n{json.dumps(ROWS[1])}'
    )
    found = [(item.where.removeprefix(f"{path}, "), isinstance(item.content, BadInput)) for item in read_file(path, {})]
    assert found == [("line 1", True), ("line 2", False), ("line 4", True), ("line 5", True), ("line 6", False)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\n \n", "empty"),
        ('{"id": 1}'.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(json.dumps(ROWS).encode())[:-20], "cut short"),
        ((CAPTURES / "langfuse" / "01-traces.pb").read_bytes()[:-5], "cut short"),
    ],
    ids=range(5),
)
def test_a_bad_file_says_why(tmp_path, content, cause):
    if content:
        (tmp_path / "f").write_bytes(content)
    (item,) = read_file(tmp_path / "f", {})
    assert cause in item.content.cause
