"""Errors that are shown to the user."""

from pydantic import ValidationError


class UserError(Exception):
    """An error that the user can fix, shown as its message with no traceback."""


class NotReady(UserError):
    """The service is not ready for the request. A retry loses nothing."""


def add_position(error: Exception, position: str) -> None:
    """Attach to an error the log offset at which the worker was, for the error's log line."""
    error.__dict__["log_position"] = position


def position_of(error: Exception) -> str:
    return str(error.__dict__.get("log_position", ""))


def first_problem(error: ValidationError, whole: str = "") -> str:
    """Describe the first validation error, without quoting its value. `whole` names the top-level object."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or whole}: {problem['msg']}"
