from contextlib import closing
from dataclasses import replace

import pytest
from tests.conformance.edited_specs import edited

from botpost.conformance.explore import graphs, invariants
from botpost.conformance.explore import search as searching
from botpost.conformance.explore.driver import Driver
from botpost.conformance.explore.equivalence import difference, differences
from botpost.conformance.explore.memory import MemoryRows
from botpost.conformance.explore.replay import disagreement, mismatch, sample
from botpost.conformance.explore.stages import Stages
from botpost.conformance.explore.worlds import memory_worlds
from botpost.statemachines import claims, indexes, reconciliation, turns, waking
from botpost.statemachines.compiler import default_spec

WORLDS = memory_worlds()


def driver(spec, world):
    with closing(Stages(spec)) as stages:
        return Driver(stages, world)


def explore(spec, world):
    return searching.explore(driver(spec, world))


# A rule, its fault, a world, the invariant that breaks, and the moves of the shortest trace.
FAULTS = [
    (
        "revision.original.repeat",
        {"do": ("keep_original",)},
        "revision",
        "one_event_per_identity",
        "message message",
    ),
    (
        "revision.original.first",
        {"do": ("admit",)},
        "revision",
        "originals_never_change",
        "message",
    ),
    (
        "revision.original.buried",
        {"to": "current"},
        "revision",
        "tombstone_stands",
        "retract message",
    ),
    (
        "revision.edit.late",
        {"do": ("keep", "take_head")},
        "revision",
        "order_is_irrelevant",
        "message edit edit",
    ),
    (
        "attention.change.holds",
        {"to": "waiting", "do": ("wake",)},
        "revision",
        "only_current_wakes",
        "message edit edit",
    ),
    (
        "offer.decide.ignores",
        {"outcome": "wake"},
        "echo",
        "own_output_never_wakes",
        "",
    ),
    (
        "causation.deliver.too_deep",
        {"outcome": "delivered"},
        "causation",
        "hop_limit_holds",
        "dispatch message",
    ),
    (
        "fence.check.revised",
        {"outcome": "clear", "reason": None},
        "outbox",
        "no_outdated_send",
        "edit",
    ),
    ("grant.revoke.revokes", {"do": ()}, "outbox", "no_unauthorized_send", "revoke restore"),
    (
        "outbox.ambiguous.unknown",
        {"to": "pending", "do": ("back_off",)},
        "outbox",
        "no_blind_repeat",
        "begin record",
    ),
    (
        "outbox.timeout.silent",
        {"do": ("note_doubt", "free_slots")},
        "outbox",
        "one_reply_per_slot",
        "begin",
    ),
    ("attention.offer.wakes", {"do": ("record",)}, "revision", "nothing_stranded", "message"),
    ("attention.park.parks", {"to": "left"}, "turn", "every_message_ends", "message turn stop"),
    (
        "outbox.fence.outdated",
        {"do": ("free_slots",)},
        "sources",
        "every_message_ends",
        "reply edit",
    ),
    (
        "causation.deliver.again",
        {"outcome": "delivered"},
        "two_bots",
        "turns_are_bounded",
        "say turn send turn send",
    ),
    (
        "outbox.abandon.gives_up",
        {"do": ("free_slots",)},
        "outbox",
        "every_message_ends",
        "begin record resolve edit",
    ),
]


@pytest.mark.parametrize(("rule", "fault", "name", "invariant", "moves"), FAULTS)
def test_a_seeded_fault_is_found_by_a_shortest_trace(rule, fault, name, invariant, moves):
    sound, world = driver(default_spec(), WORLDS[name]), WORLDS[name]

    def search(spec, depth):
        sound.spec, sound.world = spec, replace(world, depth=depth)
        return searching.explore(sound).counterexample

    found = search(spec := edited(rule, **fault), world.depth)

    assert found.invariant == invariant
    taken = [s for s in found.script[len(world.opening) :] if s.line["do"] != "restart"]
    taken = taken[: found.moves]
    assert [step.line["do"] for step in taken] == moves.split()
    assert found.moves == 0 or search(spec, found.moves - 1) is None
    assert search(default_spec(), found.moves) is None


route, act = reconciliation.route, turns.act

# A function of the core, a wrong one, a world, and the invariant that breaks.
BUGS = [
    (
        reconciliation,
        "route",
        lambda _name, source: route("c1", source),
        "two_conversations",
        "sends_go_where_asked",
    ),
    (
        reconciliation,
        "route",
        lambda *a: replace(route(*a), thread=None),
        "two_senders",
        "sends_go_where_asked",
    ),
    (
        waking,
        "sharing",
        lambda waiting: [True for _ in waiting],
        "two_senders",
        "sends_go_where_asked",
    ),
    (
        indexes,
        "LIVE_SENDS_TO",
        replace(indexes.LIVE_SENDS_TO, descending=True),
        "second_replies",
        "sends_leave_in_order",
    ),
    (
        turns,
        "act",
        lambda tx, t: act(tx, t._replace(claim=turns.load(tx, t.turn).claim)),
        "stale_claims",
        "one_reply_per_slot",
    ),
    (claims, "_observe", lambda *_: True, "turn", "nothing_stranded"),
]


@pytest.mark.parametrize(("module", "name", "wrong", "world", "invariant"), BUGS)
def test_a_bug_in_the_code_that_ships_is_found(monkeypatch, module, name, wrong, world, invariant):
    monkeypatch.setattr(module, name, wrong)

    assert explore(default_spec(), WORLDS[world]).counterexample.invariant == invariant


def test_each_invariant_has_a_seeded_fault():
    assert {fault[3] for fault in FAULTS} | {bug[4] for bug in BUGS} == invariants.CHECKED


def test_a_never_rule_that_fires_is_named():
    found = explore(edited("revision.retract.repeat", never=True), WORLDS["revision"])

    assert found.counterexample.detail == "revision.retract.repeat fired, from tombstone"
    assert [step.line["do"] for step in found.counterexample.script[2:]] == ["retract"] * 2


def test_an_effect_that_nothing_wires_is_named():
    found = explore(edited("turn.renew.renews", do=("sing",)), WORLDS["turn"]).counterexample

    assert found.detail.endswith("turn.renew.renews has the effect sing, which has no code")


def test_a_double_answer_in_memory_happens_on_the_store():
    spec = edited("outbox.abandon.gives_up", do=("free_slots",))
    script = explore(spec, WORLDS["outbox"]).counterexample.script

    with closing(Stages(spec)) as stages, stages.stage() as stage:
        assert [mismatch(stage, step) for step in script] == [None] * len(script)
        first, second = stage.sends()

    assert first.sources == second.sources
    assert (first.attempts, second.state) == (1, "accepted")


@pytest.fixture(scope="module")
def stages():
    with closing(Stages(default_spec())) as stages:
        yield stages


@pytest.mark.parametrize("name", WORLDS)
def test_the_invariants_hold_near_each_opening_and_the_store_agrees(name, stages):
    near = Driver(stages, replace(WORLDS[name], depth=3))
    search = searching.explore(near)

    assert search.counterexample is None
    assert [disagreement(stages, script) for script in sample(near, search, 5, 1)] == [None] * 5


def test_a_small_world_is_explored_to_its_end():
    world = WORLDS["stale_claims"]
    whole = explore(default_spec(), world)
    cut = explore(default_spec(), replace(world, depth=whole.depth - 1))

    assert (whole.complete, cut.complete) == (True, False)
    assert cut.states < whole.states


def test_the_same_seed_samples_the_same_traces(stages):
    near = Driver(stages, replace(WORLDS["delivery"], depth=3))
    search = searching.explore(near)

    def lines(seed):
        return [[step.line for step in script] for script in sample(near, search, 5, seed)]

    assert lines(7) == lines(7) != lines(8)


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ({"outcome": "duplicate"}, "the spec gives {'outcome': 'duplicate'"),
        ({"do": ("keep_original", "admit", "announce")}, "the spec fires"),
    ],
)
def test_a_store_that_runs_another_spec_is_caught(stages, fault, says):
    other = driver(edited("revision.original.first", **fault), WORLDS["turn"])

    assert says in disagreement(stages, other.predict(other.moves[:1]))


def test_a_state_that_no_rule_leads_to_is_unreachable():
    table = edited("echo.expire.expires", to=None).tables["echo"]

    assert table.states.keys() - graphs.reachable(table) == {"expired"}


@pytest.mark.parametrize(
    ("rule", "change"),
    [
        ("revision.edit.late", {"outcome": "duplicate"}),
        ("revision.edit.clashes", {"to": "current"}),
        (
            "attention.offer.wakes",
            {"do": ("wake",)},
        ),
    ],
)
def test_specs_that_behave_differently_have_different_traces(rule, change):
    assert difference(default_spec(), edited(rule, **change)).startswith("in revision, after [")


@pytest.mark.slow
def test_equivalence_looks_at_behaviour_in_memory_and_on_the_store():
    others = [
        edited("revision.edit.wins", to="current"),
        edited("access.read.member", why="Other words."),
        edited("access.read.outsider", refuse=None),
        edited("workspace.restore.to_read", to="writable"),
    ]

    found = differences(default_spec(), others)

    assert [said and said.partition(",")[0] for said in found] == [None] * 2 + ["on the store"] * 2


def test_rows_in_memory_that_differ_from_the_store_are_caught(stages, monkeypatch):
    add = MemoryRows.add
    monkeypatch.setattr(
        MemoryRows, "add", lambda rows, kind, row: add(rows, kind, row | {"rule": 0})
    )
    world = Driver(stages, WORLDS["turn"])

    assert "in memory, and" in disagreement(stages, world.predict(world.moves[:1]))


@pytest.mark.slow
@pytest.mark.parametrize("name", WORLDS)
def test_the_store_agrees_on_many_traces(name, stages):
    world = Driver(stages, replace(WORLDS[name], depth=5))
    scripts = sample(world, searching.explore(world, witnessed=False), 50, seed=2)

    assert {disagreement(stages, script) for script in scripts} == {None}
