"""Describes an exception for our own logs. Its message may quote a session, so only its type and frames are given."""

import traceback
from collections.abc import Iterable

_MOST_CAUSES = 5


def describe_failure(error: BaseException) -> str:
    """Returns the type and the frames of the exception, followed by those of the exceptions that led to it."""
    descriptions: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(descriptions) < _MOST_CAUSES:
        frames = traceback.walk_tb(cause.__traceback__)
        places = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
        descriptions.append(describe_frames(type(cause).__name__, places))
        cause = cause.__cause__ or cause.__context__
    return "\nIt followed from ".join(descriptions)


def describe_frames(type_name: str, frames: Iterable[tuple[str, int, str]]) -> str:
    """Each frame is a file, a line and a function. The last is where the exception was raised."""
    lines = [f'  File "{file}", line {line}, in {function}' for file, line, function in frames]
    return "\n".join([type_name, *lines])
