"""The documents that sessions retrieve, and those among them that go with failures."""

import json
import random

import pytest
from playwright.sync_api import expect

from ingest.knowledge import document_ids
from tests.support.harness import tables
from tests.support.servers import verdict
from tests.support.traffic import conversation, says, session_of, span, user, uses
from tests.tracejury.test_review import POLITE, saying


@pytest.mark.parametrize(
    ("tool", "result", "ids"),
    [
        ("search_docs", [{"id": "a", "content": "x"}, {"id": 7, "text": "y"}], ["a", "7"]),
        ("kb_lookup", {"results": [{"id": "chunk", "metadata": {"doc_id": "a"}, "text": "x"}]}, ["a"]),
        ("retrieve", [{"page_content": "x", "metadata": {"source": "faq/returns.md"}}], ["faq/returns.md"]),
        ("search_flights", [{"id": "HAT1", "price": 9}], []),
        ("get_messages", [{"id": "m1", "text": "x"}], []),
        ("retrieve", [{"text": "x", "source": "She said so twice."}, {"text": "y", "source": "A b.pdf"}], ["A b.pdf"]),
        ("retrieve", [{"text": "x", "source": "Returns policy 2026"}], ["Returns policy 2026"]),
        ("search_docs", "Nothing was found.", []),
    ],
)
def test_a_tools_result_has_documents_only_if_it_is_a_search_for_text(tool, result, ids):
    assert document_ids(session_of([user("Go."), *uses(tool, result), says("Done.")])) == ids


def retrieving(name, documents, said, start, **more):
    found = json.dumps([{"id": document, "content": "The giraffe clause."} for document in documents])
    values = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": found}
    return [span((name, 0), "retrieve", values, start, 0.1, parent="root"), *conversation(name, said, start, **more)]


def test_every_session_keeps_its_documents_ids_masked_and_no_text(start):
    app = start(sampling={"rate": 1e-9, "quota": 0})
    app.send(retrieving("s", ["faq-1", "letters/ann@example.com"], saying("Yes."), app.now - 60))
    app.flush()
    first, second = app.session("s")["documents"]
    assert "faq-1" in (first, second) and "giraffe" not in tables(app) and "ann@" not in tables(app)


def test_a_documents_id_gives_away_nothing_of_the_user(start):
    app = start(sampling={"rate": 1e-9, "quota": 0})
    personal = {
        "users/u-1234/invoice-3": "u-1234",
        "customers/Zorblat_Quenneville/contract.pdf": "Zorblat",
        "zorblatquenneville1985.pdf": "quenneville",
        "calls/415_555_0132.txt": "555_0132",
        "cards/4111_1111_1111_1111.pdf": "1111_1111",
        "crm/okonkwo/a.pdf": "okonkwo",
        "hr/MariaGarcia.pdf": "Garcia",
    }
    harmless = {"faq/returns.md", "kb/kubernetes.md", "360012345678"}
    said = [
        {"role": "system", "content": "Customer name: Adaeze Okonkwo"},
        user("My name is Zorblat Quenneville, on 415 555 0132. What about returns, and kubernetes?"),
        says("Yes."),
    ]
    app.send(retrieving("s", [*personal, *harmless], said, app.now - 60, root={"user.id": "u-1234"}))
    app.flush()
    documents = app.session("s")["documents"]
    assert len(documents) == 10 and harmless < set(documents)
    assert [part for part in personal.values() if part in str(documents)] == []


def test_a_document_is_not_blamed_for_being_retrieved_in_hard_sessions(start):
    app = start(criteria=[{"name": "empty_reply", "rule": "empty_reply"}])
    chance = random.Random(0)
    spans = []
    for number in range(600):
        count, odds = chance.choice([(1, 0.05), (8, 0.4)])
        documents = [f"doc-{n}" for n in chance.sample(range(20), count)]
        is_empty = chance.random() < (0.95 if "doc-0" in documents else odds)
        said = saying("" if is_empty else "Yes.")
        spans += retrieving(str(number), documents, said, app.now - 900 + number, root={"user.id": "anonymous"})
    app.send(spans)
    app.flush()
    assert [item["id"] for item in app.get("/api/problems/documents")["items"]] == ["doc-0"]


def test_of_many_documents_only_the_bad_ones_are_shown(start, scripted, visit):
    scripted.answer = lambda sent: verdict("fail" if b"Go away" in sent.body else "pass")
    criteria = [POLITE, {"name": "empty_reply", "rule": "empty_reply"}]
    app = start(judge={"base_url": scripted.url, "model": "m"}, criteria=criteria, sampling={"rate": 0.5, "quota": 0})
    chance = random.Random(0)
    spans = []
    signals = []
    for number in range(800):
        documents = [f"doc-{n}" for n in chance.sample(range(40), 2)]
        odds = [0.7 if f"doc-{n}" in documents else 0.05 for n in range(3)]
        is_empty, is_rude, is_disliked = (chance.random() < share for share in odds)
        spans += retrieving(
            str(number), documents, saying("" if is_empty else "Go away" if is_rude else "Yes."), app.now - 900 + number
        )
        signals.append({"service": "shop", "session_id": number, "name": "thumbs", "value": not is_disliked})
    app.send(spans)
    app.post("/api/signals", signals)
    app.flush()
    found = app.get("/api/problems/documents")
    suspects = {(item["id"], item["metric"]) for item in found["items"]}
    assert found["documents_compared"] == 40
    assert suspects == {("doc-0", "empty_reply"), ("doc-1", "polite"), ("doc-2", "thumbs")}
    main = visit(app, "/problems")
    main.get_by_role("link", name="doc-0").click()
    expect(main.locator("h1")).to_contain_text("that retrieved doc-0")
    expect(main.locator(".tag.fail").first).to_have_text("empty_reply")


def test_documents_retrieved_beside_a_wrong_one_are_not_named_and_an_edited_rule_has_no_data(start, visit):
    app = start(criteria=[{"name": "empty", "rule": "empty_reply"}])
    chance = random.Random(1)
    spans = []
    for number in range(900):
        group = chance.randrange(6)
        documents = [f"Policy {group} part {part}" for part in chance.sample(range(5), 3)]
        is_empty = chance.random() < (0.7 if "Policy 0 part 0" in documents else 0.05)
        spans += retrieving(str(number), documents, saying("" if is_empty else "Yes."), app.now - 1000 + number)
    app.send(spans)
    app.flush()
    expect(visit(app, "/problems").get_by_role("link", name="Policy")).to_have_text(["Policy 0 part 0"])
    app.restart(criteria=[{"name": "empty", "rule": "tool_error"}])
    expect(visit(app, "/problems")).to_contain_text("Too few verdicts so far to tell for: empty")
