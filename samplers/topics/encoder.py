"""The sentence encoder, which turns a session's opening into a unit vector."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from alerts.stats.counts import Array
from samplers.inference.loading import ModelUnavailable, describe_cause, model_folder, open_model

# On English, the first separates topics better than the second, for half the CPU and a fifth of the download.
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_MAX_TOKENS = 32
_BATCH = 16


def model_for(openings: Sequence[str]) -> str:
    """Return the English model, unless over one opening in fifty has letters that English lacks."""
    foreign = sum(sum(letter.isalpha() and not letter.isascii() for letter in text) > 1 for text in openings)
    return MULTILINGUAL_MODEL if 50 * foreign > len(openings) else ENGLISH_MODEL


class Encoder:
    """A BERT model with mean pooling. Thread-safe."""

    def __init__(self, name: str) -> None:
        """Load the model from a folder, or download it from the Hugging Face hub. Raises ModelUnavailable."""
        from tokenizers import Tokenizer

        try:
            folder = model_folder(name, _FILES)
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            self._session = open_model(folder, "mean_pooling")
        except Exception as error:  # The hub, the files and the runtime each have errors of their own.
            raise ModelUnavailable(
                f"The topic model {name} cannot be loaded ({describe_cause(error)}), so sessions get no topic. Set"
                f" topics.model to a folder that contains its {', '.join(_FILES)}; or to `none`."
            ) from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)

    def encode(self, texts: Sequence[str]) -> Array:
        """Return a matrix with a unit vector for each of at least one text."""
        # Texts of equal length make a batch that needs no padding.
        by_length = defaultdict(list)
        for text in dict.fromkeys(texts):
            ids = self._tokenizer.encode(text.encode(errors="replace").decode()).ids
            by_length[len(ids)].append((text, ids))
        vectors: dict[str, Array] = {}
        for length, alike in by_length.items():
            for start in range(0, len(alike), _BATCH):
                batch, tokens = zip(*alike[start : start + _BATCH], strict=True)
                (found,) = self._session.run(None, {"ids": np.array(tokens), "positions": np.arange(length)[None]})
                vectors.update(zip(batch, found, strict=True))
        return unit_length(np.array([vectors[text] for text in texts]))


def unit_length(vectors: Array) -> Array:
    scaled: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled
