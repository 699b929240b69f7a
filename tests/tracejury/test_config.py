import pytest

from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.config.loading import load_config


def load(tmp_path, text):
    path = tmp_path / "c.yaml"
    path.write_bytes(text.encode())
    return load_config(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nsampling: {rate: 5}", "line 2: sampling.rate: Input should be less than or equal to 1"),
        ("sessions:\n  idle: soon", "line 2: sessions.idle: Invalid duration soon"),
        (
            "criteria:\n- name: a\n  rule:\n    tool_order: {first: x}",
            "line 4: criteria[0].rule.tool_order.then: Field req",
        ),
        ("criteria:\n- {name: a, rule: empty_repl}", "line 2: criteria[0].rule.empty_repl: unknown key (did you mean"),
        ("criteria:\n- {name: a}", "line 2: criteria[0]: give either `rule` or `judge`"),
        ("sampling: {rate: 1}\nsampling: {}", "line 2: `sampling` is given twice"),
        ("judge:\n  api_key: ${NOT_SET_ANYWHERE}", "line 2: the environment variable NOT_SET_ANYWHERE is not set"),
        ("a: [1\nb: 2", "line 2: not valid YAML"),
        ("- 1", "line 1: the file: expected keys and values"),
    ],
)
def test_an_error_names_its_key_and_line(tmp_path, text, message):
    with pytest.raises(UserError) as error:
        load(tmp_path, text)
    assert message in str(error.value)


def test_the_environment_stays_text_and_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", 'x"\nsampling: {rate: 1} #')
    config = load(tmp_path, 'judge: {base_url: "http://localhost/v1", model: m, api_key: "${KEY}"}')
    assert config.judge.api_key.get_secret_value() == 'x"\nsampling: {rate: 1} #'
    assert config.sampling.rate == 0.05 and 'x"' not in repr(config)


def test_a_bom_crlf_and_blank_lines_change_nothing(tmp_path):
    assert load(tmp_path, "\ufeff\r\nsessions:\r\n\r\n  idle: 90s\r\nalerts:\r\n").sessions.idle == 90
    assert load(tmp_path, "# nothing yet\n") == Config()
