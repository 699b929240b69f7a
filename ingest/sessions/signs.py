"""Reads, from one model call by itself, the signs that it is about a conversation and not a part of one."""

import functools
import re
from typing import Any

from ingest.common.values import parse
from ingest.model import Operation
from ingest.sessions.histories import answer_of, prompt_of, question_of

_OPENING = 200  # A prompt says what the call is for within so many characters.
_TALK = r"(?:conversation|chat|dialog\w*|history|transcript)"
_WORDS = rf"(?:{_TALK}|messages?|quer(?:y|ies)|input|intent|text|reply|response|(?:follow.up|user's|last) question|it)"
_SIDE_TASK = re.compile(
    rf"\b(?:classif(?:y|ies)|categori[sz]e|moderate|screen|route|rewrite|rephrase|reformulate|summari[sz]e|condense)s?"
    rf"(?: [\w']+){{0,3}}? {_WORDS}\b"
    rf"|\b(?:say|decide|check|determine) (?:whether|if) (?:the|this) (?:[\w']+ )?{_WORDS}\b"
    r"|guardrail|\b(?:classifier|moderator|standalone question|question self-contained)|\ba (?:\w+ )?router\b[.,:]"
    r"|\b(?:write|generate|give|create|suggest)\b.{0,25}\b(?:title|follow-up questions)\b|\bname th(?:is|e) (?:thread"
    r"|chat|conv)"
    r"|\b(?:update|extract)s?\b.{0,30}\bmemor(?:y|ies)\b|\bmemory manager\b"
    rf"|\bextracts?\b.{{0,30}}\bfacts\b.{{0,20}}\b(?:user|customer|{_TALK})\b"
    r"|(?:分类|改写|审核|总结|概括).{0,8}(?:对话|消息|问题|意图)|(?:对话|消息|意图).{0,4}(?:分类|审核)",
    re.IGNORECASE,
)
_ABOUT_THE_TALK = re.compile(
    rf"\b(?:summari[sz]e|summary|tl;?dr|title|classify|condense)\b.{{0,40}}\b(?:{_TALK}|above)\b", re.I
)
_SIDE_AGENT = re.compile(
    r"guard(?:rail)?s?(?![a-z])|classifier|moderat(?:or|ion)|rewriter|summari[sz]er|title.?gen", re.I
)
_REVIEWS = re.compile(r"review|check|evaluat|assess|\brate|grade|judge|verif|polic|safe|complian|violat|summar", re.I)
_THINKING = re.compile(r"^<(think\w*)>.*?</\1>", re.DOTALL)
_LABEL = re.compile(r"[a-z_-]{2,30}|[A-Z_-]{2,30}")
_YES_OR_NO = re.compile(r"(?:yes|no|ok|okay|sure|done|true|false)\.?", re.IGNORECASE)
_RULING = re.compile(
    r"(?:(?:the|this) (?:\w+ )?(?:message|text|input|reply|response|content|request) (?:is|seems|looks"
    r"|appears) (?:\w+ )?)?"
    r"(?:(?:un)?safe|harm(?:less|ful)|(?:non-)?(?:compliant|toxic)|(?:in)?appropriate|flagged|allowed|fine)\b(?:[.:,\n].{0,200})?",
    re.IGNORECASE | re.DOTALL,
)
_REPLY_KEYS = ("reply", "answer", "response", "text", "content")
_EXPLAINS = re.compile("reason|explan|rationale|justif|why|thought", re.IGNORECASE)


def has_side_task(call: Operation) -> bool:
    """Says whether its prompt or its agent's name tells it to classify, check, rewrite or sum up what was said."""
    return is_a_side_task(prompt_of(call)[:_OPENING], call.agent)


@functools.lru_cache(256)  # A service has few prompts.
def is_a_side_task(opening: str, agent: str) -> bool:
    return bool(_SIDE_TASK.search(opening) or _SIDE_AGENT.search(agent))


def may_review(call: Operation) -> bool:
    """Says whether its instructions have any word of reviewing. It is a weak sign, as many agents' prompts have."""
    return bool(_REVIEWS.search(prompt_of(call) or question_of(call), 0, _OPENING)) or is_yes_or_no(call)


def is_asked_about_the_talk(call: Operation) -> bool:
    """Says whether the instruction is in the user's role. A real user may ask for a summary too."""
    question = question_of(call)
    is_bare = len(call.input) == 1
    return bool(_ABOUT_THE_TALK.search(question, 0, _OPENING) or (is_bare and _SIDE_TASK.match(question)))


def is_verdict(call: Operation) -> bool:
    """Says whether its answer is one for a program: a label, a ruling on safety, or JSON with nothing to say."""
    answer = _bare_answer(call)
    if answer.startswith(("{", "[")):
        value, _ = parse(answer)
        return isinstance(value, dict | list) and not _has_prose(value)
    return bool(_RULING.fullmatch(answer) or _LABEL.fullmatch(answer)) and not _YES_OR_NO.fullmatch(answer)


def is_yes_or_no(call: Operation) -> bool:
    return bool(_YES_OR_NO.fullmatch(_bare_answer(call)))


def _bare_answer(call: Operation) -> str:
    return _THINKING.sub("", answer_of(call)).strip().removeprefix("```json").strip("`\n ")


def _has_prose(value: Any, levels: int = 20) -> bool:
    if isinstance(value, dict) and levels:
        if any(isinstance(value.get(key), str) for key in _REPLY_KEYS):
            return True
        return any(_has_prose(item, levels - 1) for key, item in value.items() if not _EXPLAINS.search(key))
    if isinstance(value, list) and levels:
        return any(_has_prose(item, levels - 1) for item in value)
    return isinstance(value, str) and (value.count(" ") >= 2 or (len(value) > 8 and not value.isascii()))
