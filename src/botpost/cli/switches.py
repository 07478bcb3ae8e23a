"""The commands that change what may happen: Grants, pauses, bots and accounts."""

from typing import Annotated

import typer

from botpost.cli.options import Account, Channel, Conversation, Db, Json, Name, operating
from botpost.cli.output import done, place, print_json, say
from botpost.findings import Grant

app = typer.Typer()

Bound = Annotated[str, typer.Option("--account", help="The account's name.")]
_SOME = typer.Option("--conversation", help="A conversation's id, or * for all. May be repeated.")
Service = Annotated[bool, typer.Option("--service", help="The Grant to post unprompted.")]
Bot = Annotated[str | None, typer.Option(help="The bot's name.")]


def _print_grants(as_json: bool, grants: list[Grant]) -> None:
    """What now stands, which may not be what was asked: a grant undoes no revocation."""
    if as_json:
        print_json(grants)
        return
    for line in [f"{g.kind} in {g.conversation}: {g.state}" for g in grants] or ["No Grants."]:
        say(line)


@app.command()
def grant(
    account: Bound,
    conversations: Annotated[list[str], _SOME],
    db: Db,
    service: Service = False,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Let an account receive and reply. Only restore undoes a revocation."""
    with operating(db, name) as operator:
        give = operator.grant_service if service else operator.grant
        give(account, conversations=conversations)
        _print_grants(as_json, operator.grants(account))


@app.command()
def revoke(
    account: Bound,
    db: Db,
    conversations: Annotated[list[str] | None, _SOME] = None,
    service: Service = False,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """End an account's Grants, everywhere by default. No send that has not begun will leave."""
    with operating(db, name) as operator:
        operator.revoke(account, conversations=conversations or "*", service_only=service)
        _print_grants(as_json, operator.grants(account))


@app.command()
def restore(
    account: Bound,
    db: Db,
    conversations: Annotated[list[str] | None, _SOME] = None,
    suspended: Annotated[
        bool, typer.Option("--suspended", help="Leave revoked what an operator revoked.")
    ] = False,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Put revoked or suspended Grants back in force. For a backup, see restore-backup."""
    if suspended and conversations:
        raise typer.BadParameter("it applies to every conversation", param_hint="--suspended")
    with operating(db, name) as operator:
        if suspended:
            operator.restore_suspended(account)
        else:
            operator.restore(account, conversations=conversations or "*")
        _print_grants(as_json, operator.grants(account))


def _held(as_json: bool, paused: bool, account: str | None, name: str | None) -> None:
    where = place(account, name) if name else "The store"
    sentence = f"{where} is {'paused' if paused else 'running'}."
    done(as_json, sentence, paused=paused, account=account, conversation=name)


@app.command()
def pause(
    db: Db,
    account: Account = None,
    conversation: Conversation = None,
    channel: Channel = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Hold turns and sends in a conversation, a Channel, or everywhere. Ingress goes on."""
    with operating(db, name) as operator:
        operator.pause(account, conversation, channel=channel)
    _held(as_json, True, account, conversation or channel)


@app.command()
def resume(
    db: Db,
    account: Account = None,
    conversation: Conversation = None,
    channel: Channel = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """End a pause."""
    with operating(db, name) as operator:
        operator.resume(account, conversation, channel=channel)
    _held(as_json, False, account, conversation or channel)


def _switch(
    on: bool, bot: str | None, account: str | None, db: str, name: str | None, as_json: bool
) -> None:
    if bool(bot) == bool(account):
        raise typer.BadParameter("give one of them", param_hint="--bot or --account")
    with operating(db, name) as operator:
        if bot:
            (operator.activate_bot if on else operator.deactivate_bot)(bot)
        if account:
            (operator.enable_account if on else operator.disable_account)(account)
    sentence = f"{bot or account} is {'enabled' if on else 'disabled'}."
    done(as_json, sentence, enabled=on, bot=bot, account=account)


@app.command()
def enable(
    db: Db, bot: Bot = None, account: Account = None, name: Name = None, as_json: Json = False
) -> None:
    """Switch a bot or an account back on."""
    _switch(True, bot, account, db, name, as_json)


@app.command()
def disable(
    db: Db, bot: Bot = None, account: Account = None, name: Name = None, as_json: Json = False
) -> None:
    """Switch a bot or an account off. Its pending sends end as grant-revoked."""
    _switch(False, bot, account, db, name, as_json)
