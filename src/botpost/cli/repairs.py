"""The commands that get a message or a send out of a dead end."""

from typing import Annotated

import typer

from botpost.cli.options import ADAPTERS, Account, Conversation, Db, Json, Name, from_env, operating
from botpost.cli.output import done
from botpost.errors import Refused
from botpost.results import Ingested

app = typer.Typer()

Send = Annotated[int, typer.Argument(help="The send's id.")]
Message = Annotated[int, typer.Argument(help="Our id for the message, as status shows it.")]
Bot = Annotated[str | None, typer.Option(help="For this bot only.")]


def _resolve(decision: str, send: int, db: str, name: str | None, as_json: bool) -> None:
    with operating(db, name) as operator:
        state = getattr(operator, decision)(send)
    done(as_json, f"Send {send} is {state}.", id=send, state=state)


@app.command()
def confirm(send: Send, db: Db, name: Name = None, as_json: Json = False) -> None:
    """Record that an unknown send did arrive."""
    _resolve("confirm", send, db, name, as_json)


@app.command()
def resend(send: Send, db: Db, name: Name = None, as_json: Json = False) -> None:
    """Have the host send it again, if the fence allows. An unknown one may arrive twice."""
    _resolve("resend", send, db, name, as_json)


@app.command()
def abandon(send: Send, db: Db, name: Name = None, as_json: Json = False) -> None:
    """Give a send up."""
    _resolve("abandon", send, db, name, as_json)


def _woke(bots: tuple[str, ...]) -> str:
    return f"It woke {', '.join(bots) or 'nobody'}."


def _revised(result: Ingested, as_json: bool) -> None:
    sentence = f"Message {result.id}: {result.outcome}. {result.reason or _woke(result.woke)}"
    done(as_json, sentence, **result._asdict())


@app.command()
def choose(
    revision: Annotated[int, typer.Argument(help="The id of one of the rival edits.")],
    db: Db,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """End a conflict by making one edit current."""
    with operating(db, name) as operator:
        _revised(operator.choose_head(revision), as_json)


@app.command()
def refresh(
    id: Annotated[str, typer.Argument(help="Our id, or a provider's.")],
    db: Db,
    account: Account = None,
    conversation: Conversation = None,
    provider: Annotated[
        str | None,
        typer.Option(help=f"One of {', '.join(ADAPTERS)}.", show_default="the account's name"),
    ] = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Fetch a message from its provider, whose credentials come from the environment."""
    with operating(db, name) as operator:
        native_id: str | None = id
        if not (account and conversation):
            (story,) = operator.explain(operator.find(id, account, conversation))
            account, conversation, native_id = story.account, story.conversation, story.native_id
        if not (account and native_id):
            raise Refused("capability-unavailable", "No provider holds this message.")
        adapter = from_env(provider or account)
        try:
            _revised(operator.refresh(account, conversation, native_id, provider=adapter), as_json)
        finally:
            adapter.close()


@app.command()
def requeue(
    message: Message, db: Db, bot: Bot = None, name: Name = None, as_json: Json = False
) -> None:
    """Offer a parked message to a new turn."""
    with operating(db, name) as operator:
        woke = operator.requeue(message, bot=bot)
    done(as_json, f"Message {message} is requeued. {_woke(woke)}", id=message, woke=woke)


@app.command()
def dismiss(
    message: Message, db: Db, bot: Bot = None, name: Name = None, as_json: Json = False
) -> None:
    """Knowingly leave a parked or hop-limited message, or an unresolved edit."""
    with operating(db, name) as operator:
        operator.dismiss(message, bot=bot)
    done(as_json, f"Message {message} is dismissed.", id=message)


@app.command()
def clear(
    notice: Annotated[int, typer.Argument(help="The notice's id, as status shows it.")],
    db: Db,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Take an unreadable message, a cut-off or a handler's failure off the list."""
    with operating(db, name) as operator:
        operator.clear(notice)
    done(as_json, f"Notice {notice} is cleared.", id=notice)


@app.command()
def map_sender(
    account: Annotated[str, typer.Option(help="The account's name.")],
    sender: Annotated[str, typer.Option(help="The provider's id for the sender.")],
    db: Db,
    human: Annotated[str | None, typer.Option(help="The Human whom it stands for.")] = None,
    system: Annotated[str | None, typer.Option(help="Or the system, such as tickets.")] = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Say that a sender is no bot that chats, so that each of its messages begins a chain."""
    with operating(db, name) as operator:
        operator.map_sender(account, sender, human=human, system=system)
    done(as_json, f"{sender} now speaks for {human or system}.", sender=sender)


@app.command()
def end_replay(db: Db, name: Name = None, as_json: Json = False) -> None:
    """After a restore, stop parking messages that are undated or dated before it."""
    with operating(db, name) as operator:
        operator.end_replay()
    done(as_json, "The replay is over. What is parked stays parked.", replaying=False)


@app.command()
def new_root(message: Message, db: Db, name: Name = None, as_json: Json = False) -> None:
    """Start a new causation chain at a message that the hop limit stopped."""
    with operating(db, name) as operator:
        woke = operator.new_root(message)
    done(as_json, f"Message {message} is a new root. {_woke(woke)}", id=message, woke=woke)


@app.command()
def stop(
    turn: Annotated[int, typer.Argument(help="The turn's id, as explain shows it.")],
    db: Db,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Stop a turn, and park its messages."""
    with operating(db, name) as operator:
        operator.stop_turn(turn)
    done(as_json, f"Turn {turn} is stopped.", id=turn)
