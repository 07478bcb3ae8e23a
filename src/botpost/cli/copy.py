"""`botpost copy`: move a SQLite store to PostgreSQL."""

from typing import Annotated

import typer

from botpost.cli import options
from botpost.cli.terminal import printable
from botpost.errors import invalid

app = typer.Typer()


@app.command()
def copy(
    source: Annotated[str, typer.Argument(metavar="SQLITE_PATH", help="Stop its hosts first.")],
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty PostgreSQL database.")],
    operator: options.Name = None,
) -> None:
    """Move a SQLite store to PostgreSQL, verify every row, and retire the old store."""
    from rich.console import Console
    from rich.progress import Progress

    from botpost.store.copying import copy_store

    if "://" in source or not url.startswith(("postgresql://", "postgres://")):
        raise invalid("arguments", "give the path of a SQLite store, and then a postgresql:// URL")
    console = Console(stderr=True)
    with options.operating(source, operator) as handle, Progress(console=console) as bar:
        task = bar.add_task("Copying and verifying", total=None)
        counts = copy_store(
            handle._db,
            url,
            handle._operator,
            lambda done, total: bar.update(task, completed=done, total=total),
        )
    rows, events = sum(counts.values()), counts["event"]
    target = printable(options.shown(url))
    print(f"Copied and verified {rows:,} rows ({events:,} events) in {target}.")
    print(f"{printable(source)} is now retired: it can be read, and refuses every write.")
