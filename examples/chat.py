"""Chat with a slow bot in the terminal, change your mind, and watch botpost decide.

python examples/chat.py [--think SECONDS]
"""

import argparse
import sys
import time
from contextlib import suppress
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

import botpost
from botpost.cli.terminal import printable
from botpost.provider import Outgoing, SendOutcome, Unknown
from botpost.store.database import Commit
from botpost.testing import ScriptedProvider

YOU: dict[str, Any] = {"conversation": "chat", "sender": "you"}
HELP = """\
Ada takes {think:g} s to answer. Send her a message, and change it while she thinks.
  TEXT         send a message
  /edit TEXT   edit your last message
  /recall      recall it
  /again       have the network deliver it a second time
  /lose        have the network lose the acknowledgement of her next reply
  /quit        leave, as Ctrl-D does
Each line that starts with a dot names a rule in spec/ that changed something."""


def show(line: str) -> None:
    sys.stdout.write(f"{printable(line)}\n")
    sys.stdout.flush()


class Terminal(ScriptedProvider):
    def send(self, outgoing: Outgoing, prepared: object | None = None) -> SendOutcome:
        show(f"ada> {outgoing.text}")
        return super().send(outgoing, prepared)


def show_decisions(commit: Commit) -> None:
    for step in commit.steps:
        if step.refusal:
            show(f"  . {step.rule}: refused as {step.refusal}")
        elif step.source != step.target:
            show(f"  . {step.rule}: {step.source} -> {step.target}")


def chat(account: botpost.Account, terminal: Terminal) -> None:
    numbers, versions, last = count(1), count(1), None
    for line in sys.stdin:
        command, _, text = line.strip().partition(" ")
        event: botpost.Event
        if command == "/quit":
            return
        if command == "/lose":
            terminal.answers.append(Unknown("the acknowledgement was lost"))
            continue
        if command and not command.startswith("/"):
            id = f"m{next(numbers)}"
            event = last = botpost.Message(**YOU, id=id, text=line.strip(), direct=True)
        elif last and command == "/edit" and text:
            event = botpost.Edit(**YOU, id=last.id, text=text, version=next(versions))
        elif last and command == "/recall":
            event = botpost.Retraction(**YOU, id=last.id)
        elif last and command == "/again":
            event = last
        else:
            show("Send a message first. Then try /edit TEXT, /recall, /again, /lose or /quit.")
            continue
        show(f"  {event.id} is {account.ingest(event).outcome}")


def main(think: float) -> None:
    def answer(turn: botpost.Turn) -> None:
        heard = " and ".join(f'"{message.text}"' for message in turn.messages)
        show(f"  ada is thinking about {heard}")
        time.sleep(think)
        turn.reply(f"You said {heard}.")

    with TemporaryDirectory() as folder, botpost.open(f"{folder}/chat.db") as post:
        post.add_bot("ada")
        terminal = Terminal()
        account = post.connect(terminal, bot="ada", conversations="chat")
        post.listen(show_decisions)
        print(HELP.format(think=think), flush=True)
        with post.serving(answer), suppress(KeyboardInterrupt):
            chat(account, terminal)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Chat with a slow bot, and watch the decisions.")
    parser.add_argument("--think", type=float, default=5, metavar="SECONDS")
    main(parser.parse_args().think)
