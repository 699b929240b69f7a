import re

import jsonschema
import pytest
import yaml

from tests.support import ROOT
from tracejury.common.errors import UserError
from tracejury.config import Config
from tracejury.config.loading import load_config
from tracejury.config.reference import config_schema, reference_page, schema_text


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


def test_did_you_mean_keeps_to_the_section(tmp_path):
    with pytest.raises(UserError, match=r"sampling\.idel: unknown key$"):
        load(tmp_path, "sampling: {idel: 5}")
    with pytest.raises(UserError, match="did you mean `idle`"):
        load(tmp_path, "sessions: {idel: 5}")


def test_the_built_in_rubric_is_added_to_changed_and_cut(tmp_path):
    text = "built_in: {tool_error: false, empty_reply: {priority: P0}}\ncriteria: [{name: mine, rule: loop}]"
    priorities = {item.name: item.priority for item in load(tmp_path, text).rubric}
    assert priorities.keys() == {item.name for item in Config().rubric} - {"tool_error"} | {"mine"}
    assert priorities["empty_reply"] == "P0"
    assert [item.name for item in load(tmp_path, "criteria: [{name: mine, rule: loop}]").rubric] == ["mine"]
    with pytest.raises(UserError, match="built_in has no `tool_eror`"):
        load(tmp_path, "built_in: {tool_eror: false}")


def test_the_published_schema_and_reference_are_those_of_the_code():
    """If this fails, run `make reference`."""
    assert (ROOT / "docs/config.schema.json").read_text() == schema_text()
    assert (ROOT / "docs/reference.md").read_text() == reference_page()


def test_the_schema_takes_every_config_that_the_docs_show_and_no_misspelt_one():
    pages = [file.read_text() for file in ROOT.glob("docs/*.md")]
    blocks = [yaml.safe_load(block) for page in pages for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    blocks += [yaml.safe_load(file.read_text()) for file in ROOT.glob("examples/*.yaml")]
    configs = [block for block in blocks if isinstance(block, dict) and block.keys() <= Config.model_fields.keys()]
    validator = jsonschema.Draft202012Validator(config_schema())
    assert len(configs) > 10
    for config in configs:
        validator.validate(config)
    assert not validator.is_valid({"sessions": {"idel": "5s"}})
    assert not validator.is_valid({"criteria": [{"name": "a", "rule": "empty_repl"}]})
