"""What the commands that work on a live store share."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

import botpost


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


def opened(db: str) -> botpost.Post:
    """Open a store that is already there: a mistyped path creates nothing."""
    return botpost.open(db, create=False)


@contextmanager
def operating(db: str, name: str | None) -> Iterator[botpost.Operator]:
    with opened(db) as post:
        yield post.operator(name or _login())


def shown(db: str) -> str:
    """The store's name for printing, without a URL's user, password or query."""
    scheme, is_url, rest = db.partition("://")
    if not is_url:
        return db
    address, _, query = rest.partition("?")
    # With an @ after the ?, either side might be the password.
    return f"{scheme}://{'...' if '@' in query else address.rpartition('@')[2]}"
