"""Masking of other languages, typed chat, speech, code and encoded data."""

import base64
import json
import random

import pytest

from ingest.providers.blobs import without_blobs
from samplers.config import DeidentifyConfig
from samplers.deidentify.masker import Masker
from samplers.deidentify.speech import written_forms
from samplers.keys import Hasher
from tests.support import FIXTURES
from tracejury.common.masking import load_masker

HASHER = Hasher(b"k" * 32)
RULES = Masker(DeidentifyConfig(), HASHER)
SHAPES = [json.loads(line) for line in (FIXTURES / "masking/speech-and-code.jsonl").read_text().splitlines()]
GERMAN = "Ich bin geboren am 03.07.1961, mein Passwort ist Sonne77blume."
SECRET = b"This is Marguerite Okonkwo, password hunter2secret. Can you help??? >>>\n"


def masked(*texts):
    return RULES.mask("s", texts)


@pytest.mark.parametrize("row", SHAPES, ids=lambda row: row["about"])
def test_speech_and_code(row):
    (text,) = masked(row["text"])
    assert not [value for value in row["absent"] if value in text]
    assert all(value in text for value in row["present"]), text


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", GERMAN),
        ("es", "mi contraseña es gato123"),
        ("fr", "je suis né le 3 mars 1980"),
        ("ru", "Дата рождения 12.05.1984, паспорт 4509 123456"),
        ("ja", "佐々木美咲と申します。"),
        ("ko", "제 이름은 김민준입니다."),
        ("de", "<p>Mein Passwort ist sonne77blume, und meine Mail ist jb_61@web.de</p>"),
        ("pt", "Olá, paguei R$ 150 e minha senha é flor2024"),
        ("fr", "mon mot de passe est chat123"),
        ("ja", "氏名：佐々木美咲 生年月日：1984年5月12日 住所：東京都新宿区西新宿2-8-1"),
        ("es", "I tried to log in with the details but my mom says la contraseña es gato123 y nació el 03/07/1961"),
        ("und", "jina langu ni wanjiku kamau na nenosiri langu ni simba123 nilizaliwa 12/05/1984"),
        ("hi", "मेरा नाम राहुल है"),
    ],
)
def test_another_language_is_withheld(language, text):
    assert masked(text, json.dumps({"note": text})) == [
        notice := f"<WITHHELD: in language {language}>",
        json.dumps({"note": notice}),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "My name is 김민준 and I want a refund.",
        "Please ship it to Maika van de Noort. Merci beaucoup!",
        "This fails and I do not know why:\nsudo apt install libssl nginx redis",
        "The angle is π/2 ¯\\_(ツ)_/¯",
        "thx, pls chek my acount",
        "我的快递什么时候到？",
        "外卖怎么还不到 银泰中心C座19层前台 都一个钟头了",
        "wrong person?? im not stephanie im stefan",
    ],
)
def test_a_name_code_or_a_typo_withholds_nothing(text):
    (result,) = masked(text)
    assert "WITHHELD" not in result and "김민준" not in result


def test_only_the_foreign_sentence_of_an_english_message_is_withheld():
    (text,) = masked(f"Please translate this letter, which I got from my landlord and cannot read.\n{GERMAN}")
    assert text.startswith("Please translate this letter") and "Sonne" not in text and "1961" not in text


def test_a_foreign_conversations_short_answers_and_echoes_are_withheld_in_later_turns_too():
    record = '{"hint": "Sonne77blume", "status": "pending", "geburtstag": "4.7.61", "order_id": "W12345"}'
    first = RULES.read("s", [GERMAN])
    answer, echo, english = RULES.mask("s", ["4432", record, "The order was not found."], first.fingerprints)
    assert "4432" not in answer and english == "The order was not found."
    assert [key for key, value in json.loads(echo).items() if value[0] != "<"] == ["status", "order_id"]


def test_a_language_can_be_opted_in_to_with_the_rules_or_a_model():
    text = "Gestern hat Angela Schwarzkopf mir an ann@example.com geschrieben."
    for languages, has_the_name in ({"de": "best_effort"}, None), ({"*": "dslim/distilbert-NER"}, False):
        masker = load_masker(DeidentifyConfig(model="none", languages=languages), HASHER)
        german, russian = (masker.mask("s", [said])[0] for said in (text, "Мой пароль очень простой"))
        assert "geschrieben" in german and "ann@" not in german and ("WITHHELD" in russian) == ("de" in languages)
        assert has_the_name is None or "Schwarzkopf" not in german


def test_digits_of_any_script_are_read():
    assert masked("call me on ٠٥٠١٢٣٤٥٦٧ please")[0].startswith("call me on <PHONE_")


def test_a_secrets_shape_stays_suspect_once_it_was_asked_for():
    before, *_, later = masked("I have 5521 of them", "Your PIN?", "Hm.", "And your name?", "oh it's 9431 or 3100")
    assert before == "I have 5521 of them" and later.count("<SECRET_") == 2
    asked = RULES.read("s", ["What is your PIN?"]).fingerprints
    kept = "flight 9480, order number 77412, $1200 in 2024"
    assert (
        RULES.mask("s", [kept, "try 0314"], asked)[0] == kept and "0314" not in RULES.mask("s", ["try 0314"], asked)[0]
    )
    assert RULES.mask("s", ["What is your ride id?", "it is 4821"], asked)[1] == "it is 4821"


@pytest.mark.parametrize(
    ("question", "answer", "value"),
    [
        ("What was the name of your first pet?", "I believe it was biscuit.", "biscuit"),
        ("What is your mother's maiden name?", "baker", "baker"),
        ("What was the name of your first pet?", "my dog was called biscuit", "biscuit"),
        ("What is your password?", "correct horse battery staple", "horse"),
        ("Please enter the 6-digit code we just sent to your phone.", "482913", "482913"),
        ("Hello?", "94110 is my zip code", "94110"),
        ("Hello?", "sw1a 1aa, that's the postcode", "1aa"),
        ("Hello?", "2000 is the new zip code where the package should go, thanks a lot for helping", "2000"),
        ("Hello?", "100086是我的邮编", "100086"),
        ("Your PIN?", "I typed in 9431 but it failed", "9431"),
        ("Your PIN?", "ok here it is:9431,3100", "3100"),
        ("Hello?", "my date of birth is three nine nineteen eighty", "eighty"),
        ("Hello?", "born on the ninth of march eighty five", "five"),
        ("Hello?", "last name is spelled B, E, double N, E, double T", "double"),
        ("Hello?", "my social is five three six... nine zero... four three nine nine", "four"),
        ("Hello?", "my password is Blue(sky)42", "sky"),
        ("Hello?", "DB_PASSWORD=MY_SUPER_SECRET", "SUPER"),
        ("Hello?", "X-Forwarded-For: 24.12.9.130", "130"),
        ("Hello?", "see /var/home/jsmith/x", "jsmith"),
        ("Hello?", "see ~jsmith/x", "jsmith"),
        ("Hello?", "see projects/-Users-jsmith-code-app", "jsmith"),
        ("May I have your name?", "rose", "rose"),
        ("What's your phone number?", "four one five, double five five, twenty six seventy one", "seventy"),
        ("Your last name?", "it's k o w a l s k i", "w a l"),
    ],
)
def test_an_answer_is_masked_however_ordinary(question, answer, value):
    assert value not in masked(question, answer)[1]


@pytest.mark.parametrize(
    ("question", "value"),
    [
        ("What is your password?", "P@ssw0rd99"),
        ("What is your mother's maiden name?", "Baker"),
        ("What is your date of birth?", "March 9, 1980"),
        ("What is your passport number?", "K8842019"),
    ],
)
def test_an_answer_may_come_a_turn_later(question, value):
    assert masked(question, "Let me look.", "Take your time.", value)[3].startswith("<")


@pytest.mark.parametrize(
    ("text", "is_masked"),
    [
        ("536904399 is my social", True),
        ("Here's my social, 536904399.", True),
        ("my social 536904399", True),
        ("my social media post 536904399 is gone", False),
    ],
)
def test_my_social_is_a_label_unless_it_qualifies_a_noun(text, is_masked):
    assert ("536904399" not in masked(text)[0]) == is_masked


@pytest.mark.parametrize(
    "texts",
    [
        ["Can you pin the version of requests?", "It listens on 8080, see RFC 7231"],
        ["Is the zip file ready?", "It has 52000 rows"],
        ["Can you change my zip code?", "It is for order 52114, which cost $12000"],
        ["What is your zip code?", "94110", "Thanks.", "I earn 85000 a year, and SKU 483920 is in stock"],
        ["fix my password hashing", "use sha256 and base64"],
        ["What is your PIN?", "I forgot it.", "Which ride do you want to cancel?", "88213", "It is flight UA 1234"],
        ["Hello, how can I help you today?", "helo i ned hlep wiht my ordr", "What is the number?", "W1234567"],
        [
            "src/components/Users/UserList.tsx",
            "com/Example/MyApp/Services/UserAPI/HTTPClientFactory/JSONRPCHandlerImplV2",
        ],
    ],
)
def test_harmless_text_stays(texts):
    assert masked(*texts)[-1] == texts[-1] and masked(*texts)[-2] == texts[-2]


def test_a_personal_fields_value_is_masked_in_later_turns_however_short():
    known = RULES.read("s", ['{"cvv": "737", "last_name": "Long"}']).fingerprints
    (text,) = RULES.mask("s", ["it ends in 737, under long, for 7370 points"], known)
    assert text.count("<") == 2 and "7370" in text


def test_any_digits_survive_being_spoken():
    chance = random.Random(3)
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    for _ in range(200):
        digits = "".join(chance.choices("0123456789", k=chance.randint(3, 16)))
        spoken = "".join(
            chance.choice([words[int(digit)], digit]) + chance.choice([" ", ", ", "-"]) for digit in digits
        )
        assert [form for *_, form in written_forms(f"it is {spoken[:-1].rstrip(',')}.")] == [digits], spoken


@pytest.mark.parametrize("encode", [base64.encodebytes, base64.urlsafe_b64encode, base64.b32encode, base64.b16encode])
@pytest.mark.parametrize("size", [30, 300, 3000])
def test_nothing_encoded_is_left(encode, size):
    blob = encode((SECRET * 50)[:size]).decode()
    for text in (f"Here it is:\n{blob}", json.dumps({"content": blob})):
        (result,) = masked(without_blobs(text))
        assert not any(blob[at : at + 16] in result for at in range(len(blob) - 16))


def test_hashes_paths_and_lists_are_not_taken_for_encoded_data():
    commit = "814f85b2c9d1e0aa7731b2c9d1e0aa7731b2c9d1"
    for text in (
        f"{commit}{commit[:24]}\n" * 20,
        "src/Components/Button2/internationalization_helper/" * 3,
        "-" * 2000,
    ):
        assert masked(without_blobs(text)) == [text]


def test_an_identifier_loses_only_what_is_certainly_personal():
    for name in ("claude-sonnet-4-5", "anthropic.claude_haiku_4", "ask_alice", "Hermes-3"):
        assert RULES.mask_identifier(name) == name
    assert "ann@" not in RULES.mask_identifier("mail:ann@example.com")
