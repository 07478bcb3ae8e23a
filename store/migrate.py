"""Bring a store to the current schema. Alembic is imported only when there is work for it."""

from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

import sqlalchemy as sa

from botpost.errors import Refused

if TYPE_CHECKING:
    from alembic.config import Config

READ_REVISION = "SELECT version_num FROM alembic_version"
FOLDER = Path(__file__).parent / "migrations"

_alembic_is_global = Lock()


def revisions() -> list[str]:
    """Each migration's file is named `NNNN_what.py`, and its revision is `NNNN`."""
    return sorted(path.name[:4] for path in (FOLDER / "versions").glob("[0-9]*.py"))


def is_outdated(revision: str | None) -> bool:
    known = revisions()
    if revision is not None and revision not in known:
        advice = f"A newer botpost wrote this store (format {revision}). Upgrade botpost."
        raise Refused("store-newer", advice, format=revision)
    return revision != known[-1]


def config(connection: sa.Connection) -> "Config":
    from alembic.config import Config

    settings = Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    return settings


def upgrade(connection: sa.Connection) -> None:
    """Runs in the caller's transaction, under its lock, so it is atomic and happens once."""
    from alembic import command

    with _alembic_is_global:
        command.upgrade(config(connection), "head")
