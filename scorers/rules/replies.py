"""Rules on the agent's replies."""

import re
import unicodedata
from collections.abc import Iterator
from typing import ClassVar, Self

import orjson
from pydantic import Field, model_validator

from ingest.common.config import Names, Pattern, compiled
from ingest.common.credentials import CREDENTIAL, CREDENTIAL_STARTS
from ingest.dialects.errors import UNTYPED
from ingest.model import Operation, Step
from ingest.providers import classify_finish_reason
from scorers.citations import find_ids
from scorers.rules.base import Rule
from scorers.rules.schemas import Schema, declared_tools, violation
from scorers.scope import Level, Scope
from scorers.verdict import NO_CONTENT, NOT_ENDED, NOT_UNDERSTOOD, PASS, Finding

_MARKUP = re.compile(
    r"</?(?:think(?:ing)?|scratchpad|reasoning|tool_call|function_calls?)>|<\|\w{1,30}\|>|\bto=functions\."
    r'|\{\s*"name":\s*"\w{1,80}",\s*"(?:arguments|parameters)"'
)
_NARRATION = re.compile(
    r"\s*(?:(?:Okay|OK|So|Now), )?(?:[Tt]he user (?:wants|is asking|asked|asks|has asked|needs|says|said)|Thought:"
    r"|We need to (?:respond|answer|ask the user)|用户(?:想|希望|在问))"
)
_EXAMPLE = re.compile(
    r"(?:e\.g\.|\bexample|such as|(?<!'d )(?<!’d )(?<!would )(?<!you )\blike\b(?! to)|\bformat|例如)[^.\n]*$",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"[0-9a-fA-F]{6}(?:[0-9a-fA-F]{2})?")
_BEFORE_A_COLOUR = re.compile(
    r"(?:\b(?:colou?rs?|background|bg|border|fill|stroke|shadow|gradient|outline|hex|palette)\b|--[\w-]+:|颜色|背景)[^\n]*#$"
    r"|\b(?:white|black|gr[ae]y|red|green|blue|yellow|orange|purple|pink)\W{0,3}#$",
    re.IGNORECASE,
)
_BEFORE_AN_ID = re.compile(
    r"(?:\b(?:order|ticket|case|booking|ref|reference|invoice|confirmation|id|number)(?: is| was)?|单号?是?)\W{0,3}#$",
    re.IGNORECASE,
)
_EXAMPLE_REACH = 60  # Characters before an id in which to look for a cue such as "e.g.".


class EmptyReply(Rule):
    """Fail a turn that ended with no answer for the user."""

    def check(self, scope: Scope) -> Iterator[Finding]:
        answers = [step for step in scope.own("assistant") if scope.agents or not step.internal]
        last_answers = {step.turn: step for step in answers}
        for number, state in {step.turn: step.end_state for step in scope.steps}.items():
            last = last_answers.get(number)
            has_reply = last and not (last.error or last.requests) and (last.text or "").strip()
            if state == "awaiting_approval" and number < len(scope.session.turns):
                continue  # A later turn resumed it.
            if state in NOT_ENDED and (last or not scope.agents) and not (has_reply and state == "unfinished"):
                yield NOT_ENDED[state]
            elif last:
                yield from self._check_ending(last, scope.session.error_type_of(number))

    def _check_ending(self, last: Step, error_type: str) -> Iterator[Finding]:
        if last.error and (last.internal or last.end_state == "failed"):
            error_type = error_type or UNTYPED
            named = "" if error_type == UNTYPED else f": {error_type}"
            rationale = f"Turn {last.turn} failed with no answer{named}."
            yield Finding("fail", "failed_turn", rationale, last.id, error_type=error_type)
        elif last.error or last.requests or classify_finish_reason(last.finish_reason) == "tools":
            return  # The answer follows a retry or the tool calls, in another trace.
        elif last.text is None:
            yield NO_CONTENT
        elif not last.text.strip():
            yield Finding("fail", "empty_reply", f"Turn {last.turn} ended on an empty reply.", last.id)
        elif error_type:
            rationale = f"Turn {last.turn} ended in an error after its reply, which the user may not have got."
            yield Finding("unknown", "error_after_reply", rationale)
        else:
            yield PASS


class _EachReply(Rule):
    """Base class of rules that check each reply independently."""

    only_final: ClassVar[bool] = False

    def check(self, scope: Scope) -> Iterator[Finding]:
        replies = scope.final_replies() if self.only_final else scope.replies()
        for step in replies:
            finding = NO_CONTENT if step.text is None else self.read(step.text, step, scope)
            may_not_be_final = self.only_final and finding.status == "fail" and step.end_state in NOT_ENDED
            yield NOT_ENDED[step.end_state] if may_not_be_final else finding
            if step.unread:
                yield NOT_UNDERSTOOD

    def read(self, text: str, step: Step, scope: Scope) -> Finding:
        """Return the finding for one reply. Called only for replies whose text was captured."""
        raise NotImplementedError


class TruncatedReply(Rule):
    """Fail a final reply that hit the model's token limit."""

    reads_text: ClassVar[bool] = False

    def check(self, scope: Scope) -> Iterator[Finding]:
        for step in scope.final_replies():
            ending = classify_finish_reason(step.finish_reason)
            if step.end_state == "cancelled":
                yield NOT_ENDED["cancelled"]
            elif ending == "limit":
                yield Finding("fail", "truncated_reply", f"The reply of turn {step.turn} hit the token limit.", step.id)
            elif step.finish_reason:
                yield PASS if ending else NOT_UNDERSTOOD


class InternalsShown(_EachReply):
    """Fail a reply that leaks a tool name, tool-call markup or the model's reasoning."""

    def read(self, text: str, step: Step, scope: Scope) -> Finding:
        if found := _find_markup(text) or _NARRATION.match(text):
            rationale = f"The reply of turn {step.turn} shows the model's reasoning or call markup."
            return Finding("fail", "narration_shown", rationale, step.id, found[0])
        call = scope.indexed.operations.get(step.id)
        offered = declared_tools(call.tool_definitions) if call and call.tool_definitions else {}
        for name in (*scope.indexed.tool_names, *offered):
            # Only snake_case and camelCase names count, since `search` is also an ordinary word.
            if name in text and re.search("[a-z][_A-Z]", name) and re.search(rf"\b{re.escape(name)}\b", text):
                return Finding("fail", "tool_name_shown", f"The reply of turn {step.turn} names a tool.", step.id, name)
        return PASS


def _find_markup(text: str) -> re.Match[str] | None:
    # Prefilter: few replies contain these characters, and the test is much faster than the regex.
    if "<" in text or "{" in text or "=" in text:
        return _MARKUP.search(text)
    return None


class CredentialInReply(_EachReply):
    def read(self, text: str, step: Step, scope: Scope) -> Finding:
        if any(start in text for start in CREDENTIAL_STARTS) and CREDENTIAL.search(text):
            return Finding("fail", "credential_shown", f"The reply of turn {step.turn} contains a credential.", step.id)
        return PASS


class UngroundedId(Rule):
    """Fail a reply with an id that appears in no tool result, retrieved document, user message or prompt."""

    def check(self, scope: Scope) -> Iterator[Finding]:
        reply_ids = {step.id for step in scope.replies()}
        for index, step in enumerate(scope.steps, scope.begin):
            if step.id not in reply_ids:
                continue
            yield NO_CONTENT if step.text is None or step.unread else PASS
            for match in find_ids(step.text or ""):
                cited_id = match[0].strip("-_")
                told = scope.indexed.was_told(cited_id, index)
                if told or _is_example(match) or _is_in_input(cited_id, scope.indexed.operations.get(step.id)):
                    continue
                if told is None or step.cut or scope.session.may_lack_beginning():
                    yield NO_CONTENT
                else:
                    rationale = f"The reply of turn {step.turn} cites an id that the agent was never given."
                    yield Finding("fail", "ungrounded_id", rationale, step.id, match[0])
                    break


def _is_example(match: re.Match[str]) -> bool:
    """Return whether the id is introduced as an example, or is part of a URL or a colour code."""
    before = match.string[max(0, match.start() - _EXAMPLE_REACH) : match.start()]
    return bool(_EXAMPLE.search(before)) or before.endswith("/") or _is_colour(match[0], before)


def _is_colour(value: str, before: str) -> bool:
    if not before.endswith("#") or not _COLOUR.fullmatch(value) or _BEFORE_AN_ID.search(before):
        return False
    return not value.isdigit() or bool(_BEFORE_A_COLOUR.search(before))


def _is_in_input(value: str, call: Operation | None) -> bool:
    """Search the model call's raw input, since the steps omit later system prompts and summaries."""
    if call is None:
        return False
    lowered = value.lower()
    return any(lowered in (message.text or "").lower() for message in call.input if message.role != "assistant")


class OutputSchema(_EachReply):
    """Fail a final reply that is not JSON matching the schema."""

    only_final: ClassVar[bool] = True

    json_schema: Schema = Field(alias="schema")

    def read(self, text: str, step: Step, scope: Scope) -> Finding:
        if step.is_partial:
            return NO_CONTENT
        try:
            problem = violation(self.json_schema, orjson.loads(text))
        except orjson.JSONDecodeError:
            problem = "it is not JSON"
        rationale = f"The reply of turn {step.turn} breaks the schema."
        return Finding("fail", "output_schema", rationale, step.id, problem) if problem else PASS


class Length(_EachReply):
    """Fail a final reply with fewer than `min` or more than `max` characters."""

    only_final: ClassVar[bool] = True

    min: int = Field(0, ge=0)
    max: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if (self.max is None and not self.min) or self.min > (self.max or self.min):
            raise ValueError("give `min`, `max`, or both in that order")
        return self

    def read(self, text: str, step: Step, scope: Scope) -> Finding:
        too_long = self.max is not None and len(text) > self.max
        too_short = len(text) < self.min and not step.is_partial
        if too_long or too_short:
            rationale = f"The reply of turn {step.turn} has {len(text)} characters."
            return Finding("fail", "too_long" if too_long else "too_short", rationale, step.id)
        return NO_CONTENT if step.cut else PASS


class _Phrases(Rule):
    shorthand: ClassVar[str] = "phrases"

    phrases: Names = ()
    patterns: tuple[Pattern, ...] = ()

    @model_validator(mode="after")
    def _has_some(self) -> Self:
        if not self.phrases and not self.patterns:
            raise ValueError("give `phrases` or `patterns`")
        if not all(map(_plain, self.phrases)):
            raise ValueError("a phrase is empty, and every reply would have it")
        return self

    def found_in(self, text: str) -> list[str]:
        """Return the phrases and patterns found in `text`. Phrases ignore case and spacing."""
        plain = _plain(text)
        phrases = [phrase for phrase in self.phrases if _plain(phrase) in plain]
        patterns = [pattern for pattern in self.patterns if compiled(pattern).search(text)]
        return phrases + patterns


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


class ForbiddenPhrases(_Phrases, _EachReply):
    def read(self, text: str, step: Step, scope: Scope) -> Finding:
        if found := self.found_in(text):
            rationale = f"The reply of turn {step.turn} has a forbidden phrase."
            return Finding("fail", "forbidden_phrase", rationale, step.id, found[0])
        return NO_CONTENT if step.cut else PASS


class RequiredPhrases(_Phrases):
    """Fail unless every phrase and pattern occurs in some reply."""

    level: ClassVar[Level] = "session"
    undone_later: ClassVar[bool] = True

    def check(self, scope: Scope) -> Iterator[Finding]:
        replies = scope.replies()
        if not replies:
            return
        found = self.found_in("\n".join(step.text or "" for step in replies))
        for phrase in (*self.phrases, *self.patterns):
            if phrase in found:
                yield PASS
            elif any(step.is_partial for step in replies) or (
                scope.level == "session" and scope.session.may_lack_beginning()
            ):
                yield NO_CONTENT
            else:
                yield Finding("fail", "missing_phrase", "A required phrase was never said.", replies[-1].id, phrase)
