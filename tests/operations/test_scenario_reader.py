import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from botpost.conformance import scenario
from botpost.conformance.steps.base import STEPS

CLEAN = (Path(__file__).with_name("scenarios") / "purge-keeps-identity.jsonl").read_text()
LINES = CLEAN.splitlines()

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@st.composite
def steps(draw):
    name = draw(st.sampled_from(sorted(STEPS)))
    fields = [field.alias or key for key, field in STEPS[name].model_fields.items()]
    plausible = st.sampled_from(["ada", "acme", "c1", "m1", 1, True])
    return {"do": name} | draw(st.dictionaries(st.sampled_from(fields), plausible | values))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "s.jsonl"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return scenario.read(path)

    read.path = path
    return read


@seeded
@given(
    mark=st.sampled_from(["", "\ufeff"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    blanks=st.lists(st.tuples(st.integers(0, len(LINES)), st.sampled_from(["", " ", "\t"]))),
    indent=st.sampled_from(["", "  ", "\t"]),
    last=st.booleans(),
)
def test_a_file_reads_the_same_however_it_was_saved(read, mark, end, blanks, indent, last):
    lines = [f"{indent}{line}{indent}" for line in LINES]
    for at, blank in blanks:
        lines.insert(at, blank)
    found = read(mark + end.join(lines) + end * last)
    assert [number for number, _ in found] == [n for n, line in enumerate(lines, 1) if line.strip()]
    assert [step for _, step in found] == [step for _, step in read(CLEAN)]


@seeded
@given(at=st.integers(0, len(LINES) - 1), cut=st.integers(1, 20), junk=st.binary(max_size=8))
def test_a_broken_line_is_named(read, at, cut, junk):
    lines = [line.encode() for line in LINES]
    lines[at] = b'{"do": ' + junk.translate(None, b'\r\n"') + lines[at][:-cut]
    with pytest.raises(scenario.Unplayable, match=rf"s\.jsonl:{at + 1}: \w"):
        read(b"\n".join(lines))


@settings(seeded, max_examples=200)
@given(step=steps())
def test_any_step_is_read_or_else_refused_by_its_field(read, step):
    try:
        ((number, found),) = read(json.dumps(step))
    except scenario.Unplayable as error:
        assert str(error).startswith(f"{read.path}:1: ")
    else:
        assert (number, found.name) == (1, step["do"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"do": "bot", "bot": "caf\xe9"}', "not UTF-8"),
        ('{"do": "restart"}'.encode("utf-16"), "not UTF-8"),
        (b'{"do": "restart",}', "not JSON"),
        (b'["restart"]', "must be a JSON object"),
        (b'{"do": "restrat"}', "do: must be one of"),
        (b'{"do": "wait", "second": 1}', "second"),
        (b'{"do": "turn", "expect": {"texts": []}, "expect": {}}', "expect: it is given twice"),
    ],
)
def test_the_cause_is_named(read, line, cause):
    with pytest.raises(scenario.Unplayable, match=rf"s\.jsonl:3: .*{cause}"):
        read(b'{"do": "restart"}\r\n\r\n' + line)


def test_a_line_separator_inside_text_is_text(read):
    ((_, step),) = read('{"do": "message", "id": "m", "text": "a\u2028b\x85c"}')
    assert step.text == "a\u2028b\x85c"
