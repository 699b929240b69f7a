"""`tracejury check`: validate the config, and probe the judges, Kafka, store and webhooks that it names."""

import contextlib
import time
from pathlib import Path

import yaml
from rich.console import Console

from alerts.notify.delivery import try_out
from ingest.common.outbound import Unavailable
from ingest.files.chat import Conversation
from ingest.log import LogFull
from ingest.log.kafka import KafkaLog
from scorers.config import Criterion
from scorers.judges.judge import Judge
from tracejury.common.errors import UserError
from tracejury.common.terminal import stderr, stdout
from tracejury.config import Config, ServiceOverrides
from tracejury.offline.scoring import session_of_conversation
from tracejury.runtime.stored import open_store
from tracejury.store.connection import NeedsMigration


def check(config: Config) -> None:
    results = {f"config: {len(config.rubric)} criteria": ""} | _try_judges(config)
    for pattern in config.services:
        own = config.of(pattern)
        results[f"services.{pattern}: {len(own.rubric)} criteria"] = ""
        if (own.judge, own.rubric) != (config.judge, config.rubric):
            results |= {f"services.{pattern}: {name}": problem for name, problem in _try_judges(own).items()}
    if config.log.kafka:
        results["kafka"] = _try_kafka(KafkaLog(config.log.kafka, time.time))
    if config.store.url:
        results["store"] = _try_store(config)
    for number, webhook in enumerate(config.alerts.webhooks, 1):
        name = f"webhook {number} ({webhook.format}, {webhook.url.get_secret_value().host})"
        results[name] = try_out(webhook, time.time())
    _report(results, stdout)


def check_service(config: Config) -> None:
    """Print one service's settings as YAML, with stars for secrets, and try its judge."""
    sections = set(ServiceOverrides.model_fields) - {"built_in", "criteria"}
    shown = config.model_dump(mode="json", include=sections, exclude_none=True)
    shown["criteria"] = [item.model_dump(mode="json", exclude_defaults=True, by_alias=True) for item in config.rubric]
    print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True), end="")
    _report(_try_judges(config), stderr)


def _try_judges(config: Config) -> dict[str, str]:
    results = {}
    for criterion in config.rubric:
        if criterion.judge and not criterion.judge.nli and not config.judge:
            results[f"criterion {criterion.name}"] = "it needs a `judge` section"
        if criterion.judge and criterion.judge.nli:
            unconditional = criterion.model_copy(update={"when": None})
            results[f"judge {criterion.judge.nli.model}"] = _try_judge(Judge(None, [unconditional]), _sample_of(0))
    if config.judge:
        budget = max((item.judge.budget for item in config.rubric if item.judge and not item.judge.nli), default=8000)
        probe = Criterion.model_validate({"name": "check", "judge": {"use": "grounded", "budget": budget}})
        for number, juror in enumerate((config.judge, *config.judge.jury)):
            role = f"juror {number}," if number else "judge"
            name = f"{role} {juror.model}, with {budget:,} tokens of evidence"
            results[name] = _try_judge(Judge(config.judge.only(juror), [probe]), _sample_of(budget))
    return results


def _report(results: dict[str, str], console: Console) -> None:
    for name, problem in results.items():
        console.print(f"FAILED  {name}: {problem}" if problem else f"ok      {name}")
    if failed := sum(map(bool, results.values())):
        raise UserError(f"{failed} of {len(results)} checks failed.")


def _sample_of(tokens: int) -> Conversation:
    """Build a conversation of about `tokens` tokens, to detect servers that silently truncate long prompts."""
    branches = [f"Branch {number} opens at nine, and closes at five." for number in range(1, 2 + tokens // 10)]
    messages = [
        {"role": "user", "content": "When does branch 1 open?"},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "hours", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": " ".join(branches)},
        {"role": "assistant", "content": "Branch 1 opens at nine."},
    ]
    return Conversation.model_validate({"id": "check", "messages": messages})


def _try_judge(judge: Judge, sample: Conversation) -> str:
    (criterion,) = judge.criteria
    try:
        judgement = judge.judge(criterion, session_of_conversation(sample))
    except Unavailable as error:
        return str(error)
    return judgement.finding.rationale if judgement.finding.status == "error" else ""


def _try_kafka(log: KafkaLog) -> str:
    try:
        with contextlib.closing(log):
            log.check()
    except LogFull as error:
        return str(error)
    return ""


def _try_store(config: Config) -> str:
    try:
        with open_store(config, Path()) as store:
            store.ping()
    except NeedsMigration:  # The server answers, and `serve` will do the rest.
        stdout.print("note    store: `serve` will create or migrate its tables.")
    except UserError as error:
        return str(error)
    return ""
