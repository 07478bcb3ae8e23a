import re
from pathlib import Path

import pytest

from botpost.conformance.review import citation_problems, stale_diagrams, write_diagrams
from botpost.conformance.review.book import Book
from botpost.statemachines.compiler import spec_folder
from botpost.statemachines.loader import SpecError

ROOT = Path(__file__).parents[2]
MISSING = 'missing = "Nobody can ask yet."'


def test_the_spec_cites_both_ways():
    assert citation_problems(spec_folder()) == []


def test_the_specs_pages_are_current():
    assert stale_diagrams(spec_folder()) == [], "run `botpost spec diagrams`"


def test_the_readme_lists_every_table():
    listed = re.findall(r"\(diagrams/(\w+)\.md\)", (ROOT / "spec" / "README.md").read_text())
    assert set(listed) == {"clauses", *Book(spec_folder()).spec.tables}


def test_the_tests_that_clauses_name_exist():
    named = {test for clause in Book(spec_folder()).clauses.values() for test in clause.tests}
    assert named

    def exists(file, _, name):
        path = ROOT / file
        return path.is_file() and (
            not name or re.search(rf"(def|class) {name}\(", path.read_text())
        )

    assert [test for test in named if not exists(*test.partition("::"))] == []


@pytest.mark.parametrize(
    ("file", "old", "new", "problem"),
    [
        ("lamp", '"doc-1a"', '"doc-9z"', "rule lamp.dusk.lights cites doc-9z"),
        ("invariants", '"doc-2a"', '"doc-2a", "R9"', "invariant dark_by_day cites R9"),
        ("lamp", '"R1"', '"doc-1a"', "clause R1 is cited by no rule or invariant"),
        ("clauses", MISSING, "", "clause doc-2b is cited by no"),
        ("clauses", MISSING, 'code = "botpost.post"', "both `code` and `tests`"),
        ("clauses", MISSING, 'code = "botpost.lamp"\ntests = "t.py"', "module botpost.lamp"),
        ("clauses", '"doc-2a, which', '"doc-7a, which', "departs from doc-7a"),
        ("clauses", '"doc-2a, which', '"It', "does not say from which"),
        ("clauses", 'source = "ruling"', 'source = "lore"', "source lore"),
        ("clauses", '2\nsays = "Anybody', '8\nsays = "Anybody', "paragraph 8"),
        ("clauses", "note = 'It requires nothing.'", "", "paragraph 3 of doc has no clause"),
    ],
)
def test_each_problem_is_named(folder, change, file, old, new, problem):
    change(file, old, new)
    [found] = citation_problems(folder)
    assert problem in found


@pytest.mark.parametrize(
    "account", [MISSING, 'host = "Why."', 'code = "botpost.post"\ntests = "t"']
)
def test_a_clause_may_be_accounted_for_without_a_rule(folder, change, account):
    change("clauses", MISSING, account)
    assert citation_problems(folder) == []


def test_a_misspelt_field_is_refused(folder, change):
    change("clauses", "missing", "mising")
    with pytest.raises(SpecError, match=r"(?s)clauses\.toml.*mising"):
        citation_problems(folder)


def test_pages_go_stale_and_are_mended(folder, change):
    assert stale_diagrams(folder) == [f"diagrams/{n}.md is missing" for n in ("lamp", "clauses")]
    write_diagrams(folder)
    page, notes = folder / "diagrams" / "lamp.md", folder / "diagrams" / "notes.md"
    page.write_bytes(page.read_bytes().replace(b"\n", b"\r\n"))
    notes.write_text("Somebody's own.")
    assert stale_diagrams(folder) == []
    change("lamp", '{ to = "dark"', '{ to = "well-lit"')
    assert stale_diagrams(folder) == ["diagrams/lamp.md is out of date"]
    (folder / "lamp.toml").rename(folder / "light.toml")
    assert "diagrams/lamp.md has no table" in stale_diagrams(folder)
    write_diagrams(folder)
    assert (stale_diagrams(folder), page.exists(), notes.exists()) == ([], False, True)


def test_a_page_shows_the_machine_and_its_rules(folder):
    write_diagrams(folder)
    page = (folder / "diagrams" / "lamp.md").read_text()
    assert 'state "well-lit" as s1' in page
    assert re.findall(r"\S+ --> .*", page) == ["[*] --> s0", "s0 --> s1: dusk", "s1 --> s0: dawn"]
    assert r"| `lights` | dark | **well-lit** | *Ships \| need \<i\>it\</i\>.* | [doc-1a]" in page


def test_a_large_machine_gets_a_diagram_for_each_event(folder, monkeypatch):
    monkeypatch.setattr("botpost.conformance.review.pages._MAX_ARROWS", 1)
    write_diagrams(folder)
    assert re.findall(r"b\d\[.*", (folder / "diagrams" / "lamp.md").read_text()) == [
        'b0["dark"] -->|"lights"| a1(["well-lit"])',
        'b0["dark, well-lit"] -->|"douses"| a0(["dark"])',
    ]
