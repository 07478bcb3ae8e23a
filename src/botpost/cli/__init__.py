"""The `botpost` command. Each module with an `app` adds its commands."""

import sys
from importlib import import_module
from pkgutil import iter_modules

import typer

from botpost.cli.terminal import complain
from botpost.errors import Refused


def build() -> typer.Typer:
    # A pretty traceback would print local variables, and with them tokens and message text.
    app = typer.Typer(
        help="A verified messaging core for Python bot hosts.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for found in iter_modules(__path__):
        if commands := getattr(import_module(f"{__name__}.{found.name}"), "app", None):
            app.add_typer(commands, name=commands.info.name or None)
    return app


def main() -> None:
    try:
        build()()
    except Refused as refusal:
        complain(str(refusal))
        sys.exit(1)
