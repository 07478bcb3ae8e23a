"""`botpost show` and `botpost download`: a source's detail view, and its files."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import botpost
from botpost.cli import options
from botpost.cli.output import command, done, print_json, say, when
from botpost.errors import Refused, invalid
from botpost.results import Detail, Saved, Source
from botpost.statemachines.files import source_of

app = typer.Typer(rich_help_panel="Inspect")

_RENEW_SECONDS = 2


@app.command()
def show(
    message: Annotated[str, typer.Argument(help="botpost's id for it, or the provider's.")],
    db: options.Db,
    account: options.Account = None,
    conversation: options.Conversation = None,
    as_json: options.Json = False,
) -> None:
    """Show a message as it is now, with the names and ids of its files."""
    with options.opened(db) as post:
        detail = post.detail(post.find(message, account, conversation))
    if as_json:
        place = {"account": detail.account, "conversation": detail.conversation}
        print_json(place | asdict(detail.shown))
    else:
        for line in _lines(detail, db):
            say(line)


def _lines(detail: Detail, db: str) -> Iterator[str]:
    shown = detail.shown
    yield f"Message {shown.id} is {shown.state}" if shown.id else f"The message is {shown.state}"
    yield f"In      {detail.conversation}" + (f" on {detail.account}" if detail.account else "")
    for source in [shown.message] if shown.message else shown.heads:
        yield from _revision(source)
    if shown.message and shown.message.files:
        yield f"Get one with: {command(db, ['download', shown.message.files[0].id])}"


def _revision(source: Source) -> Iterator[str]:
    yield f"From    {source.author or source.sender}, {when(source.at)}"
    if source.native_id:
        yield f"Id      {source.native_id}" + (f", thread {source.thread}" if source.thread else "")
    if source.edited:
        yield f"Edit    revision {source.revision}"
    # The bar keeps a line of the text from passing for one of ours.
    yield from (f"  | {line}" for line in source.text.splitlines())
    yield from (f"File    {file.id}  {file.name}" for file in source.files)


@app.command()
def download(
    file: Annotated[str, typer.Argument(help="A file's id, as `botpost show` lists it.")],
    db: options.Db,
    to: Annotated[Path, typer.Option(help="The directory. Nothing in it is overwritten.")] = Path(),
    provider: Annotated[
        str | None,
        typer.Option(help="lark, matrix or slack.", show_default="the account's name"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Save a message's file. The provider's credentials come from its environment variables."""
    with options.opened(db) as post:
        source = source_of(file)
        if source is None:
            raise invalid("file", "must be a file's id, as `botpost show MESSAGE` lists it")
        account = post.detail(source).account
        if account is None:
            raise Refused("attachment-unavailable", "No bound account has that message.")
        with closing(options.from_env(provider or account)) as adapter, _bar(as_json) as progress:
            saved = _download(post, account, adapter, file, to, progress)
    sentence = f"Saved {saved.path} ({saved.size:,} bytes)"
    done(as_json, sentence, path=saved.path, name=saved.name, size=saved.size)


@contextmanager
def _bar(quiet: bool) -> Iterator[Callable[[int], None]]:
    """It has no total: a size is known only once the bytes are."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    console = Console(stderr=True)
    columns = "Downloading", BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn()
    hidden = quiet or not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("", total=None)
        yield lambda size: bar.update(task, completed=size)


def _download(
    post: botpost.Post,
    account: str,
    adapter: botpost.Provider,
    file: str,
    to: Path,
    progress: Callable[[int], None],
) -> Saved:
    """While no host runs, this holds the reception lease itself. It receives nothing."""
    try:
        return post.download(file, to, provider=adapter, progress=progress)
    except Refused as refusal:
        if refusal.code != "consumer-unavailable":
            raise
    with post.account(account).consume() as consumer:
        renewed = time.monotonic()

        def renewing(size: int) -> None:
            nonlocal renewed
            if time.monotonic() - renewed > _RENEW_SECONDS:
                consumer.renew()
                renewed = time.monotonic()
            progress(size)

        return post.download(file, to, provider=adapter, progress=renewing)
