"""The NER model: a BERT or DistilBERT token classifier, run as an int8 ONNX graph."""

import hashlib
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from samplers.deidentify.cache import cached_file

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_FILES = ["config.json", "model.safetensors", "vocab.txt", "tokenizer_config.json"]
_GRAPH_FORMAT = 2
_MAX_TOKENS = 510  # BERT's 512 positions, less [CLS] and [SEP].
_CACHED_SENTENCES = 20_000
# Inference time grows with the tokens, so a number is cut to its first two digits, and a run of one mark to that mark.
_PRE_TOKEN = re.compile(
    r"(?P<number>\d\d?)\d*(?:[.,:]\d+)*(?![^\W_])|(?P<word>[^\W_\u2e80-\U0010ffff]+)|(?P<mark>\S)(?P=mark)*"
)


class Prediction(NamedTuple):
    label: str  # PER, LOC, ORG, MIS or O.
    person: float  # Probability of PER.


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


def _tokenizer(folder: Path) -> "Tokenizer":
    from tokenizers import Tokenizer, models, normalizers  # Not needed with `model: none`.

    tokenizer = Tokenizer(models.WordPiece.from_file(str(folder / "vocab.txt"), max_input_chars_per_word=40))
    is_cased = tokenizer.token_to_id("The") is not None
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), *([] if is_cased else [normalizers.Lowercase()])])
    return tokenizer


class NameModel:
    def __init__(self, name: str) -> None:
        """Load the model from a folder, or download it from the Hugging Face hub. Raises ModelUnavailable."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        try:
            folder = _folder(name)
            labels = json.loads((folder / "config.json").read_bytes())["id2label"]
            self._labels = [labels[str(number)].rpartition("-")[2][:3] for number in range(len(labels))]
            if "PER" not in self._labels:
                raise ValueError("it has no PER label")
            self._tokenizer = _tokenizer(folder)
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
                f"The name model {name} cannot be loaded ({cause}). Set deidentify.model to a folder that contains its"
                f" {', '.join(_FILES[:3])}; or to `none`, which masks by rules alone and misses more names."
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
