"""The NER model: a BERT or DistilBERT token classifier, run as an int8 ONNX graph."""

import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from samplers.inference.loading import ModelUnavailable, describe_cause, model_folder, open_model

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_FILES = ["config.json", "model.safetensors", "vocab.txt"]
_MAX_TOKENS = 510  # BERT's 512 positions, less [CLS] and [SEP].
_CACHED_SENTENCES = 20_000
# Inference time grows with the tokens, so a number is cut to its first two digits, and a run of one mark to that mark.
_PRE_TOKEN = re.compile(
    r"(?P<number>\d\d?)\d*(?:[.,:]\d+)*(?![^\W_])|(?P<word>[^\W_\u2e80-\U0010ffff]+)|(?P<mark>\S)(?P=mark)*"
)


class Prediction(NamedTuple):
    label: str  # PER, LOC, ORG, MIS or O.
    person: float  # Probability of PER.


def _tokenizer(folder: Path) -> "Tokenizer":
    from tokenizers import Tokenizer, models, normalizers  # Not needed with `model: none`.

    tokenizer = Tokenizer(models.WordPiece.from_file(str(folder / "vocab.txt"), max_input_chars_per_word=40))
    is_cased = tokenizer.token_to_id("The") is not None
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), *([] if is_cased else [normalizers.Lowercase()])])
    return tokenizer


class NameModel:
    def __init__(self, name: str) -> None:
        """Load the model from a folder, or download it from the Hugging Face hub. Raises ModelUnavailable."""
        try:
            folder = model_folder(name, _FILES)
            labels = json.loads((folder / "config.json").read_bytes())["id2label"]
            self._labels = [labels[str(number)].rpartition("-")[2][:3] for number in range(len(labels))]
            if "PER" not in self._labels:
                raise ValueError("it has no PER label")
            self._tokenizer = _tokenizer(folder)
            self._session = open_model(folder, "token_classifier")
        except Exception as error:  # The hub, the files and the runtime each have errors of their own.
            raise ModelUnavailable(
                f"The name model {name} cannot be loaded ({describe_cause(error)}). Set deidentify.model to a folder"
                f" that contains its {', '.join(_FILES)}; or to `none`, which masks by rules alone and misses more"
                " names."
            ) from None
        self.vocabulary: dict[str, int] = self._tokenizer.get_vocab()
        self._cache: dict[bytes, dict[int, Prediction]] = {}

    def predict(self, sentence: str, offsets: Collection[int]) -> dict[int, Prediction]:
        """Return predictions, by offset, for the words at `offsets`, omitting those that are clearly no entity."""
        key = hashlib.blake2b(ascii((sentence, offsets)).encode(), digest_size=16).digest()  # No raw text is cached.
        if (predictions := self._cache.get(key)) is None:
            if len(self._cache) >= _CACHED_SENTENCES:
                self._cache.clear()
            predictions = self._predict(sentence, offsets)
            self._cache[key] = predictions
        return predictions

    def people(self, sentence: str) -> list[tuple[int, int]]:
        """Return the extents of the words that the model labels PER, with no help from rules or word lists."""
        words = {word.start(): word.span() for word in _PRE_TOKEN.finditer(sentence)}
        return [words[start] for start, found in self.predict(sentence, list(words)).items() if found.label == "PER"]

    def knows(self, word: str) -> bool:
        """Return whether a word is frequent enough to be a single token."""
        return word in self.vocabulary

    def _predict(self, sentence: str, offsets: Collection[int]) -> dict[int, Prediction]:
        # The tokenizer refuses a lone surrogate. "?" takes its place, so no offset moves.
        words = list(_PRE_TOKEN.finditer(sentence.encode(errors="replace").decode()))
        encoding = self._tokenizer.encode([word[word.lastgroup or 0] for word in words], is_pretokenized=True)
        offset_of_token = {}
        for number, word in enumerate(words):
            if word.start() in offsets and (tokens := encoding.word_to_tokens(number)):
                offset_of_token[tokens[0]] = word.start()  # A word's label is that of its first token.
        predictions: dict[int, Prediction] = {}
        for first in range(0, len(encoding), _MAX_TOKENS):
            if wanted := [token for token in offset_of_token if first <= token < first + _MAX_TOKENS]:
                found = self._classify(encoding.ids[first : first + _MAX_TOKENS], [token - first for token in wanted])
                predictions.update(zip([offset_of_token[token] for token in wanted], found, strict=True))
        return {offset: found for offset, found in predictions.items() if found.label != "O" or found.person > 0.05}

    def _classify(self, token_ids: list[int], wanted: list[int]) -> list[Prediction]:
        """Run the graph on one window of tokens, and return predictions for those at the indexes `wanted`."""
        import numpy as np  # Masking by rules alone starts sooner without it.

        ids = [self.vocabulary["[CLS]"], *token_ids, self.vocabulary["[SEP]"]]
        inputs = {"ids": np.array([ids]), "positions": np.arange(len(ids))[None], "asked": np.array(wanted) + 1}
        ((logits,),) = self._session.run(None, inputs)
        scores = np.exp(logits - logits.max(axis=1, keepdims=True))
        person = scores[:, np.equal(self._labels, "PER")].sum(axis=1) / scores.sum(axis=1)
        labels = [self._labels[number] for number in logits.argmax(axis=1)]
        return list(map(Prediction, labels, person.tolist()))
