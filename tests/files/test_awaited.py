import asyncio

from tests.files.rig import DATA, ask, files_in
from tests.providers.loopback import eventually

import botpost


def test_cancelling_the_task_stops_its_transfer(post, acme, provider, tmp_path, vault, clock):
    _, file_id = ask(post)
    provider.flowing.clear()

    async def main():
        async with botpost.aio.open(tmp_path / "bot.db", clock=clock) as awaited:
            into, sizes = tmp_path / "got", []
            task = asyncio.create_task(awaited.download(file_id, into, provider=provider))
            await asyncio.to_thread(provider.started.wait, 60)
            task.cancel()
            await asyncio.to_thread(eventually, lambda: not files_in(vault))
            provider.flowing.set()
            saved = await awaited.download(file_id, into, provider=provider, progress=sizes.append)
            assert (files_in(into), sizes[-1]) == ([saved.path], len(DATA))

    asyncio.run(main())
