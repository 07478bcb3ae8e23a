from contextlib import closing
from dataclasses import replace

import pytest
from tests.conformance.edited_specs import edited

from botpost.conformance.explore import graphs, invariants
from botpost.conformance.explore.equivalence import difference, same_traces
from botpost.conformance.explore.replay import Theatre, disagreement, mismatch, sample
from botpost.conformance.explore.search import explore
from botpost.conformance.explore.worlds import model_worlds
from botpost.statemachines.compiler import default_spec

WORLDS = model_worlds()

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
        "admission.consider.own",
        {"outcome": "admit"},
        "revision",
        "own_output_never_wakes",
        "message",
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
        {"outcome": "clear", "refuse": None},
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
        "outbox.abandon.gives_up",
        {"do": ("free_slots",)},
        "outbox",
        "every_message_ends",
        "begin record resolve edit",
    ),
]


@pytest.mark.parametrize(("rule", "fault", "name", "invariant", "moves"), FAULTS)
def test_a_seeded_fault_is_found_by_a_shortest_trace(rule, fault, name, invariant, moves):
    spec, world = edited(rule, **fault), WORLDS[name]

    found = explore(spec, world).counterexample

    assert found.invariant == invariant
    taken = found.script[len(world.opening) :][: found.moves]
    assert [step.line["do"] for step in taken] == moves.split()
    shorter = replace(world, depth=found.moves - 1)
    assert explore(spec, shorter).counterexample is None
    assert explore(default_spec(), replace(world, depth=found.moves)).counterexample is None


def test_each_invariant_has_a_seeded_fault():
    assert {fault[3] for fault in FAULTS} == invariants.CHECKED


def test_a_never_rule_that_fires_is_named():
    found = explore(edited("revision.retract.repeat", never=True), WORLDS["revision"])

    assert found.counterexample.detail == "revision.retract.repeat fired, from tombstone"
    assert [step.line["do"] for step in found.counterexample.script[2:]] == ["retract"] * 2


def test_an_effect_that_nothing_wires_is_named():
    found = explore(edited("turn.renew.renews", do=("sing",)), WORLDS["turn"]).counterexample

    assert found.detail == "turn.renew.renews has the effect sing, which nothing wires"


def test_a_double_answer_in_the_model_happens_on_the_store():
    spec = edited("outbox.abandon.gives_up", do=("free_slots",))
    script = explore(spec, WORLDS["outbox"]).counterexample.script

    with closing(Theatre(spec)) as theatre, theatre.stage() as stage:
        assert [mismatch(stage, step) for step in script] == [None] * len(script)
        first, second = stage.sends()

    assert first.sources == second.sources
    assert (first.attempts, second.state) == (1, "accepted")


@pytest.fixture(scope="module")
def theatre():
    with closing(Theatre(default_spec())) as theatre:
        yield theatre


@pytest.mark.parametrize("name", WORLDS)
def test_the_invariants_hold_near_each_opening_and_the_store_agrees(name, theatre):
    search = explore(default_spec(), replace(WORLDS[name], depth=4))

    assert search.counterexample is None
    scripts = list(sample(search, 5, seed=1))
    assert [disagreement(theatre, script) for script in scripts] == [None] * 5


def test_a_small_world_is_explored_to_its_end():
    world = WORLDS["delivery"]
    whole = explore(default_spec(), world)
    cut = explore(default_spec(), replace(world, depth=whole.depth - 1))

    assert (whole.complete, cut.complete) == (True, False)
    assert cut.states < whole.states


def test_the_same_seed_samples_the_same_traces():
    search = explore(default_spec(), WORLDS["delivery"])

    assert list(sample(search, 5, 7)) == list(sample(search, 5, 7)) != list(sample(search, 5, 8))


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ({"outcome": "duplicate"}, "the spec gives {'outcome': 'duplicate'"),
        ({"do": ("keep_original", "admit", "announce")}, "the spec fires"),
    ],
)
def test_a_store_that_differs_from_the_model_is_caught(theatre, fault, says):
    game = explore(
        edited("revision.original.first", **fault), replace(WORLDS["turn"], depth=0)
    ).game

    assert says in disagreement(theatre, game.predict([*game.opening, game.moves[0]]))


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
        ),  # loses an effect that the model does not keep
    ],
)
def test_specs_that_behave_differently_have_different_traces(rule, change):
    assert difference(default_spec(), edited(rule, **change)).startswith("in revision, after [")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "change", "same"),
    [
        ("revision.edit.wins", {"to": "current"}, True),
        ("access.read.member", {"why": "Other words."}, True),
        ("access.read.outsider", {"refuse": None}, False),
        ("workspace.restore.to_read", {"to": "writable"}, False),
    ],
)
def test_equivalence_looks_at_behaviour_in_the_model_and_on_the_store(rule, change, same):
    assert same_traces(default_spec(), edited(rule, **change)) is same


@pytest.mark.slow
@pytest.mark.parametrize("name", WORLDS)
def test_the_store_agrees_on_many_traces(name, theatre):
    scripts = sample(explore(default_spec(), WORLDS[name]), 100, seed=2)

    assert {disagreement(theatre, script) for script in scripts} == {None}
