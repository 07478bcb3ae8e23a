import pytest

DOOR = """
about = "A door."
initial = "shut"

[states]
shut = "Shut."
open = "Open."

[facts.key]
fits = "It fits."
wrong = "It does not."

[facts.hour]
day = "By day."
night = "By night."

[effects]
ring = "Ring the bell."
log = "Write it down."

[refusals]
locked = "Find the right key."

[events]
push = { facts = ["key", "hour"], outcomes = ["in", "out"], about = "Somebody pushes." }
slam = { about = "The wind blows." }

[on.push]
opens = { from = "shut", when.key = "fits", to = "open", do = ["ring", "log"], outcome = "in", cite = "1" }
barred = { from = "shut", when.key = "wrong", refuse = "locked", cite = "1" }
passes = { from = "open", when.hour = "day", do = "log", cite = ["1", "2"], why = "It stands open." }
ghost = { from = "open", when.hour = "night", never = true, cite = "2" }

[on.slam]
slams = { to = "shut", cite = "2" }
"""  # noqa: E501


@pytest.fixture
def door(tmp_path):
    """Writes a small table, with these replacements, and returns its path."""

    def write(*replacements):
        text = DOOR
        for old, new in replacements:
            assert text.count(old) == 1
            text = text.replace(old, new)
        (tmp_path / "door.toml").write_text(text)
        return tmp_path / "door.toml"

    return write
