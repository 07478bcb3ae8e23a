"""A chat platform that outlives the hosts that talk to it: a SQLite file of its own.

It is the judge in the kill test, so it shares no table and no code with the store. It takes every
send as a new post, whatever its key.
"""

import json
import random
import sqlite3
import threading
import time

import botpost
from botpost.provider import Accepted, Identity, NotSent, Provider, Unknown

ACCOUNTS = ("polled", "pushed")
_TABLES = """
PRAGMA journal_mode=WAL;
CREATE TABLE IF NOT EXISTS feed (
    seq INTEGER PRIMARY KEY, account, conversation, id, kind, text, version, key
);
CREATE TABLE IF NOT EXISTS acks (mark INTEGER PRIMARY KEY, seq UNIQUE);
CREATE TABLE IF NOT EXISTS posts (id INTEGER PRIMARY KEY, account, conversation, key, body, mark);
CREATE TABLE IF NOT EXISTS owed (seq INTEGER PRIMARY KEY, account, taken_at);
CREATE TRIGGER IF NOT EXISTS owe AFTER INSERT ON feed
    BEGIN INSERT INTO owed VALUES (new.seq, new.account, 0); END;
CREATE TRIGGER IF NOT EXISTS settle AFTER INSERT ON acks
    BEGIN DELETE FROM owed WHERE seq = new.seq; END;
"""
_REDELIVERY_SECONDS = 0.5


class Platform:
    def __init__(self, path):
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        self._db.execute("PRAGMA synchronous=OFF")  # processes die here, and the machine does not
        self._lock = threading.Lock()

    def create(self):
        self._db.executescript(_TABLES)

    def close(self):
        self._db.close()

    def run(self, sql, *values):
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    def publish(self, account, conversation, id, kind, text=None, version=0, key=None):
        columns = "account, conversation, id, kind, text, version, key"
        sql = f"INSERT INTO feed ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        self.run(sql, account, conversation, id, kind, text, version, key)

    def mark(self):
        """Orders acknowledgements against what a host does next."""
        return self.run("SELECT coalesce(max(mark), 0) FROM acks")[0][0]

    def acknowledge(self, rows):
        seqs = json.dumps([row["seq"] for row in rows])
        self.run("INSERT OR IGNORE INTO acks (seq) SELECT value FROM json_each(?)", seqs)

    def take(self, account):
        """Two hosts may take the same delivery, as two webhook requests may carry one event."""
        due = "owed CROSS JOIN feed USING (seq) WHERE owed.account = ? AND taken_at < ?"
        rows = self.run(f"SELECT * FROM {due} LIMIT 20", account, time.time() - _REDELIVERY_SECONDS)
        if rows:
            seqs = json.dumps([row["seq"] for row in rows])
            taken = "UPDATE owed SET taken_at = ? WHERE seq IN (SELECT value FROM json_each(?))"
            self.run(taken, time.time(), seqs)
        return rows

    def unacknowledged(self):
        return self.run("SELECT count(*) FROM owed")[0][0]


def event_of(row):
    ids = {"conversation": row["conversation"], "id": row["id"]}
    match row["kind"]:
        case "message":
            return botpost.Message(**ids, sender="U7", text=row["text"], direct=True)
        case "edit":
            return botpost.Edit(**ids, sender="U7", text=row["text"], version=row["version"])
        case "recall":
            return botpost.Retraction(**ids)
        case "echo":
            sender = f"U_{row['account']}"
            return botpost.Message(**ids, sender=sender, text=row["text"], key=row["key"])


class Adapter(Provider):
    """`polled` has a cursor, a lease and echoes. `pushed` feeds every host, as a webhook does."""

    def __init__(self, platform, name):
        self.name, self._platform = name, platform

    def identify(self):
        can = botpost.Capabilities(exclusive=self.name == "polled")
        ids = {"self_id": f"U_{self.name}", "fingerprint": self.name}
        return Identity(**ids, order="version", capabilities=can)

    def listen(self, intake, stop):
        query = "SELECT * FROM feed WHERE account = ? AND seq > ? ORDER BY seq LIMIT 20"
        cursor = int(intake.cursor() or 0)
        behind = "SELECT seq FROM owed WHERE account = ? AND seq <= ?"
        self._platform.acknowledge(self._platform.run(behind, self.name, cursor))
        while not stop.wait(0.01):
            if rows := self._platform.run(query, self.name, cursor):
                cursor = rows[-1]["seq"]
                intake.ingest_many(map(event_of, rows), cursor=str(cursor))
                self._platform.acknowledge(rows)

    def push(self, account):
        """Take deliveries for ever. What a dead host took is delivered again, out of order."""
        while True:
            rows = self._platform.take(self.name)
            try:
                if rows:
                    account.ingest_many(map(event_of, rows))
                    self._platform.acknowledge(rows)
                    continue
            except botpost.Refused as refusal:
                if refusal.code == "closed":
                    return
                if not refusal.retryable:
                    raise
            time.sleep(0.03)

    def prepare(self, outgoing):
        """With a value the fence runs again, so it must see all that is acknowledged by now."""
        return self._platform.mark() if self.name == "polled" else None

    def send(self, outgoing, prepared=None):
        time.sleep(random.uniform(0, 0.02))
        if random.random() < 0.05:
            return NotSent("overloaded")
        where, mark = outgoing.route.conversation, prepared or json.loads(outgoing.text)["mark"]
        sql = "INSERT INTO posts VALUES (NULL, ?, ?, ?, ?, ?) RETURNING 'p' || id"
        ((id,),) = self._platform.run(sql, self.name, where, outgoing.key, outgoing.text, mark)
        if self.name == "polled":
            self._platform.publish(self.name, where, id, "echo", outgoing.text, key=outgoing.key)
        time.sleep(random.uniform(0, 0.02))
        return Unknown("no answer") if random.random() < 0.05 else Accepted(id)
