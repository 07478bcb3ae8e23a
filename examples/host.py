"""A whole host. It runs offline: swap the provider for `Slack.from_env()` to go live."""

from tempfile import TemporaryDirectory
from threading import Event

import botpost
from botpost.testing import ScriptedProvider

done = Event()


def answer(turn: botpost.Turn) -> None:
    # A real host would give `botpost.prompt.render(turn)` to its model here.
    turn.reply(f"You said: {turn.text}")
    done.set()


with TemporaryDirectory() as folder, botpost.open(f"{folder}/bot.db") as post:
    post.add_bot("ada")
    provider = ScriptedProvider()
    account = post.connect(provider, bot="ada", conversations="*")

    hello = botpost.Message(conversation="C1", id="m1", sender="U7", text="hello", direct=True)
    print([account.ingest(hello).outcome for _ in range(2)])  # the provider delivers it twice

    post.serve(answer, stop=done)  # without `stop`, it serves until Ctrl-C or SIGTERM
    print([outgoing.text for outgoing in provider.sent])
