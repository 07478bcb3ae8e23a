"""No statement on a message's path reads more as the store grows."""

from itertools import count

import pytest
from tests.postgres.hosts import connect, message
from tests.postgres.server import name_of, sql

from botpost import Edit, Retraction
from botpost.provider import Accepted

pytestmark = pytest.mark.postgres

BACKLOG, ANSWERED, CONVERSATIONS = 20_000, 150, 2_000
MOST_PAGES = 60
SOURCES, PAGES_A_SOURCE = BACKLOG // CONVERSATIONS, 8  # one statement loads all of a turn's

_numbers = count()


def exchange(post, acme):
    id = f"x{next(_numbers)}"
    known = {"conversation": "C1", "id": id}
    acme.ingest(message(f"{id}-context", direct=False))
    acme.ingest(message(id))
    acme.ingest(message(id, text="other"))
    acme.ingest(Edit(**known, sender="U7", text="edited", version=1))
    turn = post.claim()
    turn.reply("an answer", to=turn.messages[0])
    turn.finish()
    acme.record(attempt := acme.next_attempt(), Accepted(f"{id}-out"))
    there = attempt.outgoing.route.conversation
    acme.ingest(message(f"{id}-out", there, sender="U_ADA"))
    acme.ingest(message(f"{id}-bot", there, from_bot=True, reply_to=f"{id}-out"))
    acme.ingest(Retraction(**known))


def test_plans_stay_on_their_indexes(url, post):
    acme = connect(post, context=True)
    sql(url, "CREATE EXTENSION pg_stat_statements")
    for start in range(0, BACKLOG, 10_000):
        ids = range(start, start + 10_000)
        acme.ingest_many(message(f"m{n}", f"C{n % CONVERSATIONS}") for n in ids)
    sql(url, "ANALYZE")  # as autovacuum would, within a minute
    for _ in range(ANSWERED):
        exchange(post, acme)
    sql(url, "ANALYZE; SELECT pg_stat_statements_reset()")
    for _ in range(20):  # the server may change its plan after five calls
        exchange(post, acme)
    pages = sql(
        url,
        "SELECT query, (shared_blks_hit + shared_blks_read) / calls, rows / calls"
        " FROM pg_stat_statements JOIN pg_database ON oid = dbid WHERE datname = %s AND calls > 5",
        [name_of(url)],
    )
    assert len(pages) > 40
    for query, read, rows in pages:
        assert read <= max(MOST_PAGES, min(rows, SOURCES) * PAGES_A_SOURCE), query
