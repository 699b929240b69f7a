"""Runs the name model: a BERT or DistilBERT token classifier, run as an int8 ONNX graph."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from samplers.deidentify.cache import cached_file

_FILES = ["config.json", "model.safetensors", "vocab.txt", "tokenizer_config.json"]
_GRAPH_FORMAT = 2
_MAX_TOKENS = 510
_CACHED_SENTENCES = 20_000
# Each token costs time. So a number is shown by its first digits, and a run of one mark by that mark.
_TOKEN = re.compile(
    r"(?P<number>\d\d?)\d*(?:[.,:]\d+)*(?![^\W_])|(?P<word>[^\W_\u2e80-\U0010ffff]+)|(?P<mark>\S)(?P=mark)*"
)


class Reading(NamedTuple):
    label: str  # It is PER, LOC, ORG, MIS or O.
    person: float  # This is the probability of PER.


class _Token(NamedTuple):
    id: int
    word_start: int | None  # Only the first token of a word that was asked about has one, and is labelled.


class ModelUnavailable(Exception):
    pass


def _folder(name: str) -> Path:
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise FileNotFoundError("there is no such folder")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = [try_to_load_from_cache(name, file) for file in _FILES[:3]]
    if all(isinstance(path, str) for path in cached):  # Only the first start needs the network.
        return Path(str(cached[0])).parent
    return Path(snapshot_download(name, allow_patterns=_FILES))


def _graph(folder: Path) -> Path | bytes:
    def build() -> bytes:
        from samplers.deidentify.onnx_graph import build_graph

        return build_graph(folder)

    weights = (folder / "model.safetensors").resolve()
    changed = int(weights.stat().st_mtime)  # An image's layers keep whole seconds.
    stamp = hashlib.sha256(repr((weights, weights.stat().st_size, changed, _GRAPH_FORMAT)).encode())
    return cached_file(f"{stamp.hexdigest()[:16]}.onnx", build)


class NameModel:
    def __init__(self, name: str) -> None:
        """Loads the model from a folder, or downloads it from the Hugging Face hub. It may raise ModelUnavailable."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        try:
            folder = _folder(name)
            labels = json.loads((folder / "config.json").read_bytes())["id2label"]
            self._labels = [labels[str(number)].rpartition("-")[2][:3] for number in range(len(labels))]
            if "PER" not in self._labels:
                raise ValueError("it has no PER label")
            words = (folder / "vocab.txt").read_text(encoding="utf-8").split("\n")
            self._vocabulary = {word: number for number, word in enumerate(words)}
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1  # A sidecar must not take the agent's cores.
            self._session = onnxruntime.InferenceSession(
                _graph(folder),
                options,
                providers=["CPUExecutionProvider"],
                disabled_optimizers=["SkipLayerNormFusion"],  # The fused step is seven times slower than its parts.
            )
        except Exception as error:  # The hub, the files and the runtime each have errors of their own.
            lines = str(error).strip().splitlines() or [""]
            cause = f"{type(error).__name__}: {lines[0][:200]}"
            raise ModelUnavailable(
                f"The name model {name} cannot be loaded ({cause}). Set deidentify.model to a folder that holds its"
                f" {', '.join(_FILES[:3])}; or to `none`, which masks by rules alone and misses more names."
            ) from None
        self.words = self._vocabulary.keys()
        self._is_cased = "The" in self._vocabulary
        self._cache: dict[bytes, dict[int, Reading]] = {}

    def read(self, sentence: str, starts: Collection[int]) -> dict[int, Reading]:
        """Returns the readings of the words at these places. Words that are plainly no name are left out."""
        key = hashlib.blake2b(ascii((sentence, starts)).encode(), digest_size=16).digest()  # The cache holds no text.
        if (labels := self._cache.get(key)) is None:
            if len(self._cache) >= _CACHED_SENTENCES:
                self._cache.clear()
            labels = self._run(sentence, starts)
            self._cache[key] = labels
        return labels

    def knows(self, word: str) -> bool:
        """Says whether the word is frequent enough to have a token of its own."""
        return word in self._vocabulary

    def _run(self, sentence: str, starts: Collection[int]) -> dict[int, Reading]:
        tokens = []
        for match in _TOKEN.finditer(sentence):
            first, *rest = self._word_pieces(match[match.lastgroup or 0])
            tokens.append(_Token(first, match.start() if match.start() in starts else None))
            tokens += (_Token(piece, None) for piece in rest)
        labels: dict[int, Reading] = {}
        for at in range(0, len(tokens), _MAX_TOKENS):
            labels |= self._read_tokens(tokens[at : at + _MAX_TOKENS])
        return {start: reading for start, reading in labels.items() if reading.label != "O" or reading.person > 0.05}

    def _read_tokens(self, tokens: list[_Token]) -> dict[int, Reading]:
        import numpy as np  # Masking by rules alone starts sooner without it.

        ids = [self._vocabulary["[CLS]"], *(token.id for token in tokens), self._vocabulary["[SEP]"]]
        starts = {place: token.word_start for place, token in enumerate(tokens, 1) if token.word_start is not None}
        if not starts:
            return {}
        given = {"ids": np.array([ids]), "positions": np.arange(len(ids))[None], "asked": np.array(list(starts))}
        ((logits,),) = self._session.run(None, given)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        person = odds[:, np.equal(self._labels, "PER")].sum(axis=1) / odds.sum(axis=1)
        best = [self._labels[number] for number in logits.argmax(axis=1)]
        return dict(zip(starts.values(), map(Reading, best, person.tolist()), strict=True))

    def _word_pieces(self, word: str) -> list[int]:
        """Splits a word greedily, as BERT does. The tokenizers library does not give the offsets that masking needs."""
        word = unicodedata.normalize("NFC", word if self._is_cased else word.lower())
        unknown = [self._vocabulary["[UNK]"]]
        if len(word) > 40:
            return unknown
        pieces = []
        start = 0
        while start < len(word):
            prefix = "##" if start else ""
            end = len(word)
            while end > start and prefix + word[start:end] not in self._vocabulary:
                end -= 1
            if end == start:
                return unknown
            pieces.append(self._vocabulary[prefix + word[start:end]])
            start = end
        return pieces
