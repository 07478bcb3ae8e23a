"""Ruling 27: roots, hops and parents."""

from botpost.statemachines import causes
from botpost.statemachines.causes import ROOT, Cause


def test_a_message_without_a_root_is_the_root_of_what_follows():
    assert causes.position(5, ROOT) == Cause(5, 0, 5, "root")
    assert causes.position(9, Cause(5, 2, 7, "output")) == Cause(5, 2, 9, "output")


def test_the_parent_is_the_deepest_source_and_then_the_latest():
    deep, later, shallow = Cause(1, 3, 4), Cause(2, 3, 6), Cause(9, 0, 9)
    assert causes.deepest([shallow, deep]) == deep
    assert causes.deepest([deep, later, shallow]) == causes.deepest([later, deep]) == later
    assert causes.deepest([ROOT, Cause(1, 0, 1)]) == Cause(1, 0, 1)
    assert causes.deepest([]) == ROOT


def test_hop_eight_is_delivered_and_nine_is_not():
    assert [causes.hop(Cause(1, hop), 8) for hop in (0, 8, 9)] == ["within", "within", "over"]
