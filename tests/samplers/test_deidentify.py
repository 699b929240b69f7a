import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samplers.config import DeidentifyConfig
from samplers.keys import Hasher
from tests.support import takes_long
from tests.support.servers import cli
from tracejury.common.masking import load_masker


def masker(**config):
    if config.get("model", "none") != "none":
        takes_long()
    return load_masker(DeidentifyConfig(**{"model": "none"} | config), Hasher(b"key"))


RULES = masker()


def shape(text, using=RULES):
    return re.sub(r"_[0-9a-f]{4}>", ">", using.mask("s", [text])[0])


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("pay with 2221 0000 0000 0009 12/29", "pay with <CARD> 12/29"),
        ("2223003122003222", "<CARD>"),
        ("Please refund this order: 4111-1111-1111-1111", "Please refund this order: <CARD>"),
        ("Invoice: DE89370400440532013000", "Invoice: <BANK>"),
        ("Call me about my order: 415-555-0172", "Call me about my order: <PHONE>"),
        ("role,ssn,x\nManager,unknown,y\nClerk,509318842,z", "role,ssn,x\nManager,unknown,y\nClerk,<ID>,z"),
        ("store:\n  id: 4\nname: Sarah Johnson", "store:\n  id: 4\nname: <NAME> <NAME>"),
        ("Company:\nName: Sarah Johnson", "Company:\nName: <NAME> <NAME>"),
        ("Store: Maria Lopez called", "Store: <NAME> <NAME> called"),
        ("Name: ____Yusuf Karaman____", "Name: ____<NAME> <NAME>____"),
        ("我的卡4111111111111111丢了", "我的卡<CARD>丢了"),
        ("请打１３８１２３４５６７８找我", "请打<PHONE>找我"),
        (r"card:\n4111111111111111\ncall\n415-555-0142", r"card:\n<CARD>\ncall\n<PHONE>"),
        ("from 2001:db8::1 and ::1 and 10.1.2.3.", "from <IP> and ::1 and <IP>."),
        ('{"phone": 4155550142, "other": 13812345678}', '{"phone": "<PHONE>", "other": "<PHONE>"}'),
        ('{"a@example.com": 1}', '{"<EMAIL>": 1}'),
        (r'{"body": "{\"tel\": 4155550142}"}', r'{"body": "{\"tel\": \"<PHONE>\"}"}'),
        (r'{"note": "\u6211\u53eb\u738b\u5c0f\u660e"}', r'{"note": "\u6211\u53eb<NAME>"}'),
        ("{'first_name': 'Zed', 'ok': True}", "{'first_name': '<NAME>', 'ok': True}"),
        (
            'Error: {"password": "open sesame", "user": {"name": "Zed Qu',
            'Error: {"password": "<SECRET>", "user": {"name": "<NAME> <NAME>',
        ),
        ("GET /u?e=a.b%40example.com&api_key=abc123def456", "GET /u?e=<EMAIL>&api_key=<SECRET>"),
        ("my password is hunter2!, key sk-abc123def456ghi789jkl", "my password is <SECRET>, key <SECRET>"),
        ("postgres://app:s3cret@db/x", "postgres://<SECRET>@db/x"),
        ("IBAN DE89 3704 0044 0532 0130 00 was it", "IBAN <BANK> was it"),
        ("SSN 123-45-6789, passport no. X1234567", "SSN <ID>, passport no. <ID>"),
        ("born on 5 March 1990, flying 2024-05-20", "born on <BIRTHDATE>, flying 2024-05-20"),
        (
            "Ship to 12 Elm Street, Apt 4, Springfield, IL 62704.",
            "Ship to <ADDRESS>, <ADDRESS>, <ADDRESS>, <ADDRESS> <POSTCODE>.",
        ),
        ("i live at 12 elm street ok", "i live at <ADDRESS> ok"),
        ("my name is zed quorn and i need help", "my name is <NAME> <NAME> and i need help"),
        ("身份证110101199003071234，微信abc_12345", "身份证<ID>，微信<USERNAME>"),
        ("寄到北京市朝阳区建国路88号3单元502，收件人李小龙", "寄到<ADDRESS>，收件人<NAME>"),
    ],
)
def test_is_masked(text, masked):
    assert shape(text) == masked


STAYS = [
    "at 1700000000006 or 1700000000 or 2024-05-15 15:00:00 or 2024-05-15T15:00:00.123+08:00",
    "Order #W2378156, item ID: 7706410293, order 112-1234567-1234567, tracking number 4111111111111",
    "It costs $1,234.56, or 59.90 each; 1023 - 62 - 500 = 461; version 1.2.3.4",
    '{"order_id": 4532015112830366, "product_id": "6086499569", "created_at": 1700000000006, "price": 4155550.14}',
    '{"name": "Desk Lamp", "options": {"color": "brown", "size": "XL"}, "city": "Charlotte"}',
    '{"email": "sent", "card": "visa"}',
    "Flight HAT136 leaves at 7 PM from Gate 12. Please reset your password before then.",
    "id 123e4567-e89b-12d3-a456-426614174000 and std::vector",
    "订单号4532015112830366，共199元，谢谢，用支付宝付的",
    "<EMAIL_3fa1> was masked before",
]


@pytest.mark.parametrize("text", STAYS)
def test_stays(text):
    assert RULES.mask("s", [text]) == [text]


def test_a_value_has_one_placeholder_in_its_session_and_another_elsewhere():
    texts = [
        "I am zed_quorn_9620, ZedQuorn, on +1 415-555-0142",
        '{"first_name": "Zed", "last_name": "Quorn", "n": 4155550142}',
    ]
    prose, record = RULES.mask("s", texts)
    given, family, phone = json.loads(record).values()
    assert prose == f"I am {given}_{family}_9620, {given}{family}, on {phone}" and given != family
    assert RULES.mask("other", texts)[1] != record


def test_thousands_of_values_get_as_many_placeholders():
    (masked,) = RULES.mask("s", [" ".join(f"user{n}@example.com" for n in range(3000))])
    assert len(set(masked.split())) == 3000


@pytest.mark.parametrize(
    "text",
    ["欧阳先生您好", "投保人欧阳。", "本案当事人尉迟", "诸葛女士的订单已发出", "我是欧阳，订单没到", "欧阳说他不要了"],
)
def test_a_surname_of_two_characters_by_itself(text):
    (masked,) = RULES.mask("s", [text])
    assert not {"欧", "阳", "尉", "迟", "诸", "葛"} & set(masked)


def test_a_question_labels_its_answer():
    texts = [
        "What is your phone number?",
        "4155550142",
        "And the order number?",
        "7706410293",
        "Date of birth?",
        "1990-04-05",
    ]
    assert [text.startswith("<") for text in RULES.mask("s", texts)[1::2]] == [True, False, True]


def test_a_name_that_is_a_word_is_chased_into_lower_case_only_from_a_personal_field():
    assert RULES.mask("s", ["My name is Ann Brown.", "a brown jacket"])[1] == "a brown jacket"
    record, said = RULES.mask("s", ['{"last_name": "Price", "price": 5}', "put it under price"])
    assert '"price": 5' in record and "price" not in said


def test_users_add_patterns_and_allow_lists():
    custom = masker(
        patterns={"member": r"member (M-\d+)"}, allow=["Help@Shop.example"], allow_patterns=[r"800-555-\d{4}"]
    )
    text = "member M-12345: help@shop.example, 800-555-0100, other@shop.example"
    assert shape(text, custom) == "member <MEMBER>: help@shop.example, 800-555-0100, <EMAIL>"


@pytest.mark.parametrize(
    "unit",
    [
        ".",
        "a.",
        "1",
        "1 ",
        "1.",
        "A ",
        "@",
        ":",
        '{"',
        "\\",
        "王",
        "路1",
        "password ",
        "a-",
        "Ab Cd 1, ",
        "<a>",
        '<a b="',
        "a|",
        "a,b\n",
        "name: ",
        "values (",
        "', ",
        "A. ",
        "AAA, ",
        "hi ",
        "**",
        "a  ",
        "name,",
        "<tr><td>",
        "(",
        "haha",
        "[",
    ],
)
def test_long_runs_end(unit):
    """Anything worse than linear would not come back at this length."""
    assert RULES.mask("s", [unit * (100_000 // len(unit)) + " \n x@example.com"])[0].count("x@example") == 0


PLANTED = ["a.b@example.com", "+44 20 7946 0958", "4111 1111 1111 1111", "13812345678", "2001:db8::7"]
filler = st.text(st.sampled_from('ab 的"\\\n\t😀é{}[],'), max_size=8)
planted = st.builds(lambda a, value, b: f"{a} {value} {b}", filler, st.sampled_from(PLANTED), filler)
json_values = st.recursive(
    planted | filler | st.sampled_from([13812345678, 7, 1.5, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["k", "phone", "note", "a.b@example.com"]), inner, max_size=3)
        | st.builds(lambda value, escape: json.dumps({"in": value}, ensure_ascii=escape), inner, st.booleans())
    ),
    max_leaves=8,
)


@given(json_values, st.booleans())
def test_json_stays_valid_at_every_depth_and_nothing_planted_is_left(json_value, escape):
    def check(value):
        if isinstance(value, str) and value.startswith('{"in": '):
            check(json.loads(value))
        elif isinstance(value, dict):
            check(list(value.values()))
        elif isinstance(value, list):
            for inner in value:
                check(inner)

    (masked,) = RULES.mask("s", [json.dumps({"in": json_value}, ensure_ascii=escape)])
    check(masked)
    assert not any(value in masked for value in PLANTED)


@given(st.text(max_size=60))
def test_any_text_gives_spans_in_order_inside_it(text):
    edges = [edge for item in RULES.find("s", [text])[0] for edge in (item.start, item.end)]
    assert edges == sorted(edges) and all(0 <= edge <= len(text) for edge in edges)


def test_the_model_finds_names_that_no_rule_knows_and_leaves_things_alone():
    full = masker(model=DeidentifyConfig().model)
    text = "Yesterday Oluwadamilare Brzezinski said that the Desk Lamp flew from Austin to Paris."
    assert shape(text, full) == "Yesterday <NAME> <NAME> said that the Desk Lamp flew from Austin to Paris."
    assert full.mask("s", STAYS) == STAYS


def test_an_item_of_a_list_does_not_explain_a_name_away():
    text = '["saffron", "blue"] Saffron called about the order.'
    assert "<NAME> called" in shape(text, masker(model=DeidentifyConfig().model))


def test_redact_gives_offsets_into_its_input_and_names_a_bad_line(tmp_path):
    (tmp_path / "tracejury.yaml").write_text("deidentify: {model: none}")
    result = cli("redact", input='\ufeff{"text": "😀 a@example.com"}\r\n\r\n{"txt": 1}\r\n', cwd=tmp_path)
    good, bad = map(json.loads, result.stdout.splitlines())
    assert good["spans"] == [{"start": 2, "end": 15, "type": "EMAIL"}] and good["text"].startswith("😀 <EMAIL_")
    assert (result.returncode, bad["text"]) == (1, None) and "line 3" in result.stderr
