"""Alembic's entry point. `botpost.store.migrate` supplies the connection and the transaction."""

from alembic import context

from botpost.store.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
