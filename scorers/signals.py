"""Implicit feedback signals, such as handoffs, complaints and repeated questions, from English and Chinese text."""

import math
import re
from collections import deque
from collections.abc import Container

from ingest.common.config import compiled
from ingest.model import Session, Step
from scorers.annoyance import is_annoyed

_HUMAN = (
    r"(?:an? |the |one of our |our |your )?(?:real |live |actual |human )*"
    r"(?:human|person|operator|representative|supervisor|manager|live agent|human agent|colleague)s?\b"
)
_HANDOFF_TOOL = re.compile(
    r"(transfer|hand_?(off|over)|connect|route|request|contact).*(human|operator|live_?(agent|chat|support)|"
    r"representative|staff|supervisor)|escalat|human_?(hand|transfer|takeover)|转人工",
    re.IGNORECASE,
)
_ASKS_FOR_HUMAN = compiled(
    rf"(?:speak|talk|chat) (?:to|with) {_HUMAN}|(?:transfer|connect|put) me (?:through )?(?:to|with) {_HUMAN}"
    rf"|(?:get me|give me) {_HUMAN}|i (?:want|need) (?:a human|a real person|an operator)\b"
    r"|(?m:^(?:human|operator|representative|live agent)(?: please)?[.! ]*$)"
    r"|转人工|转接人工|(?:找|要|接|叫|换)个?(?:人工|真人)(?:客服|服务|[吧啊。！!，,\s]|$)"
    r"|(?m:^人工(?:客服|服务)?[。！! ]*$)"
)
_HANDS_OFF = compiled(
    r"(?:i'm |i am |i've |i have |i'll |i will |let me |you are being |you're being |you have been |you've been )"
    rf"(?:now )?(?:transferr?|connect|escalat|hand)(?:ed|ing|e)? (?:you |this |it |your \w+ )?"
    rf"(?:over )?(?:to|with) {_HUMAN}"
    r"|(?:正在|已|已经|马上|这就)(?:为|帮|给)[您你]转(?:接|至|到|给)*人工"
)
_OFFERS_HUMAN = compiled(
    rf"(?:transfer|connect|escalat|speak|talk)[^.?!]{{0,30}} (?:to|with) {_HUMAN}|转(?:接|至|到|给)*人工"
)
_COMPLAINS = compiled(
    r"(?:this is|that is|that's|you are|you're|it's|it is) (?:just |so |really |absolutely |completely |totally )*"
    r"(?:ridiculous|unacceptable|useless|outrageous|terrible|awful|a joke|a scam|wrong|nonsense"
    r"|not what i (?:asked|wanted))"
    r"|(?:i am|i'm) (?:so |really |very |extremely |quite )*(?:frustrated|angry|furious|fed up|disappointed|annoyed)"
    r"|(?:terrible|awful|horrible|worst|poor) (?:customer )?(?:service|support|experience)|waste of (?:my )?time"
    r"|(?:file|make|lodge|submit) an? (?:formal )?complaint|i (?:want|would like|am going) to complain"
    r"|you(?:'re| are) not (?:helping|listening)|(?:useless|stupid) (?:bot|assistant|agent)"
    r"|(?:要|去|想|会|就)投诉|投诉你|太差|差评|垃圾(?:客服|服务|系统|平台|机器人)|真垃圾|什么破|答非所问"
    r"|太失望|很失望|很不满|气死|浪费(?:我的?)?时间|一点用都没"
)
_SAYS_AGAIN = compiled(
    r"i(?:'ve| have)? (?:already|just) (?:asked|told you|said)|for the (?:second|third|last) time"
    r"|you (?:did not|didn't|haven't|have not) answer|how many times"
    r"|(?:已经|刚才?|都)(?:说|问)(?:过|了)|[说问]了(?:好几|很多|多少|几|[两三])[遍次]|再问一[遍次]|没有?回答我"
)
_AGREES = re.compile(
    r"\W*(yes|yeah|yep|ok|okay|sure|no|thanks?|great|perfect|i confirm|confirm)\b|\W*(是的|好的|对|确认|可以|谢谢)"
)
_WORDS = re.compile(r"[一-鿿]|[^\W一-鿿]+")
_LEAST_WORDS = 4
_LEAST_SHARED_WORDS = 0.8
_MESSAGES_REMEMBERED = 4
_CHARACTERS_COMPARED = 500


def derive_signals(session: Session, turns: Container[int] | None = None) -> dict[str, float]:
    """Return 1 or 0 for each signal that can be determined, over the whole session or only `turns`."""
    if session.has_only_side_calls:
        return {}
    own = [step for step in session.steps if not step.inherited and (turns is None or step.turn in turns)]
    steps = [step for step in own if not step.internal]
    user_steps = [step for step in steps if step.kind == "user" and step.text]
    tool_names = {step.name for step in steps if step.kind == "tool"}
    chosen = [turn for number, turn in enumerate(session.turns, 1) if turns is None or number in turns]

    found = {
        "errors": any(step.error for step in own) or any(turn.error_type for turn in chosen),
        "unanswered": any(turn.end_state in ("failed", "cancelled", "unfinished") for turn in chosen),
    }
    if any(_HANDOFF_TOOL.search(name) for name in tool_names):
        found["handoff"] = True
    if user_steps:
        user_text = _joined(user_steps)
        replies = [step for step in steps if step.kind == "assistant" and step.text]
        wants_human = bool(_ASKS_FOR_HUMAN.search(user_text))
        found["asks_for_human"] = wants_human and _asks_unprompted(user_steps, replies)
        if "handoff" not in found:
            found["handoff"] = wants_human or bool(_HANDS_OFF.search(_joined(replies)))
        found["complaint"] = has_complaint_phrase(user_text) or is_annoyed(step.text or "" for step in user_steps)
        later_text = _joined([step for step in user_steps if step.turn > user_steps[0].turn])
        found["repeated_question"] = bool(_SAYS_AGAIN.search(later_text)) or _repeats(user_steps)
    return {name: float(value) for name, value in found.items()}


def has_complaint_phrase(lower_case: bytes) -> bool:
    return bool(_COMPLAINS.search(lower_case))


def _asks_unprompted(user_steps: list[Step], replies: list[Step]) -> bool:
    """Return whether the user asks for a person before the agent offers one. Accepting an offer is only a handoff."""
    offered_in = next((step.turn for step in replies if _OFFERS_HUMAN.search(_joined([step]))), math.inf)
    return bool(_ASKS_FOR_HUMAN.search(_joined([step for step in user_steps if step.turn <= offered_in])))


def _joined(steps: list[Step]) -> bytes:
    # RE2 works on bytes. Given a str, it spends longer converting offsets than searching.
    return "\n".join(step.text or "" for step in steps).replace("’", "'").encode().lower()


def _repeats(user_steps: list[Step]) -> bool:
    """Return whether a later user message nearly repeats an earlier one. Repeated confirmations do not count."""
    recent: deque[tuple[int, set[str]]] = deque(maxlen=_MESSAGES_REMEMBERED)
    for step in user_steps:
        text = (step.text or "")[:_CHARACTERS_COMPARED].lower()
        if _AGREES.match(text):
            continue
        words = set(_WORDS.findall(text))
        if len(words) < _LEAST_WORDS:
            continue
        for turn, earlier_words in recent:
            if turn != step.turn and _is_same_question(words, earlier_words):
                return True
        recent.append((step.turn, words))
    return False


def _is_same_question(words: set[str], earlier_words: set[str]) -> bool:
    if len(words & earlier_words) < _LEAST_SHARED_WORDS * max(len(words), len(earlier_words)):
        return False
    # The same words with a different number are a different question.
    new_text = "".join(words - earlier_words)
    return not any(character.isdigit() for character in new_text)
