"""Telling of an exception without its message, which may hold a secret or a user's text."""

from traceback import walk_tb

from botpost.errors import Refused

_CAUSES = 5


def name(error: BaseException) -> str:
    return f"Refused({error.code})" if isinstance(error, Refused) else type(error).__name__


def describe(error: BaseException) -> str:
    """Its type and its frames, and those of its causes."""
    lines: list[str] = []
    link: BaseException | None = error
    for _ in range(_CAUSES):
        if link is None:
            break
        lines.append(f"caused by {name(link)}" if lines else name(link))
        lines += [
            f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
            for frame, line in walk_tb(link.__traceback__)
        ]
        link = _cause(link)
    return "\n".join(lines)


def _cause(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        first: BaseException = error.exceptions[0]
        return first
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def alone(error: BaseException) -> BaseException:
    """What a task group wrapped, if it was one exception."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
