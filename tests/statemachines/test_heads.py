"""Rulings 9, 12 and 13: the order of edits, and the set of heads."""

from itertools import permutations

import pytest

from botpost.statemachines import heads as register
from botpost.statemachines.heads import Head


def head(marker, hash="a", tiebreak=None):
    return Head(0, marker, tiebreak, hash)


def test_an_account_has_one_basis_of_order():
    assert [register.marker(o, 3, 9.5) for o in ("version", "time", "none")] == [3, 9.5, None]


@pytest.mark.parametrize(
    ("heads", "edit", "rank"),
    [
        ([], head(None), "newest"),
        ([head(0)], head(1), "newest"),
        ([head(2)], head(1), "older"),
        ([head(1)], head(1), "rival"),
        ([head(None)], head(1), "rival"),
        ([head(1)], head(None), "rival"),
        ([head(None, tiebreak="a")], head(None, tiebreak="b"), "rival"),
        ([head(1, tiebreak="a")], head(1, tiebreak="b"), "newest"),
        ([head(1, tiebreak="b")], head(1, tiebreak="a"), "older"),
        ([head(1, tiebreak="a")], head(1, tiebreak="a"), "rival"),
        ([head(1)], head(1, tiebreak="a"), "rival"),
        ([head(1, tiebreak="z")], head(2, tiebreak="a"), "newest"),
        ([head(1), head(None)], head(2), "rival"),
        ([head(3), head(None)], head(2), "older"),
    ],
)
def test_rank(heads, edit, rank):
    assert register.rank(tuple(heads), edit) == rank


@pytest.mark.parametrize(
    ("marker", "unedited", "overtaken", "rank"),
    [
        (1, False, False, "rival"),
        (1, False, True, "older"),
        (2, False, True, "newest"),
        (None, True, False, "older"),
    ],
)
def test_a_fetch_shows_the_present_unless_it_lags(marker, unedited, overtaken, rank):
    facts = {"unedited": unedited, "overtaken": overtaken}
    assert register.fetched_rank((head(1),), head(marker), **facts) == rank


@pytest.mark.parametrize(
    ("heads", "edit", "content"),
    [
        ([], head(1, "original"), "same"),
        ([], head(1, "a"), "different"),
        ([head(1, "a")], head(2, "a"), "same"),
        ([head(1, "a")], head(2, "original"), "different"),
        ([head(1, "a"), head(None, "b")], head(2, "b"), "same"),
        ([head(1, "a"), head(1, "b")], head(1, "b"), "different"),
    ],
)
def test_content_is_compared_with_what_stands(heads, edit, content):
    assert register.content(tuple(heads), "original", edit) == content


def test_only_heads_with_different_content_are_a_conflict():
    sets = (), (head(1), head(None)), (head(1, "a"), head(1, "b"))
    assert [register.agreement(heads) for heads in sets] == ["agreed", "agreed", "split"]


def test_the_heads_are_the_maximal_edits_in_any_order_of_arrival():
    maximal = head(2, "b"), head(2, "c", "y"), head(None, "d")
    for order in permutations([*maximal, head(1), head(2, "e", "x")]):
        heads = register.fold((edit, False) for edit in order)
        assert (set(heads), len(heads)) == (set(maximal), 3)


def test_a_selected_head_replaces_those_before_it():
    edits = [(head(5), False), (head(1, "b"), True), (head(None, "c"), False)]
    assert register.fold(edits) == (head(1, "b"), head(None, "c"))
    assert register.fold([]) == ()
