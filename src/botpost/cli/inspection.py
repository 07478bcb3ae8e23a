"""`botpost explain`, `status`, `log`, `audit` and `rejections`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from botpost.cli import output
from botpost.cli.options import Account, Conversation, Db, Json, opened
from botpost.cli.output import counted, print_json, say, span, when
from botpost.cli.terminal import brief
from botpost.findings import Entry, Health, Line

app = typer.Typer()

Limit = Annotated[int, typer.Option(min=1, max=10_000, help="How many to show.")]


def _print_entries(entries: Sequence[Entry]) -> None:
    for entry in entries:
        who = entry.bot and f"for {entry.bot}", entry.operator and f"by {entry.operator}"
        what = " ".join(map(str, filter(None, (entry.about, entry.id, *who))))
        text = None if entry.text is None else brief(entry.text)
        details = " ".join(filter(None, (text, entry.detail)))
        say(f"{when(entry.at)}  {what}{': ' if details else ''}{details}")
        if entry.rule:
            why = "" if entry.why in details else entry.why
            say(f"{'':22}  {entry.rule} [{', '.join(entry.clauses)}] {why}".rstrip())


@app.command()
def explain(
    id: Annotated[str, typer.Argument(help="A provider's message id, or ours.")],
    db: Db,
    account: Account = None,
    conversation: Conversation = None,
    as_json: Json = False,
) -> None:
    """Tell a message's whole story, and why each bot did or did not reply."""
    with opened(db) as post:
        stories = post.explain(id, account, conversation)
    if as_json:
        print_json(stories)
        return
    for story in stories:
        if story is not stories[0]:
            say()
        names = story.id, story.native_id and brief(story.native_id)
        where = output.place(story.account, story.conversation)
        say(f"Message {' '.join(map(str, filter(None, names)))} in {where}: {story.state}")
        for verdict in story.verdicts:
            say(f"  {verdict}")
        say()
        _print_entries(story.entries)
        output.print_dead_ends(db, story.dead_ends)


def _print_health(health: Health, now: float) -> None:
    say(f"{health.account} (bot {health.bot}): {health.connection}, {health.health}")
    if health.received_at is not None:
        say(f"  latest message {health.latest}, {span(now - health.received_at)} ago")
    if health.waiting_since is not None:
        lanes = counted(health.waiting, "conversation")
        say(f"  {lanes} waiting for a turn, the oldest for {span(now - health.waiting_since)}")
    if health.pending_since is not None:
        sends = counted(health.pending, "send")
        say(f"  {sends} pending, the oldest for {span(now - health.pending_since)}")
    if health.unknown:
        say(f"  {counted(health.unknown, 'send')} unknown")


@app.command()
def status(
    db: Db,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="Dead ends of each kind.")] = 20,
    check: Annotated[bool, typer.Option("--check", help="Exit 3 if there is a dead end.")] = False,
    as_json: Json = False,
) -> None:
    """Show each account's health, and every dead end with the commands that settle it."""
    with opened(db) as post:
        found = post.status(limit=limit)
    if as_json:
        print_json(found)
    else:
        for health in found.accounts:
            _print_health(health, found.at)
        output.print_dead_ends(db, found.dead_ends)
        if not found.dead_ends:
            say("No dead ends.")
        elif found.more:
            say()
            say(f"There are more ({', '.join(found.more)}). Raise --limit to see them.")
        if found.dead_ends and "://" in db:
            say("These commands take the store's URL from BOTPOST_DB.")
    raise typer.Exit(3 if check and found.dead_ends else 0)


def _print_line(line: Line) -> None:
    marks = [line.state] * (line.state != "current") + ["edited"] * line.edited
    marks += [f"thread {line.thread}"] * bool(line.thread)
    first, *rest = (line.text or "").split("\n")
    say(f"{when(line.at)}  {line.id}  {line.sender}{''.join(f' [{m}]' for m in marks)}: {first}")
    for more in (*rest, *(f"[file {name}]" for name in line.files)):
        say(f"{'':22}| {more}")  # the margin keeps text from passing for another message


@app.command()
def log(
    db: Db,
    conversation: Annotated[
        str | None, typer.Argument(help="A Channel or a conversation. Without one, list them.")
    ] = None,
    account: Account = None,
    after: Annotated[int | None, typer.Option(help="Read on from this cursor.")] = None,
    before: Annotated[int | None, typer.Option(help="Read back from this cursor.")] = None,
    limit: Limit = 50,
    as_json: Json = False,
) -> None:
    """Read a Channel or a conversation, a page at a time."""
    with opened(db) as post:
        if conversation is None:
            places = [p for p in post.conversations(limit=limit) if account in (None, p.account)]
            if as_json:
                print_json(places)
            for place in () if as_json else places:
                say(output.place(place.account, place.conversation))
            return
        page = post.log(conversation, account, after=after, before=before, limit=limit)
    if as_json:
        print_json(page)
        return
    for line in page.lines:
        _print_line(line)
    earlier = f"earlier: --before {page.before}, " if page.before else ""
    say(f"({earlier}later: --after {page.after})")


@app.command()
def audit(db: Db, limit: Limit = 50, as_json: Json = False) -> None:
    """List who did what: operators' decisions, and changes of authority."""
    with opened(db) as post:
        (print_json if as_json else _print_entries)(post.audit(limit=limit))


@app.command()
def rejections(db: Db, limit: Limit = 50, as_json: Json = False) -> None:
    """List the latest events that were turned away, with the reasons."""
    with opened(db) as post:
        (print_json if as_json else _print_entries)(post.rejections(limit=limit))
