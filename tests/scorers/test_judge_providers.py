"""A scripted server answers as each provider's docs or source say that it does."""

import pytest

from ingest.common.outbound import Unavailable
from scorers.judges.excerpt import count_tokens
from scorers.judges.juror import JudgeInterrupted
from tests.scorers.test_judge import ask, make
from tests.support.servers import completion, cutting_at, verdict
from tests.support.traffic import GOOD, says, session_of, user, uses

LONG = [user("When?"), *uses("hours", " ".join(f"Branch {n} opens at nine." for n in range(1100))), says("At nine.")]


@pytest.mark.parametrize("context", [512, 4096])
def test_a_prompt_that_the_server_cut_is_an_error_that_names_the_remedy(scripted, context):
    scripted.answer = cutting_at(context)
    finding = ask(scripted, LONG).finding
    assert (finding.status, finding.code) == ("error", "prompt_cut") and "OLLAMA_CONTEXT_LENGTH" in finding.rationale
    assert ask(scripted, GOOD).finding.status == "pass"


@pytest.mark.parametrize("ratio", [0.6, 1, 1.4])
def test_another_tokenizer_is_not_taken_for_a_cut(scripted, ratio):
    def answer(request):
        size = sum(count_tokens(message["content"]) for message in request.json["messages"])
        return verdict("pass") | {"usage": {"prompt_tokens": int(size * ratio)}}

    scripted.answer = answer
    assert ask(scripted, LONG).finding.status == "pass"


def test_azures_address_and_header(scripted):
    scripted.answer = lambda request: verdict("pass")
    url = f"{scripted.url}/openai/deployments/d?api-version=2024-10-21"
    make(url, headers={"api-key": "k"}).judge("it", session_of(GOOD))
    (request,) = scripted.requests
    assert request.path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert request.headers["api-key"] == "k" and "authorization" not in request.headers


def test_a_reasoning_model_gets_its_limit_under_the_name_that_it_takes(scripted):
    refusal = {"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."}}
    scripted.answer = lambda request: (400, refusal) if "max_tokens" in request.json else verdict("pass")
    assert ask(scripted, parameters={"max_tokens": 500}).finding.status == "pass"
    assert scripted.requests[-1].json["max_completion_tokens"] == 500


def test_the_providers_reason_is_shown_without_the_evidence_or_a_key(scripted):
    def echo(request):
        evidence = request.json["messages"][-1]["content"].split("\n", 1)[1]
        return 400, [{"error": {"message": f"Key sk-12345678901234567890 has no `top_k` for: {evidence}"}}]

    scripted.answer = echo
    with pytest.raises(Unavailable, match="HTTP 400: Key … has no `top_k` for") as error:
        ask(scripted)
    assert "order" not in str(error.value)


@pytest.mark.parametrize(
    "answer",
    [
        (400, {"error": {"code": "content_filter", "message": "It was filtered by the content management policy."}}),
        completion(None, "content_filter"),
        {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
        {"choices": [], "usage": {"prompt_tokens": 9}},
    ],
)
def test_a_filtered_question_is_an_error_and_no_outage(scripted, answer):
    scripted.answer = lambda request: answer
    assert ask(scripted).finding.status == "error"


@pytest.mark.parametrize(
    "answer",
    [
        completion("", "error"),
        {"error": {"message": "Overloaded"}},
        (529, {"error": "Overloaded"}),
        (400, {"error": "context deadline exceeded"}),
    ],
)
def test_a_passing_failure_is_asked_again(scripted, answer):
    scripted.answer = lambda request: answer
    with pytest.raises(Unavailable):
        ask(scripted)


def test_thinking_counts_as_output(scripted):
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 920}
    scripted.answer = lambda request: verdict("pass") | {"usage": usage}
    assert ask(scripted).usage.output_tokens == 820


def test_policy_needs_a_source(scripted):
    scripted.answer = lambda request: verdict("pass")
    ask(scripted, [{"role": "system", "content": "Returns take 30 days."}, *GOOD])
    rubric, evidence = (message["content"] for message in scripted.requests[0].json["messages"])
    assert "includes what they state of the business's policy" in rubric and "Returns take 30 days." in evidence


def test_a_terse_tokenizer_is_probed_once_and_a_probe_that_fails_loses_no_count(scripted):
    def answer(request):
        size = sum(count_tokens(message["content"]) for message in request.json["messages"])
        return verdict("pass") | {"usage": {"prompt_tokens": int(size * 0.6)}}

    scripted.answer = lambda request: (503, "down") if b"pad pad" in request.body else answer(request)
    judge = make(scripted.url)
    with pytest.raises(JudgeInterrupted) as error:
        judge.judge("it", session_of(LONG))
    assert sum(ballot.input_tokens for ballot in error.value.paid) > 3000
    scripted.answer = answer
    assert [judge.judge("it", session_of(LONG)).finding.status for _ in range(3)] == ["pass"] * 3
    assert len(scripted.requests) == 2 + 4


def test_a_server_that_refuses_the_longer_prompt_has_not_cut_the_first(scripted):
    refusal = 400, {"error": {"message": "This model's maximum context length is 4096 tokens."}}
    scripted.answer = lambda request: refusal if b"pad pad" in request.body else cutting_at(4096)(request)
    assert ask(scripted, LONG).finding.status == "pass"
