"""A label is a label in any structure."""

import csv
import html
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from samplers.transcript import Background, deidentify
from tests.samplers.test_deidentify import RULES
from tests.support import FIXTURES, sessions_in
from tests.support.harness import tables
from tests.support.servers import verdict
from tests.support.traffic import says, user, uses


def rows_of(name):
    return [json.loads(line) for line in (FIXTURES / "masking" / f"{name}.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("row", rows_of("shapes"), ids=lambda row: row["text"][:20])
def test_each_shape(row):
    (masked,) = RULES.mask("s", [row["text"]])
    assert [value for value in row["absent"] + row["present"] if value in masked] == row["present"]


def test_a_table_whose_cells_are_not_closed():
    table = "<table><tr><th>Item<th>Passport<tr><td>SKU88231<td>QX4471820<tr> and <td>lamp<td>ZK5520914</table>"
    (masked,) = RULES.mask("s", [table])
    cells = ["SKU88231", "QX4471820", "lamp", "ZK5520914"]
    assert [cell for cell in cells if cell in masked] == ["SKU88231", "lamp"]


@pytest.mark.parametrize("folder", sorted((FIXTURES / "trace-shapes").glob("mask-*")), ids=lambda path: path.name)
def test_each_trace_shape(folder):
    expected = json.loads((folder / "expected.json").read_text())
    (session,) = sessions_in(*folder.glob("input.*"))
    masked = repr(deidentify(RULES, "s", session, {}, Background()).steps)
    assert [value for value in expected["absent"] if value in repr(session.steps)] == expected["absent"]
    assert [value for value in expected["absent"] if value in masked] == []


# Only its label gives any of these values away.
FIELDS = [
    (["surname", "Last name", "lastName", "FAMILY_NAME"], ["Quillfeather", "Zbrowk"]),
    (["passportnumber", "Passport", "passport_no"], ["K8812094", "559201837"]),
    (["socialnumber", "SSN", "nationalId"], ["603581247", "48210937745"]),
    (["driversLicence", "Driver license", "driving_licence"], ["D4418273", "ZBROW753116SM9IJ"]),
    (["phone", "Mobile number", "tel"], ["98765432", "5550142877"]),
    (["Date of birth", "dob", "birthDate"], ["1984-07-19", "03/11/1979"]),
    (["account_number", "Account No"], ["50100284417", "77193820"]),
]
ORDER = "W2378156"
VALUES = [value for _, values in FIELDS for value in values]


def as_csv(record):
    file = io.StringIO()
    csv.writer(file).writerows([record, record.values()])
    return file.getvalue()


def cells(tag, texts):
    return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"


def tag(label):
    return label.replace(" ", "_")


LAYOUTS = [
    json.dumps,
    as_csv,
    lambda record: yaml.safe_dump(record),
    lambda record: "".join(f"**{label}:** {value}\n" for label, value in record.items()),
    lambda record: "<r>" + "".join(f"<{tag(label)}>{value}</{tag(label)}>" for label, value in record.items()) + "</r>",
    lambda record: "<r " + " ".join(f'{tag(label)}="{value}"' for label, value in record.items()) + "/>",
    lambda record: f"<table>{cells('th', record)}{cells('td', record.values())}</table>",
    lambda record: "".join(f"| {' | '.join(row)} |\n" for row in (record, ["---"] * len(record), record.values())),
    lambda record: json.dumps({"columns": list(record), "rows": [list(record.values())]}),
    lambda record: json.dumps([{"name": label, "value": value} for label, value in record.items()]),
    lambda record: f"INSERT INTO t ({', '.join(map(tag, record))}) VALUES {tuple(record.values())};",
    lambda record: (
        "SELECT 1 FROM t WHERE " + " AND ".join(f"{tag(label)} = '{value}'" for label, value in record.items())
    ),
]
WRAPPERS = [
    lambda text: json.dumps({"result": text}),
    lambda text: json.dumps([{"type": "text", "text": text}]),
    lambda text: repr({"content": text}),
    lambda text: f"Here is what I found:\n```\n{text}\n```\nThat is all.",
    lambda text: f"<response><body><![CDATA[\n{text}\n]]></body></response>",
    lambda text: f"<pre>\n{html.escape(text)}\n</pre>",
]


@st.composite
def json_values(draw):
    fields = draw(st.lists(st.sampled_from(FIELDS), min_size=2, max_size=4, unique_by=str))
    pairs = [(draw(st.sampled_from(labels)), draw(st.sampled_from(values))) for labels, values in fields]
    text = draw(st.sampled_from(LAYOUTS))(dict(draw(st.permutations([*pairs, ("order_id", ORDER)]))))
    for wrap in draw(st.lists(st.sampled_from(WRAPPERS), max_size=3)):
        text = wrap(text)
    return text


@settings(max_examples=500)
@given(json_values())
def test_planted_values_are_masked_in_any_nesting_and_the_order_id_stays(text):
    (masked,) = RULES.mask("s", [text])
    assert [value for value in [*VALUES, ORDER] if value in masked] == [ORDER], masked


def test_nothing_planted_leaves_the_worker(start, scripted, caplog):
    scripted.answer = lambda request: verdict("fail")
    app = start(
        sampling={"rate": 1},
        judge={"base_url": scripted.url, "model": "m"},
        criteria=[
            {"name": "fine", "judge": {"rubric": "It is fine."}},
            {"name": "e", "rule": "tool_error", "priority": "P0"},
        ],
        alerts={"webhooks": [{"url": scripted.url + "/hook"}]},
    )
    sent = []

    @settings(max_examples=40)
    @given(json_values(), json_values(), json_values(), json_values())
    def converse(asked, argument, result, comment):
        name = f"s{len(sent)}"
        sent.append(name)
        call, answer = uses("look_up", result, query=argument)
        app.converse(name, [user(asked), call, answer | {"error": result}, says(result)])
        app.post("/api/signals", {"service": "shop", "session_id": name, "name": "n", "value": 1, "comment": comment})

    converse()
    app.flush()
    left = tables(app) + "".join(request.body.decode() for request in scripted.requests) + caplog.text
    assert app.get("/api/stats")["sessions_picked"] == len(sent)
    assert [value for value in [*VALUES, ORDER] if value in left] == [ORDER]
