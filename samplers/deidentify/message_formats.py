"""Detection in X12, EDIFACT, FIX, SWIFT, Fedwire and HL7 messages, where a code or a position acts as the label."""

import re
from collections.abc import Iterator

from samplers.deidentify.names.cascade import word_spans
from samplers.deidentify.names.cues import may_be_a_company
from samplers.deidentify.prefilter import Prefilter
from samplers.deidentify.spans import EntitySpan, matches

_NAME = r"(?P<value>[^\W\d_](?:[^\W\d_]|[ .'-]){1,60})"
# HL7 writes a person as FAMILY^GIVEN.
_HL7_NAME = r"(?:(?<=\|)|(?<=\d\^))(?P<value>[A-Z][A-Za-z'-]{2,30}\^[A-Z][A-Za-z'-]{1,30})(?=[|^\r\n])"
_HL7_SEGMENT = re.compile(r"\b(?:MSH|PID|NK1|PV1|GT1|IN1)\|")
_TYPE_OF = {
    re.compile(pattern): kind
    for pattern, kind in (
        # ANSI X12 puts a qualifier before each number. NM1 with a 1 is a person, and 34 a social security number.
        (r"\*(?:DA|SG)\*(?P<value>\d{4,17})(?=[*~])", "BANK"),
        (r"\*(?:TE|CP|HP|FX)\*(?P<value>\d{7,15})", "PHONE"),
        (r"\*(?:34|SY)\*(?P<value>\d{9})(?=[*~])", "ID"),
        (r"\bNM1\*\w{2,3}\*1\*(?P<value>[A-Za-z '-]{1,60}(?:\*[A-Za-z '-]{1,35}){0,2})", "NAME"),
        # EDIFACT puts the qualifier after the number.
        (r"\bCOM\+(?P<value>[\d ?+-]{7,25}):(?:TE|AL|FX)", "PHONE"),
        # In FIX, tag 1 is the account and 554 the password.
        (r"[|^\x01]1=(?P<value>[A-Z-]{0,6}\d[\w-]{4,30})(?=[|^\x01])", "BANK"),
        (r"[|^\x01]554=(?P<value>[^|^\x01\s]{4,64})", "SECRET"),
        # SWIFT has a party's account after a slash, and its name on the next line. A statement has codes in slashes.
        (r"(?m)^:(?:25:|5[09][A-Z]?:/)(?P<value>[A-Z]{0,2}\d[A-Z\d/]{5,34})", "BANK"),
        (rf":5[09][A-Z]?:/\w{{5,34}}\r?\n(?:1/)?{_NAME}(?=\r?\n|$)", "NAME"),
        (rf"(?:(?<=:)|(?<=[A-Z\d]))/NAME/{_NAME}(?=/|\r?\n|$)", "NAME"),
        (r"(?m)^ {0,8}/(?P<value>\d{8,20})\r?$", "BANK"),
        # Fedwire has the beneficiary under 4200, and the sender under 5000.
        (r"\{(?:4200|5000)\}D(?P<value>\d{4,17})", "BANK"),
        (_HL7_NAME, "NAME"),
    )
}
_FIELDS = Prefilter(*_TYPE_OF)


def find_in_messages(text: str) -> Iterator[EntitySpan]:
    for pattern in _FIELDS.candidates(text):
        if pattern.pattern == _HL7_NAME and not _HL7_SEGMENT.search(text):
            continue
        for item in matches(pattern, text, _TYPE_OF[pattern]):
            if item.type != "NAME":
                yield item
            elif not may_be_a_company(text[item.start : item.end]):
                yield from word_spans(text, item.start, item.end)
