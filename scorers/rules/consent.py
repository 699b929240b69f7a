"""Detection of user consent in English and Chinese, for `says_yes` in CEL conditions."""

import re

_CLAUSE = re.compile(r"[^,.;:!?\n，。；：！？、]+[?？]?")
_YES = re.compile(
    r"\b(?:yes|yeah|yep|yup|ok|okay|sure|absolutely|confirmed|agreed?|approved?|proceed|go ahead|go for it|do it"
    r"|please do|sounds good|(?:i|to) confirm|(?:that's|that is|all) (?:correct|right|fine))\b|^(?:confirm|correct|y)$"
    r"|是的|好的|对的|确认|确定|同意|可以|没问题|没错|^[是好对行嗯]+[吧啊呀]?$"
)
_REFUSAL = re.compile(r"(?:\b(?:not|never|cannot|dont)|n't)(?: \w+){0,3} $|[不没别未].{0,3}$")
_CONDITION = re.compile(r"\b(?:before|until|unless|if|whether)\b|之前|如果")
_NO_NEGATION = re.compile(r"no problem|没问题|没错|不错")
_QUESTION = re.compile(r"[?？]$|[吗么呢]$|^(?:can|could|would|should|is|are|do i|how|what|why)\b")
_RETRACTION = re.compile(
    r"^(?:but |actually )?(?:wait|hold on|stop|not yet|never mind)$|^(?:先别|先不|等等|等一下|算了)"
)


def says_yes(message: str) -> bool:
    """Return whether a message agrees.

    A yes does not count if it is a question, is retracted, or follows a negation or a condition in its clause.
    """
    agrees = False
    for found in _CLAUSE.finditer(message.lower().replace("’", "'")):
        clause = found[0].strip()
        yes = _YES.search(clause)
        if _RETRACTION.search(clause):
            return False
        if not yes or (_QUESTION.search(clause) and not clause.startswith(("yes", "是的"))):
            continue
        before = _NO_NEGATION.sub("", clause[: yes.start()])
        if _REFUSAL.search(before):
            return False
        agrees = agrees or not _CONDITION.search(before)
    return agrees
