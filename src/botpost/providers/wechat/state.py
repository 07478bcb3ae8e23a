"""What the WeChat adapter keeps to itself: the pairing and the reply continuations (ADR-0129).

They live in one owner-only SQLite file, apart from the Messaging store and so from its snapshots.
SQLite makes each change atomic and durable, and lets several processes share the directory.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, field
from hashlib import sha256
from pathlib import Path

from botpost.provider import ProviderError, fingerprint
from botpost.providers.extras import setting

MAX_CONTINUATIONS = 1000
RETENTION_SECONDS = 30 * 24 * 3600

_SCHEMA = """
CREATE TABLE IF NOT EXISTS pairing (account TEXT, owner TEXT, endpoint TEXT, token TEXT);
CREATE TABLE IF NOT EXISTS continuation (
    position INTEGER PRIMARY KEY, message TEXT UNIQUE, sender TEXT, token TEXT,
    fingerprint TEXT, expires REAL
);
"""
_PRAGMAS = (
    # On macOS, a plain fsync leaves the data in the drive's cache.
    "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
)
_PAIRED_AGAIN = "The account was paired again. Restart the host, and renew its Grant."


def default_directory() -> Path:
    if named := setting("WECHAT_STATE_DIR"):
        return Path(named)
    return Path(setting("XDG_STATE_HOME") or "~/.local/state", "botpost", "wechat")


@dataclass(frozen=True, slots=True)
class Pairing:
    """What the QR service confirmed."""

    account: str
    owner: str
    endpoint: str
    token: str = field(repr=False)

    @property
    def fingerprint(self) -> str:
        credential = sha256(self.token.encode()).hexdigest()
        return fingerprint("wechat", self.account, self.owner, self.endpoint, credential)


@dataclass(frozen=True, slots=True)
class Continuation:
    """The private right to answer one message."""

    message: str
    sender: str
    token: str = field(repr=False)


class State:
    def __init__(
        self, directory: str | os.PathLike[str], clock: Callable[[], float] = time.time
    ) -> None:
        self.path = Path(directory).expanduser().absolute() / "wechat.db"
        self._clock = clock

    def pairing(self) -> Pairing | None:
        if not self.path.exists():
            return None
        with self._transaction() as db:
            return _pairing(db)

    def check(self, pairing: Pairing) -> None:
        """Raise if somebody has paired again since `pairing` was read."""
        if self.pairing() != pairing:
            raise ProviderError("account-changed", permanent=True, advice=_PAIRED_AGAIN)

    def pair(self, pairing: Pairing) -> None:
        """Store a pairing. The continuations of a different one go with it."""
        self.create()
        with self._transaction() as db:
            db.execute("DELETE FROM pairing")
            db.execute("INSERT INTO pairing VALUES (?, ?, ?, ?)", astuple(pairing))
            db.execute("DELETE FROM continuation WHERE fingerprint != ?", (pairing.fingerprint,))

    def create(self) -> None:
        """Make the file, owner-only before it holds anything. Its journal gets the same mode."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.path.exists():  # closing a second descriptor would drop SQLite's locks
            self.path.touch(mode=0o600)
        with self._transaction():
            pass

    def keep(self, pairing: Pairing, continuations: Sequence[Continuation]) -> None:
        """Save continuations durably, then drop the expired and the oldest beyond the bound."""
        now, current = self._clock(), pairing.fingerprint
        with self._transaction() as db:
            if _pairing(db) != pairing:
                raise ProviderError("account-changed", permanent=True, advice=_PAIRED_AGAIN)
            db.executemany(
                "REPLACE INTO continuation VALUES (NULL, ?, ?, ?, ?, ?)",
                [
                    (c.message, c.sender, c.token, current, now + RETENTION_SECONDS)
                    for c in continuations
                ],
            )
            db.execute("DELETE FROM continuation WHERE expires <= ?", (now,))
            db.execute(
                "DELETE FROM continuation WHERE position <= "
                "(SELECT position FROM continuation ORDER BY position DESC LIMIT 1 OFFSET ?)",
                (MAX_CONTINUATIONS,),
            )

    def continuation(self, pairing: Pairing, message: str) -> Continuation | None:
        """The live continuation of exactly this message, under exactly this pairing."""
        if not self.path.exists():
            return None
        with self._transaction() as db:
            row = db.execute(
                "SELECT message, sender, token FROM continuation "
                "WHERE message = ? AND fingerprint = ? AND expires > ?",
                (message, pairing.fingerprint, self._clock()),
            ).fetchone()
        return Continuation(*row) if row else None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if self.path.stat().st_mode & 0o077:  # as a copy or a restore may leave it
                self.path.chmod(0o600)
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=rw", uri=True)) as db, db:
                db.executescript(f"{_PRAGMAS} BEGIN IMMEDIATE; {_SCHEMA}")
                yield db
        except (sqlite3.Error, OSError) as error:
            passing = isinstance(error, sqlite3.OperationalError)  # locked, or the disk is full
            reason = f"state-unavailable: {self.path.name}: {getattr(error, 'strerror', error)}"
            advice = "Restore wechat.db in the state directory or pair again, and restart the host."
            raise ProviderError(reason, permanent=not passing, advice=advice) from None


def _pairing(db: sqlite3.Connection) -> Pairing | None:
    row = db.execute("SELECT account, owner, endpoint, token FROM pairing").fetchone()
    return Pairing(*row) if row else None
