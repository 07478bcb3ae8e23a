"""A whole asyncio host. It runs offline: swap the provider for `Slack.from_env()` to go live."""

import asyncio
from tempfile import TemporaryDirectory

import botpost
from botpost.testing import ScriptedProvider

done = asyncio.Event()


async def answer(turn: botpost.aio.Turn) -> None:
    await asyncio.sleep(0.1)  # a real host would await its model here
    await turn.reply(f"You said: {turn.text}")
    done.set()


async def main(path: str) -> None:
    async with botpost.aio.open(path) as post:
        await post.add_bot("ada")
        provider = ScriptedProvider()
        account = await post.connect(provider, bot="ada", conversations="*")

        hello = botpost.Message(conversation="C1", id="m1", sender="U7", text="hello", direct=True)
        print([(await account.ingest(hello)).outcome for _ in range(2)])

        await post.serve(answer, stop=done)  # without `stop`, it serves until it is cancelled
        print([outgoing.text for outgoing in provider.sent])


with TemporaryDirectory() as folder:
    asyncio.run(main(f"{folder}/bot.db"))
