"""Payment messages, addresses abroad, chat, and the things that are called after people."""

import re

import pytest

from tests.samplers.test_deidentify import RULES, masker, shape


@pytest.fixture(scope="module")
def with_model():
    return masker(model="dslim/distilbert-NER")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("BPR*C*10*C*ACH*CCP*01*1*DA*73019284~", "BPR*C*10*C*ACH*CCP*01*1*DA*<BANK>~"),
        ("NM1*IL*1*QUARTEY*ABENA****34*401927736~", "NM1*IL*1*<NAME>*<NAME>****34*<ID>~"),
        ("COM+00441130496021:TE'", "COM+<PHONE>:TE'"),
        ("8=FIX.4.4|11=A77|1=40917726|55=IBM|", "8=FIX.4.4|11=A77|1=<BANK>|55=IBM|"),
        (":59:/00917736\nTAVITA LEOTA\n", ":59:/<BANK>\n<NAME> <NAME>\n"),
        (":86:/NAME/OKSANA HRYTSENKO/REMI/RENT", ":86:/NAME/<NAME> <NAME>/REMI/RENT"),
        (":86:/NAME/NORTH TRADING LTD/REMI/RENT", ":86:/NAME/NORTH TRADING LTD/REMI/RENT"),
        ("PID|1||77||MBEKI^THANDEKA||", "PID|1||77||<NAME>^<NAME>||"),
        ("paid from 06-0541-0738291-00", "paid from <BANK>"),
        ("Calle de Toledo 40, 4º C", "<ADDRESS>, <ADDRESS>"),
        ("Keeper's note: Ivy Cottage, Pound Lane", "Keeper's note: <ADDRESS>"),
        ("National ID 512-40-7731", "National ID <ID>"),
        ('b.sortCode("20-45-77")', 'b.sortCode("<BANK>")'),
        ('password: "open the 7 doors", role: x', 'password: "<SECRET>", role: x'),
        ('MAPS_KEY = "9f41c07be2d54a68b1c3e0a7"', 'MAPS_KEY = "<SECRET>"'),
        ("   ssn   age  size\n0  509318842   1  2", "   ssn   age  size\n0  <ID>   1  2"),
        ('{"device": "Sarah Johnson\'s phone"}', '{"device": "<NAME> <NAME>\'s phone"}'),
        ('{"reference": "Sarah Johnson rent"}', '{"reference": "<NAME> <NAME> rent"}'),
        ("my name is fintan spindle, hello", "my name is <NAME> <NAME>, hello"),
        ("ask for mrs banks tomorrow", "ask for mrs <NAME> tomorrow"),
        ("it opens with Acorn&Frost19.", "it opens with <SECRET>."),
        ("the bot runs with key zQ4mB81xLp7Ty3Vw0Ce6RdKs92Hn today", "the bot runs with key <SECRET> today"),
        ("it reads SMITH751084JD9AB here", "it reads <ID> here"),
        ("pay GB00NWBK60161331926819 now", "pay <BANK> now"),
        ("<ACCTID>400172639<ACCTTYPE>X", "<ACCTID><BANK><ACCTTYPE>X"),
        ("my maiden name is chandler if that helps", "my maiden name is <NAME> if that helps"),
        ("订单里留的13900170245打不通", "订单里留的<PHONE>打不通"),
        ("客户欧阳来电投诉", "客户<NAME>来电投诉"),
        ("令狐总找您", "<NAME>总找您"),
        ("住户钟小满和卞国强昨天来电", "住户<NAME>和<NAME>昨天来电"),
        (
            "Agent: Your account number?\nCaller: 70419928. Thanks",
            "Agent: Your account number?\nCaller: <BANK>. Thanks",
        ),
        ("Service number (BSN): 204817736", "Service number (BSN): <ID>"),
        ("黄金凤来电投诉", "<NAME>来电投诉"),
        ("my son Marcin is coming", "my son <NAME> is coming"),
    ],
)
def test_is_masked(text, masked, with_model):
    assert shape(text, with_model) == masked


@pytest.mark.parametrize(
    "text",
    [
        "After that the agent will not be able to change it.",
        "You have two orders in your account: #W1200457 and #W8800123.",
        "Your bookings are ZK4P2Q, RQWZXT, HBTU7C.",
        "It was signed on 3 August 2021, and is due on Sunday.",
        "We hold Morgan Stanley and Philip Morris.",
        "It was audited by Wilson Baker LLP.",
        '{"@context": "https://schema.org", "@type": "Offer"}',
        "I want to change the T-Shirt for a V-Neck.",
        '{"name": "T-Shirt", "range": "Volunteers!A1:D4"}',
        "my last name is misspelt on the ticket",
        "帮我查物流，再查天气",
        "Please give your full name  and the address  for this order.",
        "Adviser: I'm sorry about that.",
        '{"query": "nike airmax", "product": "Levi\'s Jeans"}',
        "Deleted 1 duplicate row.",
        "booking#ZK4P2Q, flags&0x0F00, Windows 11, 2021 Edition",
        'License: Apache-2.0, cache_key = "9f41c07be2d54a68b1c3e0a79f41c07b"',
        "If the last name is empty, stop at 10:25:123456.",
        "高峰时段不要吃布洛芬",
        "await page.goto(url)",
        "<table><tr><th>Passport</th><th>Age</th></tr><tr><td>-</td><td>4</td></tr></table>"
        "<table><tr><td>SKU-88120</td><td>2</td><td>3</td></tr></table>",
    ],
)
def test_stays(text, with_model):
    assert shape(text, with_model) == text


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["Passenger John Smith flight UA 455"], ["John", "Smith"]),
        (["My name is Sarah Johnson Room 214"], ["Sarah", "Johnson"]),
        (["Hi, I'm Grant Thornton"], ["Grant", "Thornton"]),
        (["my password is xK9&mP2=vL8q"], ["xK9", "vL8q"]),
        (["name,dob,Do you agree to the terms?\nAnn Lee,1985-03-12,yes"], ["1985"]),
        (["id,passport,note\n7,X1234567,lost, reissued"], ["X1234567"]),
        (["Name,Phone / Mobile,DOB\nAnn Lee,-,1985-03-12"], ["1985"]),
        (['{"full_name": "Maria Elena Bank"}'], ["Maria", "Bank"]),
        (['{"author": "Sparrow"}', "Please ask Sparrow to call me."], ["Sparrow"]),
        (["I want a cricket bat.", "It is a gift for my daughter Cricket, please wrap it."], ["Cricket"]),
        (["客户王伟发来消息"], ["王", "伟"]),
        (["Villa 12 Ocean View"], ["12", "Ocean"]),
        (["<table><tr><th>Passport<th>Age<tr><td>-<td>4</table><table><tr><td>X1234567<td>2</table>"], ["X1234567"]),
    ],
)
def test_no_sign_of_a_thing_or_of_prose_lets_a_value_through(texts, values, with_model):
    masked = re.sub(r"<[A-Z]+_\w{4}>", "", " ".join(with_model.mask("s", texts)))
    assert [value for value in values if value in masked] == []


def test_a_name_that_the_model_takes_for_a_company_is_masked(with_model):
    assert shape("Ltd  ABN 53\n\nPanagiota Vlachopoulou   Employee", with_model).endswith("<NAME> <NAME>   Employee")


@pytest.mark.parametrize(
    "text", ["token " + "1" * 50_000 + "a" * 50_000, "艾力·买买提，" * 15_000], ids=["a long key", "dotted names"]
)
def test_a_long_text_ends(text):
    """Anything worse than linear would not come back at this length."""
    assert "x@example" not in RULES.mask("s", [text + " x@example.com"])[0]


def test_a_known_surname_takes_its_initials_with_it():
    _, later = RULES.mask("s", ['{"last_name": "Quorn"}', "Signed, B. T. Quorn"])
    assert later.count("<NAME_") == 3


def test_the_model_is_not_asked_about_a_word_that_the_session_uses_as_one(with_model, monkeypatch):
    asked = []
    monkeypatch.setattr(with_model._model, "predict", lambda sentence, _: asked.append(sentence) or {})
    with_model.mask("s", ["I want the Kettle back."])
    assert len(asked) == 1
    with_model.mask("s", ["My kettle broke today.", "I want the Kettle back."])
    with_model.mask("s", ['{"product": "Kettle"}', "I want the Kettle back."])
    assert len(asked) == 1
    with_model.mask("s", ["It is a brown one today.", "I want to see Brown about it."])
    assert len(asked) == 2


@pytest.mark.parametrize(
    "text",
    [
        "Each parcel is weighed at the depot.",
        "Ah, that explains the delay.",
        "Refunds reach the card within a week.",
        "The flight leaves on May 14 in the morning.",
        "We have a shop in Seattle as well.",
        "It was sent from Denver, CO last night.",
        "Your grill is on its way.",
        "This is the one that you chose (Price: $20).",
    ],
)
def test_the_model_is_not_asked_about_a_word_that_its_neighbours_explain(text, with_model, monkeypatch):
    asked = []
    monkeypatch.setattr(with_model._model, "predict", lambda sentence, _: asked.append(sentence) or {})
    assert with_model.mask("s", [text]) == [text] and not asked


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Ah Kow asked for the invoice.", "Kow"),
        ("May said that she would call back.", "May"),
        ("Please check in Nguyen and his son.", "Nguyen"),
        ("The parcel is for the okonjo family next door.", "okonjo"),
        ("Marvellous will pick up the parcel.", "Marvellous"),
        ("Manning said that he would pay.", "Manning"),
        ("Patience: she told me that it was paid.", "Patience"),
    ],
)
def test_it_is_still_asked_where_the_same_signs_may_go_with_a_name(text, name, with_model, monkeypatch):
    asked = []
    monkeypatch.setattr(with_model._model, "predict", lambda sentence, _: asked.append(sentence) or {})
    (masked,) = with_model.mask("s", [text])
    assert name not in masked or name.title() in "".join(asked)


def test_two_long_sentences_are_parted_after_a_figure_but_not_after_a_title(with_model, monkeypatch):
    asked = []
    monkeypatch.setattr(with_model._model, "predict", lambda sentence, _: asked.append(sentence) or {})
    second = " We sent it by post some days ago to St. Quillon."
    with_model.mask("s", ["With the wrapping and the stamps it costs $12.50." + second])
    assert asked == [second]


@pytest.mark.parametrize("name", ["Smith", "Wang", "Khan", "Murphy"])
@pytest.mark.parametrize(
    "text",
    [
        "My order number is 48213. {}",
        "Please look at my order. {}",
        "She was seen by {}, MD on Tuesday.",
        "I spoke to {}, IT support, about it.",
        "It was approved by {} (CEO) last week.",
    ],
)
def test_a_name_is_masked_as_a_signature_and_before_a_title(text, name, with_model):
    assert shape(text.format(name), with_model) == text.format("<NAME>")
