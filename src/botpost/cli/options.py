"""What the commands that work on a live store share."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated

import typer

import botpost

ADAPTERS = {"slack": "Slack", "matrix": "Matrix", "lark": "Lark", "wechat": "WeChat"}


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        raise typer.BadParameter("say who you are", param_hint="--operator") from None


Db = Annotated[
    str,
    typer.Option(
        "--db",
        envvar="BOTPOST_DB",
        metavar="PATH_OR_URL",
        help="The store: a path, or a postgresql:// URL.",
    ),
]
"""It has no default, so put it after a `*` or before the parameters that have one."""

Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]

Name = Annotated[
    str | None,
    typer.Option(
        "--operator",
        envvar="BOTPOST_OPERATOR",
        metavar="NAME",
        help="Whom to record as having done this.",
        show_default="your login",
    ),
]

Account = Annotated[str | None, typer.Option(help="An account's name.")]
Conversation = Annotated[str | None, typer.Option(help="A conversation's id at its provider.")]
Channel = Annotated[str | None, typer.Option(help="A Channel's name.")]


def opened(db: str) -> botpost.Post:
    """Open a store that is already there: a mistyped path creates nothing."""
    return botpost.open(db, create=False)


@contextmanager
def operating(db: str, name: str | None) -> Iterator[botpost.Operator]:
    with opened(db) as post:
        yield post.operator(name or _login())


def from_env(kind: str) -> botpost.Provider:
    """An adapter with the credentials of its environment variables."""
    if kind not in ADAPTERS:
        advice = f"Say which adapter the account uses, with --provider: {', '.join(ADAPTERS)}."
        raise botpost.Refused("provider-unavailable", advice)
    try:
        adapter = getattr(import_module(f"botpost.providers.{kind}"), ADAPTERS[kind])
    except ImportError as error:
        raise botpost.Refused("provider-unavailable", str(error)) from None
    provider: botpost.Provider = adapter.from_env()
    return provider


def shown(db: str) -> str:
    """The store's name for printing, without a URL's user, password or query."""
    scheme, is_url, rest = db.partition("://")
    if not is_url:
        return db
    address, _, query = rest.partition("?")
    # With an @ after the ?, either side might be the password.
    return f"{scheme}://{'...' if '@' in query else address.rpartition('@')[2]}"
