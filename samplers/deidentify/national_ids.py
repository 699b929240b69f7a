"""Finds other countries' ids with no label, where the shape is distinctive and the check digits hold."""

import importlib
import re
from collections.abc import Iterator

from samplers.deidentify.found import Found
from samplers.deidentify.screen import Screen

# Each key is a module of python-stdnum. Most ids of digits alone have too weak a check, and need their label.
_SHAPES = {
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "mx.curp": r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d",
    "cl.rut": r"\d\d?\.\d{3}\.\d{3}-[\dK]",
    "ar.cuit": r"2[0347]-\d{8}-\d",
    "in_.pan": r"[A-Z]{3}P[A-Z]\d{4}[A-Z]",
    "fr.nir": r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d",
    "ch.ssn": r"756\.\d{4}\.\d{4}\.\d\d",
    "be.nn": r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d",
    "se.personnummer": r"(?:19|20)?\d{6}[-+]\d{4}",
    "fi.hetu": r"\d{6}[-+A]\d{3}[\dA-Y]",
    "ie.pps": r"\d{7}[A-W][AHWTX]?",
    "za.idnr": r"[4-9]\d[01]\d[0-3]\d{5}[01]8\d",
    "kr.rrn": r"\d{6}-[1-8]\d{6}",
    "my.nric": r"\d{6}-\d\d-\d{4}",
    "pk.cnic": r"\d{5}-\d{7}-\d",
    "th.pin": r"\d-\d{4}-\d{5}-\d\d-\d",
}
# Nothing else has one of these shapes, so a mistyped one counts too.
_UNMISTAKABLE = {"it.codicefiscale", "br.cpf", "mx.curp", "in_.pan", "fr.nir", "ch.ssn", "pk.cnic", "th.pin"}
# These have no module: a British driving licence, a Hong Kong identity card, and one of the Emirates.
_UNCHECKED = r"[A-Z][A-Z9]{4}\d{6}[A-Z][A-Z9]\d[A-Z]{2}|[A-Z]\d{6}\([\dA]\)|784-\d{4}-\d{7}-\d"
_PATTERNS = {name: re.compile(shape) for name, shape in _SHAPES.items()}
_CANDIDATE = Screen(re.compile(rf"(?<![\w#-])(?:{_UNCHECKED}|{'|'.join(_SHAPES.values())})(?![\w-])", re.ASCII))


def find_national_ids(text: str) -> Iterator[Found]:
    for match in _CANDIDATE.finditer(text):
        fitting = [name for name, pattern in _PATTERNS.items() if pattern.fullmatch(match[0])]
        if not fitting or any(_is_one(match[0], name) for name in fitting):
            yield Found(*match.span(), "ID")


def _is_one(number: str, module: str) -> bool:
    return module in _UNMISTAKABLE or importlib.import_module(f"stdnum.{module}").is_valid(number)
