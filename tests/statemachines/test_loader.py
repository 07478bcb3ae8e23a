"""A table loads only if each of its cells has exactly one rule. An error names the place."""

import pytest

from botpost.statemachines.loader import Cell, SpecError, read_table

BARRED = 'when.key = "wrong", '
FAULTS = [
    (
        (BARRED, f'{BARRED}when.hour = "day", '),
        "gap: no rule for event=push, state=shut, key=wrong, hour=night",
    ),
    (
        ('[on.slam]\nslams = { to = "shut", cite = "2" }', ""),
        "gap: no rule for event=slam, state=shut (and 1 more)",
    ),
    (
        (BARRED, ""),
        "overlap: opens and barred both cover event=push, state=shut, key=fits, hour=day"
        " (and 1 more)",
    ),
    (('initial = "shut"', 'initial = "ajar"'), "initial: 'ajar' is no declared state"),
    (("[on.slam]", "[on.kick]"), "on: 'kick' is no declared event"),
    (('["key", "hour"]', '["key", "hour", "wind"]'), "events.push: 'wind' is no declared fact"),
    (('to = "open"', 'to = "ajar"'), "on.push.opens: 'ajar' is no declared state"),
    (("slams = {", 'slams = { from = "ajar",'), "on.slam.slams: 'ajar' is no declared state"),
    (('do = "log"', 'do = "sing"'), "on.push.passes: 'sing' is no declared effect"),
    (
        ('outcome = "in"', 'outcome = "up"'),
        "on.push.opens: 'up' is no declared outcome of this event",
    ),
    (('do = "log"', 'reason = "no"'), "on.push.passes: 'no' is no declared reason"),
    *(
        (
            ('refuse = "locked"', f'refuse = "locked", {more}'),
            "on.push.barred: a refusal changes nothing, so it has no to, do, outcome or reason",
        )
        for more in ('to = "open"', 'do = "log"', 'outcome = "out"', 'reason = "locked"')
    ),
    (
        ('"out"], about', '"out"], feeds = "hall.way", about'),
        "on.push.passes: it needs an outcome, because that is the fact hall.way",
    ),
    (('refuse = "locked"', 'refuse = "no"'), "on.push.barred: 'no' is no declared refusal"),
    (
        ("slams = {", 'slams = { when.key = "fits",'),
        "on.slam.slams: 'key' is no declared fact of this event",
    ),
    ((BARRED, 'when.key = "bent", '), "on.push.barred: 'bent' is no declared value of key"),
    (
        ("slams = {", 'slams = { when.wind = "high",'),
        "on.slam.slams: 'wind' is no declared fact of this event (and 1 more)",
    ),
]


@pytest.mark.parametrize(("change", "problem"), FAULTS, ids=[problem for _, problem in FAULTS])
def test_a_fault_is_named(door, change, problem):
    with pytest.raises(SpecError) as caught:
        read_table(door(change))
    assert str(caught.value) == f"door.toml: {problem}"


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (("[states]", "[states"), "line 5"),
        (('to = "shut", cite = "2"', 'to = "shut"'), "on.slam.slams.cite"),
        (('to = "shut", cite = "2"', 'to = "shut", cite = []'), "on.slam.slams.cite"),
        (('to = "open"', 'too = "open"'), "on.push.opens.too"),
    ],
)
def test_a_malformed_file_is_named_with_the_place(door, change, place):
    with pytest.raises(SpecError, match=rf"(?s)^door\.toml: .*{place}"):
        read_table(door(change))


def test_a_file_saved_on_windows_reads_the_same(door):
    path = door()
    clean = read_table(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_table(path) == clean


def test_the_cells_of_an_event_and_of_a_rule(door):
    table = read_table(door())
    assert len(list(table.cells("push"))) == 8
    assert list(table.cells("push", table.on["push"]["passes"])) == [
        Cell("push", "open", {"key": key, "hour": "day"}) for key in ("fits", "wrong")
    ]
