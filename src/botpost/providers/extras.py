"""Set-up errors that say what to do: a missing install extra, or a missing setting."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from botpost.errors import invalid


def lazy(package: str, extra: str, **modules: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports `Name="submodule"` on first use.

    The package and its decoder then import with no extra installed:

        __getattr__ = lazy(__name__, "slack", Slack="adapter")
    """

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"{package}.{modules[name]}"), name)
        except ModuleNotFoundError as error:
            if (error.name or "").startswith("botpost"):
                raise
            raise missing_extra(extra, error.name) from error

    return load


def missing_extra(extra: str, module: str | None) -> ImportError:
    return ImportError(
        f'{module} is missing. It comes with an extra: pip install "botpost[{extra}]". '
        f'botpost is not on PyPI, so name your checkout ("./botpost[{extra}]") '
        f'or its git URL ("botpost[{extra}] @ git+URL").',
        name=module,
    )


def setting(name: str) -> str | None:
    """An environment variable, without the newline that a secrets file leaves."""
    return os.environ.get(name, "").strip() or None


def required_setting(name: str, meaning: str) -> str:
    value = setting(name)
    if value is None:
        raise invalid(name, f"set this environment variable to {meaning}")
    return value
