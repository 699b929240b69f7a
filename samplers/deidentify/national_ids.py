"""Finds other countries' ids with no label, where the shape is distinctive and the check digits hold."""

import importlib
import re
from collections.abc import Iterator

from samplers.deidentify.found import Found
from samplers.deidentify.screen import Screen

# Each key is a module of python-stdnum. An id of digits alone has too weak a check to go by, and needs its label.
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
    "kr.rrn": r"\d{6}-[1-8]\d{6}",
    "my.nric": r"\d{6}-\d\d-\d{4}",
    "pk.cnic": r"\d{5}-\d{7}-\d",
    "th.pin": r"\d-\d{4}-\d{5}-\d\d-\d",
}
_PATTERNS = {name: re.compile(shape) for name, shape in _SHAPES.items()}
_CANDIDATE = Screen(re.compile(rf"(?<![\w#-])(?:{'|'.join(_SHAPES.values())})(?![\w-])", re.ASCII))


def find_national_ids(text: str) -> Iterator[Found]:
    for match in _CANDIDATE.finditer(text):
        fitting = (name for name, pattern in _PATTERNS.items() if pattern.fullmatch(match[0]))
        if any(importlib.import_module(f"stdnum.{name}").is_valid(match[0]) for name in fitting):
            yield Found(*match.span(), "ID")
