import pytest
from tests.postgres.hosts import connect, message

from botpost import Edit, Unreadable

pytestmark = pytest.mark.postgres


@pytest.fixture
def acme(proxy, host):
    acme = connect(host(proxy.url))
    for number in range(3):
        acme.ingest(message(f"warm-{number}"))
    return acme


def test_a_new_message_takes_two(proxy, acme):
    assert proxy.count(acme.ingest, message("m1")) == 2


def test_a_run_of_redeliveries_takes_one_each(proxy, acme, host):
    connect(host()).ingest_many([message(f"m{n}") for n in range(5)])
    trips = [proxy.count(acme.ingest, message(f"m{n}")) for n in range(5)]
    assert trips[2:] == [1, 1, 1]


SHAPES = {
    "one conversation": lambda id, n: message(id),
    "a new conversation each": lambda id, n: message(id, id),
    "a thread each": lambda id, n: message(id, thread=id),
    "some unreadable": lambda id, n: Unreadable(reason="no", id=id) if n % 2 else message(id),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("again", [False, True], ids=["new", "redelivered"])
def test_a_batch_takes_as_many_however_long_it_is(proxy, acme, host, shape, again):
    trips, other = set(), connect(host())
    for size in 10, 100, 2_000:
        batch = [SHAPES[shape](f"{size}-{n}", n) for n in range(size)]
        if again:
            other.ingest_many(batch)
        trips.add(proxy.count(acme.ingest_many, batch, cursor=str(size)))
    assert len(trips) == 1 and trips.pop() <= 7


def cycle(post):
    turn = post.claim()
    turn.reply("done")
    turn.finish()
    assert post.dispatch().state == "accepted"


@pytest.mark.parametrize(
    ("sources", "edited", "most"), [(1, False, 20), (100, False, 20), (100, True, 40)]
)
def test_a_claim_reply_finish_and_dispatch_take_few(proxy, host, sources, edited, most):
    post = host(proxy.url)
    acme = connect(post)
    for round in "warm", "counted":
        ids = [f"{round}-{n}" for n in range(sources)]
        acme.ingest_many(map(message, ids))
        where = {"conversation": message("any").conversation, "sender": message("any").sender}
        acme.ingest_many(Edit(**where, id=id, text="new", version=1) for id in ids if edited)
        trips = proxy.count(cycle, post)

    assert trips <= most
