"""Download and loading of a model, and the disk cache for what is built once. No session data goes there."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

Head = Literal["token_classifier", "mean_pooling"]

_GRAPH_FORMAT = 3


class ModelUnavailable(Exception):
    """A model cannot be downloaded or loaded. The message gives the cause and the remedy."""


def describe_cause(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:200]}"


def model_folder(name: str, files: Sequence[str]) -> Path:
    """Return `name` if it is a folder, and else download these files of that model from the Hugging Face hub."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise FileNotFoundError("there is no such folder")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = [try_to_load_from_cache(name, file) for file in files]
    if all(isinstance(path, str) for path in cached):  # Only the first start needs the network.
        return Path(str(cached[0])).parent
    return Path(snapshot_download(name, allow_patterns=list(files)))


def open_model(folder: Path, head: Head) -> Any:
    """Return a single-threaded onnxruntime session of the model in a folder."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    def build() -> bytes:
        from samplers.inference.onnx_graph import build_graph

        return build_graph(folder, head)

    weights = (folder / "model.safetensors").resolve()
    changed = int(weights.stat().st_mtime)  # An image's layers keep whole seconds.
    stamp = hashlib.sha256(repr((weights, weights.stat().st_size, changed, head, _GRAPH_FORMAT)).encode())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A sidecar must not take the agent's cores.
    return onnxruntime.InferenceSession(
        cached_file(f"{stamp.hexdigest()[:16]}.onnx", build),
        options,
        providers=["CPUExecutionProvider"],
        disabled_optimizers=["SkipLayerNormFusion"],  # The fused step is seven times slower than its parts.
    )


def cached_file(name: str, make: Callable[[], bytes]) -> Path | bytes:
    """Return a cached file's path, calling `make` if it is missing. Return the content if it cannot be written."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tracejury", name)
    if os.access(path, os.R_OK):
        return path
    content = make()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    except OSError:  # A read-only container makes it at each start.
        return content
    return path
