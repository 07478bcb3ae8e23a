"""A throw-away PostgreSQL server on loopback, from the system's own programs."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from copy import copy
from hashlib import md5
from itertools import count
from pathlib import Path

import psycopg

import botpost
from botpost.store.schema import metadata

PASSWORD = "hunter2-secret"


def programs():
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = max(debian, key=lambda path: float(path.parts[-3]), default=shutil.which("initdb"))
    if not initdb:
        raise RuntimeError("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    return Path(initdb).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder, settings):
        self.folder, self.port, self._names = folder, free_port(), count(1)
        # PostgreSQL will not run as root.
        self._as = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        if self._as:
            shutil.chown(folder, **self._as)
        # Stored as MD5, because SCRAM's hashing would cost more than the rest of a connection.
        (folder / "password").write_text(f"md5{md5(f'{PASSWORD}bot'.encode()).hexdigest()}")
        options = "--username=bot --pwfile=password --auth=password --encoding=UTF8 --locale=C"
        self._run("initdb", "--no-sync", *options.split())
        settings |= {"port": self.port, "listen_addresses": "127.0.0.1"}
        with (folder / "data" / "postgresql.conf").open("a") as file:
            for name, value in (settings | {"unix_socket_directories": ""}).items():
                print(f"{name} = '{value}'", file=file)

    def _run(self, program, *args):
        command = [programs() / program, "--pgdata=data", *args]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._as)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start replays the log."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    @contextmanager
    def standby(self):
        """A streaming copy of this server."""
        standby = copy(self)
        standby.folder, standby.port = self.folder / "standby", free_port()
        backup = "--write-recovery-conf --checkpoint=fast --no-sync --pgdata=standby/data"
        self._run("pg_basebackup", *backup.split(), f"--dbname={self.url()}")
        with (standby.folder / "data" / "postgresql.conf").open("a") as file:
            print(f"port = {standby.port}", file=file)
        standby.start()
        try:
            yield standby
        finally:
            standby.stop()

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def url(self, database="postgres"):
        return f"postgresql://bot:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def database(self, options=""):
        """The URL of a new database."""
        name = f"db{next(self._names)}"
        sql(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def store(self):
        """The URL of a new, empty store. Cloning one is quicker than migrating."""
        if not hasattr(self, "_template"):
            self._template = self.database()
            botpost.open(self._template).close()
        return self.database(f"TEMPLATE {name_of(self._template)}")

    def drop(self, url):
        sql(self.url(), f"DROP DATABASE {name_of(url)} WITH (FORCE)")


def name_of(url):
    return url.rpartition("/")[2]


def sql(url, statement, params=None):
    with psycopg.connect(url, autocommit=True, options="-c search_path=botpost") as driver:
        cursor = driver.execute(statement, params)
        return cursor.fetchall() if cursor.description else None


def empty(url):
    """Make a store as good as new. That is quicker still than cloning one."""
    tables = [name for name in metadata.tables if name not in ("store", "rule")]
    sequences = "SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S'"
    statements = [f'DELETE FROM "{table}"' for table in (*tables, "store")]
    sql(url, ";".join([*statements, "INSERT INTO store (id) VALUES (1)", sequences]))


@contextmanager
def running(**settings):
    with tempfile.TemporaryDirectory(prefix="botpost-postgres-") as folder:
        server = Server(Path(folder), settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()
