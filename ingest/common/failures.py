"""Exception descriptions that are safe to log: type and stack frames only, since a message may quote a session."""

import traceback
from collections.abc import Iterable

_MAX_CAUSES = 5


def describe_failure(error: BaseException) -> str:
    """Return the type and stack frames of an exception and of its chain of causes, without their messages."""
    descriptions: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(descriptions) < _MAX_CAUSES:
        frames = traceback.walk_tb(cause.__traceback__)
        places = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
        descriptions.append(describe_frames(type(cause).__name__, places))
        cause = cause.__cause__ or cause.__context__
    return "\nIt followed from ".join(descriptions)


def describe_frames(type_name: str, frames: Iterable[tuple[str, int, str]]) -> str:
    """Format a traceback from (file, line, function) frames, innermost last."""
    lines = [f'  File "{file}", line {line}, in {function}' for file, line, function in frames]
    return "\n".join([type_name, *lines])
