"""Large stores for benchmarks, built through public calls and kept outside the repository.

    path = stores.copy(1_000_000, tmp_path / "bot.db")
    with botpost.open(path) as post:
        account = stores.connect(post)

A store of N messages holds N direct messages to one bot, in 48 conversations. The first one in a
hundred were answered, so the turn and outbox tables have grown too. The rest are the backlog.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice
from pathlib import Path
from random import Random

import botpost
from botpost.store import migrate
from botpost.testing import ScriptedProvider

BOT, ACCOUNT, SELF_ID = "ada", "acme", "U_ADA"
CONVERSATIONS = tuple(f"C{number:010}" for number in range(48))
TEXT_BYTES = 300

_BATCH = 10_000


def traffic(seed: object) -> Iterator[dict]:
    """The fields of endless messages. Random ids are the worst case for an index."""
    random = Random(str(seed))
    while True:
        yield {
            "conversation": random.choice(CONVERSATIONS),
            "id": random.randbytes(16).hex(),
            "sender": f"U{random.randrange(500):08}",
            "text": random.randbytes(TEXT_BYTES // 2).hex(),
            "direct": True,
        }


def stored() -> Iterator[dict]:
    """The messages of every built store, in the order in which they were ingested."""
    return traffic("stored")


def connect(post: botpost.Post, provider: ScriptedProvider | None = None) -> botpost.Account:
    post.add_bot(BOT)
    provider = provider or ScriptedProvider(ACCOUNT, self_id=SELF_ID)
    return post.connect(provider, bot=BOT, conversations="*")


def answered(messages: int) -> int:
    return messages // 100


def cache() -> Path:
    """The folder for stores of today's format. BOTPOST_BENCH_CACHE moves it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "botpost-bench"
    sources = [*sorted((migrate.FOLDER / "versions").glob("[0-9]*.py")), Path(__file__)]
    digest = sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    return Path(os.environ.get("BOTPOST_BENCH_CACHE") or home) / f"format-{digest}"


def built(messages: int) -> Path:
    """The cached store, built on first use. Never write to it: take a `copy`."""
    path = cache() / f"{messages}.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            for outdated in path.parent.parent.glob(f"format-*/{path.name}"):
                outdated.unlink(missing_ok=True)
            for leftover in path.parent.glob(f"{messages}.draft*"):
                leftover.unlink()
            build(messages, path.with_suffix(".draft"))
            path.with_suffix(".draft").rename(path)
    return path


def copy(messages: int, to: Path) -> Path:
    """A private copy, already on the disk, so that no timed commit pays for flushing it."""
    shutil.copyfile(built(messages), to)
    with to.open("rb") as file:
        os.fsync(file.fileno())
    return to


def build(messages: int, path: Path) -> None:
    pending = (botpost.Message(**fields) for fields in islice(stored(), messages))
    # NORMAL only shortens the build: the file is the same.
    with botpost.open(path, synchronous="NORMAL") as post:
        account = connect(post)
        for message in islice(pending, answered(messages)):
            account.ingest(message)
            turn = post.claim()
            turn.reply(message.text)
            turn.finish()
            assert post.dispatch().state == "accepted"
        while batch := list(islice(pending, _BATCH)):
            assert {result.outcome for result in account.ingest_many(batch)} == {"accepted"}
