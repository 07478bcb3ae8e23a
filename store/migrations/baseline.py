"""Rewrite the first migration from the schema: `make migration`.

This is for as long as no format is released. After that, a change of schema is a new migration.
"""

from typing import Any

import sqlalchemy as sa
from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext

from botpost.store import migrate, schema

_TEMPLATE = '''"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
{operations}
    op.execute("INSERT INTO store (id) VALUES (1)")
'''


def _flat(operation: Any) -> list[Any]:
    return [operation, *(op for inner in getattr(operation, "ops", ()) for op in _flat(inner))]


def render() -> str:
    with sa.create_engine("sqlite://").connect() as connection:
        context = MigrationContext.configure(connection)
        operations = produce_migrations(context, schema.metadata).upgrade_ops
        assert operations
        for operation in _flat(operations):
            where = getattr(operation, "kw", {}).get("sqlite_where")
            if where is not None:
                operation.kw["postgresql_where"] = where
        lines = render_python_code(operations, migration_context=context).splitlines()
    return _TEMPLATE.format(operations="\n".join(line for line in lines if "# ###" not in line))


if __name__ == "__main__":
    (migrate.FOLDER / "versions" / "0001_first.py").write_text(render())
