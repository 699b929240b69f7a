"""Loading of a YAML file into a pydantic model, with errors that name the key and its line."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, RootModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from ingest.common.config import unknown_key
from tracejury.common.errors import UserError
from tracejury.config import Config

DEFAULT_PATH = Path("tracejury.yaml")


_FOR_RECEIVING = {"access", "log", "sessions"}
_MAX_NODES = 100_000
# Parts of a pydantic error location that name a union's member and not a key.
_ARM_OF_A_UNION = re.compile(r"\[|^(float|bool|str|constrained-str)$|^[A-Z]")


Loaded = TypeVar("Loaded", bound=BaseModel)


def load_config(path: Path | None, only_for_receiving: bool = False) -> Config:
    """Load the config, or raise UserError. A receiver skips other roles' sections, and so their secrets."""
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    unread = Config.model_fields.keys() - _FOR_RECEIVING if only_for_receiving else ()
    return load_yaml(path or DEFAULT_PATH, Config, unread)


class ConfigFile:
    """The config file of a running process, which is read again when it changes or when that is asked for."""

    def __init__(self, path: Path | None, only_for_receiving: bool = False) -> None:
        self._path = path
        self._only_for_receiving = only_for_receiving
        self._loaded = self._polled = b""
        self._had_content = False
        self.is_requested = False  # Set by SIGHUP's handler.

    def load(self) -> Config:
        """Read the file. Raises UserError if it is invalid, or has become empty, as one does while it is written."""
        self.is_requested = False
        earlier, self._loaded = self._loaded, self._content()
        self._polled = self._loaded
        self._had_content = self._had_content or bool(earlier)
        if self._had_content and not self._loaded:
            raise UserError(f"{self._path or DEFAULT_PATH}: the file is empty or gone. For the defaults, write {{}}.")
        return load_config(self._path, self._only_for_receiving)

    def has_changed(self) -> bool:
        """Return whether the content differs from what was loaded, and has stayed the same since the last call."""
        earlier, self._polled = self._polled, self._content()
        return self._polled == earlier != self._loaded

    def _content(self) -> bytes:
        try:
            return (self._path or DEFAULT_PATH).read_bytes().strip()
        except OSError:
            return b""


def load_yaml(path: Path, model: type[Loaded], unread: Collection[str] = ()) -> Loaded:
    try:
        loader = yaml.SafeLoader(path.read_bytes())
        root = loader.get_single_node()
        if root is None:
            return model()
        if isinstance(root, yaml.MappingNode):
            root.value = [(key, value) for key, value in root.value if str(key.value) not in unread]
        _prepare(root, path)
        document = loader.construct_document(root)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML: {error}") from None
    if isinstance(document, dict):  # A section whose keys are all commented out is None.
        document = {key: value for key, value in document.items() if value is not None}
    try:
        return model.model_validate({} if document is None else document)
    except ValidationError as error:
        # A list with one bad item is also reported as too short.
        problems = [problem for problem in error.errors() if problem["type"] != "too_short" or not problem["input"]]
        raise UserError("\n".join(_describe(problem, root, path, model) for problem in problems)) from None


def _prepare(root: yaml.Node, path: Path) -> None:
    """Substitute environment variables and reject duplicate keys. Substituting after parsing keeps values as text."""
    waiting = [root]
    seen = set()
    for _ in range(_MAX_NODES):
        if not waiting:
            return
        node = waiting.pop()
        if isinstance(node, yaml.MappingNode):
            keys = set()
            for key, value in node.value:
                if str(key.value) in keys:
                    raise UserError(f"{path}, line {key.start_mark.line + 1}: `{key.value}` is given twice")
                keys.add(str(key.value))
                waiting.append(value)
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif id(node) not in seen:
            seen.add(id(node))
            try:
                node.value = re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], node.value)
            except KeyError as error:
                line = node.start_mark.line + 1
                raise UserError(f"{path}, line {line}: the environment variable {error.args[0]} is not set") from None
    raise UserError(f"{path}: more than {_MAX_NODES} values once its aliases are expanded")


def _describe(problem: ErrorDetails, root: yaml.Node, path: Path, model: type[BaseModel]) -> str:
    location = problem["loc"]
    named = [part for part in location if not _ARM_OF_A_UNION.search(str(part))]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in named).removeprefix(".")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = unknown_key(str(location[-1]), _keys_beside(location, model))
    elif problem["type"] == "tuple_type":
        message = "expected a list"
    elif problem["type"] == "model_type":
        message = "expected keys and values"
    return f"{path}, line {_line(root, location)}: {key or 'the file'}: {message}"


def _keys_beside(location: Sequence[int | str], model: type[BaseModel]) -> set[str]:
    """Return the valid keys of the section that contains the location's last key."""
    sections = _sections_in(model)
    if model is Config and location[0] == "services" and len(location) > 3:
        location = location[2:]  # Below that, an override has the keys of the section that it changes.
    for part in location[:-1]:
        # Any other part is a list's index, a name that the user chose, or an arm of a union.
        if fields := [field for section in sections for name, field in _fields_of(section).items() if name == part]:
            sections = [inner for field in fields for inner in _sections_in(field.annotation)]
    return {name for section in sections for name in _fields_of(section)}


def _fields_of(section: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in section.model_fields.items()}


def _sections_in(annotation: Any) -> list[type[BaseModel]]:
    if get_origin(annotation) or not isinstance(annotation, type):
        return [section for inner in get_args(annotation) for section in _sections_in(inner)]
    if issubclass(annotation, RootModel):
        return _sections_in(annotation.model_fields["root"].annotation)
    return [annotation] if issubclass(annotation, BaseModel) else []


def _line(node: Any, location: Sequence[int | str]) -> int:
    line: int = node.start_mark.line
    for part in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == str(part):
                    node = value
                    line = key.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
    return line + 1
