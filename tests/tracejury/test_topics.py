"""Topics, with the real sentence encoders."""

import itertools
import random

import pytest

from ingest.model import SessionKey
from tests.support.harness import tables
from tests.support.servers import completion
from tests.support.traffic import conversation, says, user
from tracejury.store.erasure import FOREVER, mark, mark_of
from tracejury.topics.erasure import remove_erased

ASKS = {
    "refund": [
        "I want a refund for the {} that I bought",
        "Please refund my {}, I need my money back",
        "Can I get a refund on this {}",
    ],
    "password": [
        "I forgot my password and cannot log in on my {}",
        "How do I reset my password from my {}",
        "My login password does not work on the {}",
    ],
    "delivery": [
        "When will the courier deliver my {} parcel",
        "My {} parcel has not been delivered yet",
        "Can you track the delivery of my {} parcel",
    ],
}
WEATHER = ["Will it rain in the mountains {}", "What is the weather forecast for {}", "How cold will the weather be {}"]
CHINESE = {
    "退款": ["我买的{}坏了，想申请退款", "这个{}不想要了，请给我退款", "{}质量不好，怎么办理退款"],
    "密码": ["我在{}上忘记了登录密码", "怎么在{}上重置账号密码", "{}上的登录密码总是不对"],
}
THINGS = ["phone", "laptop", "tablet", "computer"]


class Shop:
    def __init__(self, app):
        self.app = app
        self.chance = random.Random(0)
        self.numbers = itertools.count()
        self.asked = {}

    def serve(self, count, asks=ASKS, things=THINGS, versions=("1",), fails=lambda *_: 0.1, greets=False, who=None):
        """Send sessions at ten a minute, with their outcomes, and flush. `fails` takes the version and the request."""
        spans = {version: [] for version in versions}
        outcomes = []
        ids = []
        for _ in range(count):
            self.app.now += 6
            ids.append(f"s{next(self.numbers)}")
            kind, version = self.chance.choice(list(asks)), self.chance.choice(versions)
            self.asked[ids[-1]] = kind
            messages = [user("Hi"), says("How can I help?")] if greets else []
            messages += [user(self.chance.choice(asks[kind]).format(self.chance.choice(things))), says("Done.")]
            root = {"user.id": who or f"user-{ids[-1]}"}
            spans[version] += conversation(ids[-1], messages, start=self.app.now - 60, root=root)
            value = self.chance.random() >= fails(version, kind)
            outcomes.append({"service": "shop", "session_id": ids[-1], "name": "task_completed", "value": value})
        for version, own in spans.items():
            self.app.send(own, version=version)
        self.app.post("/api/signals", outcomes)
        self.app.flush()
        return ids

    def topics(self):
        return self.app.get("/api/topics", service="shop")["items"]

    def topic(self, word):
        (found,) = [topic for topic in self.topics() if word in topic["name"]]
        return found

    def notices(self):
        return [alert for alert in self.app.alerts() if alert["kind"] == "input_drift"]


@pytest.fixture
def learnt(start):
    """Starts a service, has it learn from 200 openings, and then samples as by default."""

    def learnt(asks=ASKS, things=THINGS, **config):
        app = start(topics={}, sampling={"rate": 1}, signals={"task_completed": None}, **config)
        shop = Shop(app)
        shop.serve(200, asks, things)
        app.restart(sampling={})
        return shop

    return learnt


def test_every_session_gets_its_topic_and_the_figures_lead_to_those_sessions(learnt):
    shop = learnt(prices={"model-1": {"input": 1, "output": 1}})
    app = shop.app
    assert sum(topic["share"] for topic in shop.topics()) == pytest.approx(1, abs=0.05)
    ids = shop.serve(150, fails=lambda _, kind: 0.6 if kind == "refund" else 0.05, greets=True)

    refund = shop.topic("refund")
    asked = [name for name in ids if shop.asked[name] == "refund"]
    assert len(shop.topics()) == 3 and shop.topics()[0]["id"] == refund["id"]
    assert {app.session(name)["topic"] for name in asked[:10]} == {refund["id"]}
    assert not all(app.session(name)["picked"] for name in asked[:10]) and app.session("s0")["topic"] is None
    assert (refund["sessions"], refund["share"]) == (len(asked), len(asked) / 150)
    assert refund["low"] < 0.6 < refund["high"] and refund["cost"] == pytest.approx(len(asked) * 220e-6)
    assert all("refund" in example["opening"] for example in refund["examples"]) and refund["examples"]

    among = {"service": "shop", "topic": refund["id"]}
    (problem,) = app.get("/api/problems", **among)["items"]
    (rate,) = app.get("/api/rates", **among, criterion="task_completed")["items"]
    assert (problem["title"], problem["seen"]) == ("The task is not completed", refund["failed"])
    assert rate["fail_rate"] == refund["outcomes"]["task_completed"]["fail_rate"] == refund["failed"] / len(asked)
    for wanted in ({"failed": "any"}, {"failed": "task_completed"}, {"problem": problem["id"]}):
        assert app.get("/api/sessions", **among, **wanted)["total"] == refund["failed"]
    in_sql = "SELECT sum(sessions) FROM traffic JOIN topics USING (service, topic) WHERE name = {name:String}"
    assert app.store.value(in_sql, name=refund["name"]) == len(asked)


def test_ids_and_peoples_edits_outlast_learning_again(learnt):
    shop = learnt()
    app = shop.app
    refund, password, delivery = (shop.topic(word)["id"] for word in ("refund", "password", "parcel"))
    app.post(f"/api/topics/{refund}", {"name": "Orders"})
    app.post(f"/api/topics/{delivery}", {"merged_into": refund})
    assert app.http.post(f"/api/topics/{refund}", json={"merged_into": delivery}).status_code == 400
    first_set = app.store.value("SELECT JSONExtractUInt(body, 'number') FROM record_rows WHERE kind = 'TopicSet'")

    app.restart(sampling={"rate": 1})
    shop.serve(220)
    ids = shop.serve(30)

    assert app.store.value("SELECT max(topic_set) FROM sessions") > first_set
    assert {refund, password} <= {topic["id"] for topic in shop.topics()}
    assert shop.topic("Orders")["merged"] == [delivery]
    assert all((app.session(name)["topic"] == refund) == (shop.asked[name] != "password") for name in ids)
    assert app.store.rows("SELECT id, name FROM topics WHERE topic = {id:String}", id=delivery) == [
        {"id": refund, "name": "Orders"}
    ]
    app.post(f"/api/topics/{delivery}", {"merged_into": ""})
    assert shop.topic("parcel")["id"] == delivery


def test_a_release_that_breaks_one_topic_is_rolled_back_with_its_name_and_examples(learnt):
    shop = learnt()
    shop.serve(500, versions=("1", "2"), fails=lambda *both: 0.7 if both == ("2", "refund") else 0.1)

    (alert,) = [alert for alert in shop.app.alerts() if alert["action"] == "rollback"]
    refund = shop.topic("refund")
    assert f"In the topic “{refund['name']}”, the task is not completed in" in alert["summary"]
    examples = [link.partition("/sessions/")[2].partition("?")[0] for link in alert["examples"]]
    assert [shop.app.session(name)["topic"] for name in examples] == [refund["id"]] * 3


@pytest.mark.parametrize(("greets", "decision"), [(False, "rollback"), (True, "wait")])
def test_a_topic_that_the_release_could_have_changed_only_holds_it(learnt, greets, decision):
    """The failures move to one topic, and their total stays."""
    shop = learnt()
    rates = {("1", "refund"): 0.02, ("2", "refund"): 0.6}
    shop.serve(
        600, versions=("1", "2"), greets=greets, fails=lambda *both: rates.get(both, 0.5 if both[0] == "1" else 0.21)
    )

    release = shop.app.release("2")
    assert (release["decision"], release["held"]) == (decision, greets) and "in the topic “" in release["reasons"][0]


def test_a_new_topic_is_picked_learnt_and_announced_and_steady_traffic_is_not(learnt):
    shop = learnt()
    shop.serve(400)
    assert not shop.notices()

    mixed = {f"{kind}{copy}": asks for kind, asks in ASKS.items() for copy in range(3)} | {"weather": WEATHER}
    ids = shop.serve(500, mixed)

    (notice,) = shop.notices()
    weather = shop.topic("weather")
    assert f"new topic: “{weather['name']}”" in notice["summary"] and len(notice["examples"]) == 3
    first = next(name for name in ids if shop.asked[name] == "weather")
    assert "no_topic" in shop.app.session(first)["reasons"]
    (later,) = shop.serve(1, {"weather": WEATHER})
    assert shop.app.session(later)["topic"] == weather["id"] and len(shop.notices()) == 1


def test_a_rise_that_the_mix_of_topics_explains_is_put_down_to_the_traffic(learnt):
    shop = learnt()
    fails = lambda _, kind: 0.7 if kind.startswith("refund") else 0.03  # noqa: E731
    calm = {f"{kind}{copy}": ASKS[kind] for kind in ("password", "delivery") for copy in range(4)}
    shop.serve(1000, calm | {"refund": ASKS["refund"]}, fails=fails)
    shop.serve(400, {"refund1": ASKS["refund"], "refund2": ASKS["refund"], "password": ASKS["password"]}, fails=fails)

    (drift,) = [alert for alert in shop.app.alerts() if alert["kind"] == "drift"]
    assert drift["diagnosis"]["cause"] == "traffic" and "refund" in drift["diagnosis"]["text"]
    assert any("refund" in notice["summary"] for notice in shop.notices())


def test_chinese_is_clustered_and_named(learnt):
    things = ["手机", "电脑", "平板"]
    shop = learnt(CHINESE, things)
    ids = shop.serve(20, CHINESE, things)

    names = {topic["id"]: topic["name"] for topic in shop.topics()}
    assert all(shop.asked[name] in names[shop.app.session(name)["topic"]] for name in ids)


def test_one_user_makes_no_topic_and_a_forgotten_one_leaves_nothing(start):
    shop = Shop(start(topics={}, sampling={"rate": 1}))
    shop.serve(40, {"zebra": ["My pet zebra escaped from the {} paddock"]}, who="keeper")
    few = shop.serve(10, {"weather": WEATHER[1:2]})
    shop.serve(180)
    assert not any("zebra" in topic["name"] for topic in shop.topics())

    example = shop.topic("refund")["examples"][0]["id"]
    shop.app.post("/api/forget", {"session": example})
    assert (
        example not in str(shop.topics()) + shop.app.store.value("SELECT groupArray(body) FROM record_rows").__repr__()
    )
    assert shop.topic("weather")
    shop.app.post("/api/forget", {"user": f"user-{few[0]}"})
    assert not any("weather" in topic["name"] for topic in shop.topics())
    assert "weather" not in repr(shop.app.store.rows("SELECT body FROM record_rows"))


def test_no_raw_opening_is_stored_and_the_judge_names_topics_from_keywords_alone(learnt, scripted):
    scripted.answer = lambda sent: completion('{"topic": "Money back"}' if b"refund" in sent.body else "?")
    shop = learnt(judge={"base_url": scripted.url, "model": "m"}, criteria=[{"name": "empty", "rule": "empty_reply"}])
    shop.app.restart(sampling={"rate": 1e-9, "quota": 0})
    (name,) = shop.serve(1, {"refund": ["I want a refund for the xylophone {} that I bought"]})

    assert shop.app.session(name)["topic"] == shop.topic("Money back")["id"] and shop.topic("password")
    assert "xylophone" not in tables(shop.app)
    assert len(scripted.requests) == 3 and not any(b"I want" in sent.body for sent in scripted.requests)


def test_without_its_model_sessions_go_on_and_coverage_says_so(start, tmp_path):
    shop = Shop(start(topics={"model": str(tmp_path / "nothing")}, sampling={"rate": 1}))
    shop.serve(200)
    (name,) = shop.serve(1)

    assert shop.app.session(name)["topic"] is None and not shop.topics() and shop.app.http.get("/readyz").is_success
    assert [gap["missing"] for gap in shop.app.get("/api/coverage")["items"]] == ["topic_model"]


def test_the_page_renames_merges_and_leads_to_failed_sessions(learnt, visit, page):
    shop = learnt()
    shop.serve(60, fails=lambda _, kind: kind == "refund")
    refund = shop.topic("refund")

    row = visit(shop.app, "/topics").locator("tr").nth(1)
    assert refund["name"] in row.inner_text() and "100.0%" in row.inner_text()
    row.get_by_text("Rename or merge").click()
    row.get_by_label("Name").fill("<b>Refunds</b>")
    with page.expect_navigation():
        row.get_by_role("button", name="Rename").click()
    assert "<b>Refunds</b>" in row.inner_text()
    row.get_by_role("link", name=str(refund["sessions"]), exact=True).click()
    assert page.locator("h1").inner_text() == f"Sessions {refund['sessions']}"
    assert page.get_by_label("Topic").input_value() == refund["id"]


def test_filters_by_segment_and_a_misspelt_one_is_refused(start):
    app = start(sessions={"segment": "plan"})
    for number, plan in enumerate(["free", "free", "pro"]):
        app.converse(f"s{number}", [user("Hello"), says("Hi.")], root={"plan": plan})
        app.post("/api/signals", {"service": "shop", "session_id": f"s{number}", "name": "thumbs", "value": number % 2})
    app.flush()

    assert app.get("/api/sessions", segment="free")["total"] == 2
    assert [row["failed"] for row in app.get("/api/sessions", segment="free", failed="thumbs")["items"]] == [["thumbs"]]
    assert [problem["seen"] for problem in app.get("/api/problems", segment="pro")["items"]] == [1]
    rates = app.get("/api/rates", service="shop", segment="free")["items"]
    assert [(rate["scored"], rate["fail_rate"]) for rate in rates if rate["scorer"] == "signal"] == [(2, 0.5)]
    for path in ("/api/sessions", "/api/rates", "/api/problems", "/api/series", "/api/topics"):
        refused = app.http.get(path, params={"segmnt": "free"})
        assert refused.status_code == 400 and "segmnt" in refused.text
    assert app.http.get("/api/releases/shop/1.0", params={"segmnt": "free"}).status_code == 200


def test_the_overview_sets_a_period_against_the_one_before(start):
    app = start(prices={"model-1": {"input": 1000, "output": 0}})
    for name, days_ago in (("old", 1.2), ("new", 0.1), ("newer", 0)):
        app.converse(name, [user("Hello"), says("Hi.")], start=app.now - 60 - days_ago * 86400)
    app.post("/api/signals", {"service": "shop", "session_id": "new", "name": "task_completed", "value": 0})
    app.flush()

    text = app.http.get("/?days=1").text
    assert '<b>50.0%</b><span class="quiet small">0.0% in the period before' in text
    assert '<b>$0.2000</b><span class="quiet small">$0.1000 in the period before' in text


def test_a_new_template_that_moves_sessions_between_topics_rolls_nothing_back(learnt):
    shop = learnt()
    shop.app.restart(monitor={"delay": 0})
    hard = {"hard": ASKS["delivery"], "easy": ASKS["password"]}
    moved = {"hard": ASKS["password"], "easy": ASKS["password"]}
    for _ in range(6):
        for version, asks in (("1", hard), ("2", moved)):
            shop.app.now -= 300 * (version == "2")
            shop.serve(50, asks, versions=(version,), fails=lambda _, kind: 0.7 if kind == "hard" else 0.02)

    release = shop.app.release("2")
    assert (release["decision"], release["hold"]) == ("wait", "prompted_topic")


def test_a_dissolved_topics_name_leaves_the_alerts(learnt):
    shop = learnt()
    shop.app.restart(sampling={"rate": 1})
    shop.serve(
        300, {f"{kind}{copy}": asks for kind, asks in ASKS.items() for copy in range(2)} | {"weather": WEATHER[1:2]}
    )
    assert "weather" in shop.notices()[0]["summary"]
    for name in [name for name, kind in shop.asked.items() if kind == "weather"]:
        remove = shop.app.service.hasher.session_id(name)
        mark(shop.app.store, [mark_of(SessionKey("shop", "production", remove))], FOREVER, shop.app.now)
    remove_erased(shop.app.store)
    assert "weather" not in repr(shop.app.store.rows("SELECT body FROM record_rows"))


def test_a_limit_on_latency_is_an_outcome_too(start):
    app = start(signals={"latency": {"threshold": 10}})
    app.converse("slow", [user("Hello"), says("Hi.")], step=20)
    app.converse("quick", [user("Hello"), says("Hi.")])
    app.flush()
    assert app.get("/api/sessions", failed="latency")["total"] == app.get("/api/problems")["items"][0]["seen"] == 1
    assert app.get("/api/rates", criterion="latency")["items"][0]["fail_rate"] == 0.5
