import pkgutil
import re
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import replace

import pytest
from tests.conformance.edited_specs import edited

import botpost
from botpost.conformance.fuzz.episode import Episode, Failure
from botpost.conformance.invariants import check_store, stored, traced
from botpost.conformance.judge import Judge
from botpost.conformance.stage import Stage
from botpost.conformance.steps import parse
from botpost.provider import Route
from botpost.statemachines.compiler import spec_folder
from botpost.store import schema
from botpost.store.engines.sqlite import STATEMENTS
from botpost.testing.scripted import ScriptedProvider

OPENING = [
    {"do": "bot", "bot": "ada"},
    {"do": "account", "account": "acme", "self": "U_ADA"},
    {"do": "message", "id": "m1", "text": "hi", "direct": True},
    {"do": "turn"},
]
REPLY, FINISH, DISPATCH = {"do": "reply", "text": "hello"}, {"do": "finish"}, {"do": "dispatch"}
EDIT = {"do": "edit", "id": "m1", "text": "bye", "version": 1}
BUSY = [
    *OPENING, REPLY, FINISH, DISPATCH,
    {"do": "message", "id": "m2", "direct": True}, {"do": "turn"}, REPLY, FINISH,
    {"do": "message", "id": "m3", "direct": True}, {"do": "turn"},
    {"do": "message", "id": "m4", "direct": True},
    {"do": "message", "id": "m5", "direct": True}, {"do": "retract", "id": "m5"},
    {"do": "channel", "channel": "room", "humans": ["hal"], "bots": ["ada"]},
    {"do": "say", "human": "hal", "channel": "room", "text": "morning"},
]  # fmt: skip


def event(native_id):
    return f"(SELECT message FROM chain WHERE native_id = '{native_id}')"


def attention(native_id, state):
    return f"UPDATE attention SET state = '{state}' WHERE message = {event(native_id)}"


DAMAGE = {
    "UPDATE event SET native_id = 'm3' WHERE native_id = 'm4'": "not the original",
    "UPDATE chain SET message = NULL WHERE native_id = 'm4'": "has no original",
    "UPDATE chain SET state = 'unresolved' WHERE native_id = 'm4'": "has its original",
    "UPDATE event SET conversation = 99 WHERE id = 1": "event.conversation names",
    "UPDATE event SET parent = 99 WHERE id = 1": "event.parent names",
    "DELETE FROM event WHERE native_id = 'm4'": "attention.message names",
    "UPDATE chain SET root = 99": "chain.root names",
    "UPDATE attention SET bot = 99": "attention.bot names",
    "UPDATE chain SET rule = 1": "chain.rule names",
    "DELETE FROM placement": "has no placement",
    f"DELETE FROM attention WHERE message = {event('m4')}": "weighed for no bot",
    "UPDATE attention SET decided_by = NULL": "no record of why",
    "DELETE FROM part": "belongs to no send",
    "UPDATE intent SET parts = 2": "lacks its 2 parts",
    "DELETE FROM tie": "not tied to its source",
    "UPDATE chain SET state = 'current' WHERE native_id = 'm5'": "was retracted and stands",
    "DELETE FROM event WHERE kind = 'retraction'": "no retraction is stored",
    attention("m5", "context"): "still on offer",
    "UPDATE chain SET state = 'conflict' WHERE native_id = 'm4'": "no current content",
    attention("m4", "held"): "is not in conflict",
    attention("sent-1", "waiting"): "which wrote it",
    "UPDATE tie SET slot = NULL": "holds no slot",
    attention("m1", "waiting"): "not marked answered",
    attention("m4", "answered"): "has no reply",
    "DELETE FROM attempt": "lacks the rows",
    "UPDATE intent SET state = 'accepted'": "without an attempt",
    "DELETE FROM wakeup": "no wake-up",
    attention("m4", "claimed"): "by no live turn",
    "UPDATE turn SET due_at = NULL": "running, with no timer",
    "UPDATE intent SET deadline = NULL": "pending, with no timer",
    "UPDATE intent SET due_at = NULL": "will never be due",
}


@pytest.fixture(scope="module")
def busy_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("busy") / "bot.db"
    with closing(Stage(path)) as stage:
        assert all(parse(line).run(stage).get("outcome") != "refused" for line in BUSY)
        assert check_store(stage.post) == []
    return path.read_bytes()


def test_each_invariant_names_a_check_that_runs_and_each_check_has_an_invariant():
    named = tomllib.loads((spec_folder() / "invariants.toml").read_text())["invariants"]

    resolved = {name: pkgutil.resolve_name(entry["check"]) for name, entry in named.items()}

    assert resolved == {check.__name__: check for check in (*stored.CHECKS, *traced.CHECKS)}


@pytest.mark.parametrize(("damage", "detail"), DAMAGE.items(), ids=DAMAGE.values())
def test_a_damaged_store_is_noticed(busy_store, tmp_path, damage, detail):
    (path := tmp_path / "bot.db").write_bytes(busy_store)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous=OFF")
        assert database.execute(damage).rowcount

    with botpost.open(path, synchronous="NORMAL") as post:
        found = [violation for violation in check_store(post) if detail in violation.detail]
        table = schema.metadata.tables[re.match(r"(?:UPDATE|DELETE FROM) (\w+)", damage)[1]]

        assert found
        assert set(found) <= set(check_store(post, {table}))


def test_the_work_of_checking_a_store_grows_with_its_size_and_no_faster(tmp_path, post, acme):
    def instructions_after(count):
        for batch in range(count):
            place = f"c{count}-{batch}"
            acme.ingest_many(
                botpost.Message(conversation=place, id=n, sender="u", direct=True) for n in range(5)
            )
            acme.ingest(botpost.Retraction(conversation=place, id=0))
            (turn := post.claim()).reply("hello")
            turn.finish()
            post.dispatch()
        ticks = []
        with closing(sqlite3.connect(tmp_path / "bot.db")) as database:
            database.set_progress_handler(lambda: ticks.append(1), 10)
            for _, fault in stored.faults():
                assert database.execute(STATEMENTS[fault].sql).fetchall() == []
        return len(ticks)

    small = instructions_after(15)

    assert instructions_after(45) < 4.4 * small


def violated(lines, spec=None, tamper=None):
    """Plays on past the oracle's objections, to hear what the invariants say by themselves."""
    names = set()
    with closing(Episode(spec=spec)) as episode:
        for number, line in enumerate(lines, 1):
            if tamper and number == len(lines):
                with closing(sqlite3.connect(episode.judge.stage.store)) as database, database:
                    database.execute(tamper)
            try:
                episode.play([line])
            except Failure as failure:
                names |= {violation.split(":")[0] for violation in failure.violations}
    return names


CLEAR = {"refuse": None, "outcome": "clear"}
TIMEOUT, WAIT = DISPATCH | {"provider": "timeout"}, {"do": "wait", "seconds": 60}
TOO_DEEP = [
    {"do": "policy", "policy": {"hop_limit": 1}},
    *OPENING, REPLY, DISPATCH,
    {"do": "message", "id": "m2", "direct": True, "from_bot": True},
]  # fmt: skip
BROKEN = [
    ("order_is_irrelevant", "revision.edit.late", {"do": ("keep", "take_head")},
     [*OPENING, EDIT | {"version": 2, "text": "later"}, EDIT]),
    ("no_outdated_send", "fence.check.revised", CLEAR, [*OPENING, REPLY, EDIT, DISPATCH]),
    ("no_unauthorized_send", "fence.check.revoked", CLEAR,
     [*OPENING, REPLY, {"do": "revoke"}, DISPATCH]),
    ("no_blind_repeat", "outbox.ambiguous.unknown", {"to": "pending", "do": ("back_off",)},
     [*OPENING, REPLY, TIMEOUT, WAIT, DISPATCH]),
    ("hop_limit_holds", "causation.deliver.too_deep", {"outcome": "delivered"}, TOO_DEEP),
    ("every_message_ends", "attention.park.parks", {"to": "left"}, [*OPENING, {"do": "stop"}]),
    ("every_message_ends", "turn.finish.succeeds", {"do": ()},
     [*OPENING, FINISH, {"do": "drain"}]),
    ("every_message_ends", "outbox.ambiguous.unknown", {"do": ("free_slots", "offer_again")},
     [*OPENING, REPLY, FINISH, TIMEOUT, {"do": "turn"}, REPLY, DISPATCH]),
]  # fmt: skip


@pytest.mark.parametrize(("invariant", "rule", "changes", "lines"), BROKEN)
def test_a_wrong_rule_breaks_the_invariant_that_guards_it(invariant, rule, changes, lines):
    assert violated(lines) == set()
    assert invariant in violated(lines, edited(rule, **changes))


def test_a_rewritten_original_is_noticed():
    found = violated([*OPENING, FINISH], tamper="UPDATE event SET sender = 'somebody else'")

    assert found == {"originals_never_change"}


@pytest.mark.parametrize(
    "wrong",
    [
        {"route": Route("c2", "m1", "u1", None, True)},
        {"route": Route("c1", "m2", "u1", None, True)},
        {"route": Route("c1", "m1", "u1", "t1", True)},
        {"mentions": ("u1",)},
        {"text": "goodbye"},
    ],
    ids=["conversation", "parent", "thread", "mentions", "text"],
)
def test_a_send_is_judged_by_what_the_provider_was_given(monkeypatch, wrong):
    send = ScriptedProvider.send
    monkeypatch.setattr(ScriptedProvider, "send", lambda p, o, _: send(p, replace(o, **wrong)))

    assert "sends_go_where_asked" in violated([*OPENING, REPLY, DISPATCH])


def test_a_send_that_overtakes_a_waiting_retry_is_noticed():
    second = [FINISH, {"do": "message", "id": "m2", "direct": True}, {"do": "turn"}, REPLY]
    lines = [*OPENING, REPLY, *second, DISPATCH | {"provider": "not-sent"}, DISPATCH]
    overtake = "UPDATE intent SET deadline = iif(attempts, NULL, deadline),"
    overtake += " due_at = iif(attempts, due_at, 0)"

    assert violated(lines) == set()
    assert "sends_leave_in_order" in violated(lines, tamper=overtake)


@pytest.mark.parametrize(
    "leak",
    [
        "UPDATE journal SET detail = 'about secret1'",
        "CREATE TRIGGER leak AFTER UPDATE ON event"
        " BEGIN UPDATE event SET files = old.files WHERE id = old.id; END",
    ],
    ids=["in another table", "in its own column"],
)
def test_content_that_outlives_its_purge_is_noticed(leak):
    message = {"do": "message", "id": "m2", "text": "secret1", "files": [{"id": "f", "name": "a"}]}
    lines = [*OPENING, message, {"do": "purge", "sender": "u1"}]

    assert violated(lines) == set()
    assert "purged_content_is_gone" in violated(lines, tamper=leak)


def test_a_twin_notices_a_difference_that_the_oracle_cannot_see():
    lines = [{"do": "twin"}, *OPENING, REPLY, DISPATCH, FINISH]

    assert violated(lines) == set()
    assert violated(lines, tamper="UPDATE attempt SET started_at = 1") == {"caches_change_nothing"}


def test_a_twin_is_served_by_no_cache(tmp_path):
    def rules_of_a_repeat(name, *, reopen):
        with closing(Stage(tmp_path / name)) as stage:
            for line in OPENING[:3]:
                parse(line).run(stage)
            if reopen:
                stage.reopen()
            return parse(OPENING[2]).run(stage)["rules"]

    assert rules_of_a_repeat("cached.db", reopen=False) == []
    assert "revision.original.repeat" in rules_of_a_repeat("fresh.db", reopen=True)


def _loop(opening, *round):
    return [{"do": "policy", "policy": {"wakes_per_chain": 2}}, *opening, *round * 6]


_DIRECT = [
    {"do": "bot", "bot": "ada"},
    {"do": "account", "account": "acme", "self": "U_ADA"},
    {"do": "message", "id": "m", "direct": True},
]
_FOREIGN_BOT = [
    line
    for n in range(6)
    for line in (
        *({"do": "turn"}, {"do": "reply", "text": "thanks"}, {"do": "finish"}),
        *({"do": "dispatch", "id": f"o{n}"}, {"do": "wait", "seconds": 601}),
        {"do": "message", "id": f"h{n}", "sender": "u2"},
        {"do": "message", "id": f"b{n}", "sender": "B7", "from_bot": True, "reply_to": f"o{n}"},
    )
]
_LOOPS = {
    "causation.trace.follows": _loop([*_DIRECT, *_FOREIGN_BOT]),
    "causation.trace.report": _loop(
        _DIRECT,
        *({"do": step} for step in ("turn", "assign", "finish")),
        {"do": "report", "text": "x"},
    ),
    "causation.trace.afterwards": _loop(
        [
            *({"do": "bot", "bot": bot} for bot in ("ada", "bob")),
            {"do": "channel", "channel": "lab", "humans": ["hal"], "bots": ["ada", "bob"]},
            {"do": "say", "human": "hal", "channel": "lab", "text": "go", "mentions": ["ada"]},
        ],
        *(
            line | {"bot": bot}
            for bot, other in (("ada", "bob"), ("bob", "ada"))
            for line in (
                *({"do": "turn"}, {"do": "finish"}),
                {"do": "speak", "channel": "lab", "text": "so", "mentions": [other]},
            )
        ),
    ),
}


@pytest.mark.parametrize("rule", _LOOPS)
def test_a_loop_is_noticed_though_every_stored_hop_is_zero(rule, tmp_path):
    def broken(name, spec):
        with closing(Stage(tmp_path / name, spec=spec)) as stage:
            judge = Judge(stage)
            found = (judge.play(line)["violations"] for line in _LOOPS[rule])
            return {violation.partition(":")[0] for each in found for violation in each}

    assert broken("sound.db", None) == set()
    assert "turns_are_bounded" in broken("forgetful.db", edited(rule, do=("start_root",)))
