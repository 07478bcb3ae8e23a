"""A working set must read as if each change had been written at once."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from botpost.conformance.explore.memory import MemoryRows
from botpost.statemachines.records import Echo, JournalEntry
from botpost.statemachines.rows import SET, Index, WorkingSet

STATES = "awaited", "matched"
SEARCHES = [
    (Index(Echo, ("conversation",)), (1,), lambda row: row[0] == 1, lambda row: row[:2]),
    (
        Index(Echo, where={"state": ("matched",)}, descending=True),
        (),
        lambda row: row[2] == "matched",
        lambda row: (-row[0], -int(row[1])),
    ),
    (
        Index(Echo, where={"deadline": SET}, order=("deadline", "conversation", "native_id")),
        (),
        lambda row: row[3] is not None,
        lambda row: (row[3], *row[:2]),
    ),
    (Index(Echo, after="deadline"), (1,), lambda row: row[3] == 2, lambda row: row[:2]),
    (
        Index(Echo, ("conversation",), until="deadline"),
        (2, 1),
        lambda row: row[0] == 2 and row[3] in (0, 1),
        lambda row: row[:2],
    ),
]

keys = st.tuples(st.sampled_from([1, 2]), st.sampled_from("123"))
columns = st.tuples(st.sampled_from(STATES), st.sampled_from([None, 0, 1, 2]))
actions = st.sampled_from(["put", "put", "replace", "remove", "settle", "release", "discard"])


def echo(key, state, deadline):
    return Echo(conversation=key[0], native_id=key[1], state=state, rule=0, deadline=deadline)


def plain(record):
    return record.conversation, record.native_id, record.state, record.deadline


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(actions, keys, columns, st.sampled_from([None, 1, 2])), max_size=30))
def test_searches_see_every_change_and_only_settled_ones_are_stored(steps):
    stored = MemoryRows({"echo": {}})
    rows, now, settled = WorkingSet(stored), {}, {}
    for action, key, values, limit in steps:
        if action == "put" and (record := rows.get(Echo, *key)):
            record.state, record.deadline = now[key] = values
        elif action in ("put", "replace"):
            (rows.add if action == "put" else rows.replace)(echo(key, *values))
            now[key] = values
        elif action == "remove":
            rows.remove(Echo, *key)
            now.pop(key, None)
        else:
            getattr(rows, action)()
            now, settled = (settled.copy(), settled) if action == "discard" else (now, now.copy())

        kept = {key: (row["state"], row["deadline"]) for key, row in stored.tables["echo"].items()}
        assert kept == settled
        peeked = rows.peek(Echo, key)
        assert (peeked and (peeked["state"], peeked["deadline"])) == now.get(key)
        for index, asked, matches, order in SEARCHES[len(steps) % 2 :]:
            due = sorted(filter(matches, (k + v for k, v in now.items())), key=order)
            assert [*map(plain, rows.find(index, *asked, limit=limit))] == due[:limit]
            first = rows.first(index, *asked)
            assert (first and plain(first)) == next(iter(due), None)
        for place, found in enumerate(rows.peek_each(SEARCHES[0][0], [(1,), (2,)]), 1):
            due = sorted(k + v for k, v in now.items() if k[0] == place)
            assert [plain(Echo.of(row)) for row in found] == due


class Log:
    def __init__(self):
        self.calls = []

    def get(self, kind, key):
        return vars(echo(key, "awaited", 5))

    def __getattr__(self, call):
        return lambda kind, *rest: self.calls.append((call, rest[-1]))


def test_what_frees_a_key_is_written_before_what_may_take_it():
    rows = WorkingSet(log := Log())
    rows.append(JournalEntry, {"subject": 1})
    rows.get(Echo, 1, "takes").deadline = 9
    rows.get(Echo, 1, "frees").deadline = None
    rows.get(Echo, 1, "unchanged").deadline = 5
    rows.remove(Echo, 1, "goes")

    rows.settle()
    rows.settle()

    assert log.calls == [
        ("remove", (1, "goes")),
        ("change", {"deadline": None}),
        ("change", {"deadline": 9}),
        ("add", {"subject": 1}),
    ]


def test_a_row_is_one_object_until_it_is_released():
    rows = WorkingSet(Log())
    record = rows.require(Echo, 1, "a")

    assert rows.get(Echo, 1, "a") is record
    rows.release()
    assert rows.get(Echo, 1, "a") is not record


def test_a_missing_row_that_is_required_is_named():
    with pytest.raises(LookupError, match=r"^echo has no row \(1, 'a'\)$"):
        WorkingSet(MemoryRows({"echo": {}})).require(Echo, 1, "a")


def test_a_loop_lets_go_of_what_each_item_loaded_and_keeps_what_its_caller_holds():
    rows = WorkingSet(log := Log())
    outer, held = rows.require(Echo, 1, "outer"), []

    for name in rows.one_by_one("abc"):
        rows.require(Echo, 1, name).deadline = ord(name)
        held.append([key[1] for key in rows.held[Echo]])
    outer.deadline = 1
    rows.settle()

    assert held == [["outer", name] for name in "abc"]
    assert [changed["deadline"] for _, changed in log.calls] == [97, 98, 1, 99]
