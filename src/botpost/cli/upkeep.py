"""`botpost purge`, `backup`, `restore-backup` and `verify`."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from botpost.cli import output
from botpost.cli.options import Account, Channel, Conversation, Db, Json, Name, opened, operating
from botpost.cli.output import counted, done, print_json, progress, say
from botpost.cli.terminal import printable
from botpost.findings import Purged
from botpost.handles import upkeep

app = typer.Typer()

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 7 * 86_400}


def _seconds(age: str) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,12}) ?([smhdw])", age)):
        raise typer.BadParameter("give a number and a unit (s, m, h, d or w), such as 90d")
    return int(match[1]) * _UNITS[match[2]]


def _print_purged(purged: Purged, dry_run: bool, db: str) -> None:
    counts = [counted(purged.messages, "message"), counted(purged.sends, "send")]
    counts += [counted(purged.fragments, "fragment")] * bool(purged.fragments)
    say(f"{'Would purge' if dry_run else 'Purged'} {', '.join(counts)}.")
    if purged.in_flight:
        sends = ", ".join(map(str, purged.in_flight))
        say(f"Left, because they are in flight: sends {sends}. Purge again in a minute.")
    if "://" in db:
        say("PostgreSQL keeps old rows until VACUUM, and in its WAL until that is recycled.")
    elif not dry_run and not purged.scrubbed:
        say("A long reader keeps the old text in the WAL. Purge again once it has finished.")
    for backup in purged.backups:
        say(f"The backup {backup} may still hold the text. --remove-backups deletes it.")


def _without_backups(purged: Purged, *, ask: bool) -> Purged:
    kept = []
    for backup in purged.backups:
        question = printable(f"The backup {backup} may still hold the text. Delete it?")
        if not ask or typer.confirm(question, err=True):
            backup.unlink(missing_ok=True)
        else:
            kept.append(backup)
    return replace(purged, backups=tuple(kept))


@app.command()
def purge(
    db: Db,
    id: Annotated[str | None, typer.Argument(help="One message: a provider's id, or ours.")] = None,
    account: Account = None,
    conversation: Conversation = None,
    channel: Channel = None,
    sender: Annotated[str | None, typer.Option(help="A sender's id, or a local name.")] = None,
    older_than: Annotated[
        float | None, typer.Option(parser=_seconds, metavar="AGE", help="Such as 12h or 90d.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    remove_backups: Annotated[
        bool, typer.Option("--remove-backups", help="Also delete the automatic backups.")
    ] = False,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Erase one message, or all that meet every condition. Exits 1 if some text is left."""
    with operating(db, name) as operator, progress("Purging") as advance:
        purged = operator.purge(
            None if id is None else operator.find(id, account, conversation),
            account=account if id is None else None,
            conversation=conversation if id is None else None,
            channel=channel,
            sender=sender,
            older_than=older_than,
            dry_run=dry_run,
            progress=advance,
        )
    if not dry_run and (remove_backups or (sys.stdin.isatty() and not as_json)):
        purged = _without_backups(purged, ask=not remove_backups)
    if as_json:
        print_json(purged)
    else:
        _print_purged(purged, dry_run, db)
    whole = not purged.in_flight and (purged.scrubbed or "://" in db)
    raise typer.Exit(0 if dry_run or whole else 1)


@app.command()
def backup(
    to: Annotated[Path, typer.Argument(help="A file that is not there yet.")],
    db: Db,
    as_json: Json = False,
) -> None:
    """Copy a live store to one new file."""
    with opened(db) as post, progress("Copying") as advance:
        post.backup(to, progress=advance)
    done(as_json, f"The backup is {to}.", path=to)


@app.command()
def restore_backup(
    db: Db,
    backup: Annotated[Path | None, typer.Argument(help="The backup's file.")] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Other tools have put the store back already.")
    ] = False,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Make a paused store from a backup. Move the old store away first."""
    if in_place == (backup is not None):
        raise typer.BadParameter("give one of them", param_hint="BACKUP or --in-place")
    if backup:
        with progress("Checking and copying") as advance:
            upkeep.restore_backup(backup, db, progress=advance)
    with operating(db, name) as operator:
        operator.assume_restored()
    sentence = f"The store is restored, and paused. Next: {output.command(db, ['status'])}"
    done(as_json, sentence, paused=True)


@app.command()
def verify(db: Db, as_json: Json = False) -> None:
    """Check the file and the invariants of a live store. Exits 1 on a fault."""
    from botpost.conformance.invariants import check_store

    with opened(db) as post, progress("Verifying"):
        damage = post.damage()
        violations = [] if damage else check_store(post)
    if as_json:
        print_json({"damage": damage, "violations": [found._asdict() for found in violations]})
    else:
        for line in (*damage, *map(str, violations)) or ["The store is sound."]:
            say(line)
    raise typer.Exit(1 if damage or violations else 0)
