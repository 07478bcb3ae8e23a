"""Refusals: the one way in which botpost says no."""

from typing import Any

from pydantic import ValidationError


class Refused(Exception):
    """A call was refused. `code` is stable; `advice` says what to do next."""

    def __init__(self, code: str, advice: str, /, **details: Any) -> None:
        super().__init__(code, advice)
        self.code = code
        self.advice = advice
        self.details = details

    def __str__(self) -> str:
        return f"{self.code}: {self.advice}"

    @property
    def retryable(self) -> bool:
        """Whether the same call is safe to repeat and may then succeed."""
        return self.code in ("busy", "store-unavailable", "consumer-unavailable", "grant-suspended")


class InvalidInput(Refused, ValueError):
    """An argument has the wrong shape or is past a limit. `details["field"]` names it."""


def invalid(field: str, problem: str, **details: Any) -> InvalidInput:
    return InvalidInput("invalid-input", f"{field}: {problem}", field=field, **details)


def from_validation(error: ValidationError) -> InvalidInput:
    """Name the first bad field. The value is left out, because it may be a message's text."""
    first = error.errors(include_url=False, include_input=False)[0]
    nested = first.get("ctx", {}).get("error")
    if isinstance(nested, InvalidInput):
        return nested
    return invalid(".".join(map(str, first["loc"])) or error.title, first["msg"])
