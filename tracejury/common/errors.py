"""Holds the errors that are meant for the user."""

from pydantic import ValidationError


class UserError(Exception):
    """This is something that the user can put right. It is shown as its message, with no traceback."""


class NotReady(UserError):
    """The service cannot do this yet, and loses nothing by waiting."""


def add_position(error: Exception, position: str) -> None:
    """Notes where in the log the worker was when the error was raised, for whoever logs it."""
    error.__dict__["log_position"] = position


def position_of(error: Exception) -> str:
    return str(error.__dict__.get("log_position", ""))


def first_problem(error: ValidationError, whole: str = "") -> str:
    """Names the first field that is wrong and why, and never quotes its value. `whole` names the thing itself."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'])) or whole}: {problem['msg']}"
