"""Keeps each agent's first prompt whole, and of its later ones only what changed."""

import re
from collections import defaultdict

_PIECE = re.compile(r"[^\n]+?(?:[.!?] |。|$)", re.MULTILINE)


class Prompts:
    def __init__(self) -> None:
        self._texts: dict[tuple[bool, str], set[str]] = defaultdict(set)
        self._pieces: dict[tuple[bool, str], set[str]] = {}

    def is_first(self, speaker: tuple[bool, str]) -> bool:
        """`speaker` says whether the call is internal, and has its agent's name."""
        return not self._texts[speaker]

    def remember(self, speaker: tuple[bool, str], text: str) -> None:
        self._texts[speaker].add(text)

    def news_in(self, speaker: tuple[bool, str], text: str) -> str:
        """Returns the sentences of a text that the speaker has not been given before."""
        if text in self._texts[speaker]:
            return ""
        if speaker not in self._pieces:  # Most prompts never change, and are never split.
            self._pieces[speaker] = {piece for known in self._texts[speaker] for piece in _pieces(known)}
        self.remember(speaker, text)
        new = [piece for piece in _pieces(text) if piece not in self._pieces[speaker]]
        self._pieces[speaker].update(new)
        return "\n".join(new)


def _pieces(text: str) -> list[str]:
    return [piece.strip() for piece in _PIECE.findall(text)]
