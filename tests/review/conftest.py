"""A small made-up spec, and the document that it restates."""

import pytest

from botpost.conformance.review.documents import describe

TITLE = "Keeping the lighthouse"
PARAGRAPHS = [
    "The keeper lights the lamp at dusk, and <b>nobody</b> else may touch the switch at any hour.",
    "At dawn the café's lamp goes out. A lamp that is already dark stays dark, whoever asks now.",
    "Visitors have often praised the view from the gallery on clear days in early spring.",
]
LAMP = """
about = "A lamp & its <script>switch</script>."
initial = "dark"
[states]
dark = "Off."
well-lit = "On."
[events]
dusk = { about = "Night falls." }
dawn = { about = "Day breaks." }
[on.dusk]
lights = { from = "dark", to = "well-lit", cite = "doc-1a", why = "Ships | need <i>it</i>." }
again = { from = "well-lit", cite = "doc-1a" }
[on.dawn]
douses = { to = "dark", cite = "R1" }
"""
CLAUSES = """
[sources.ruling]
title = "Rulings"
[clauses.doc-1a]
source = "doc"
paragraph = 1
says = "It is lit at `dusk` <img src=x>."
[clauses.doc-2a]
source = "doc"
paragraph = 2
says = "It goes out."
[clauses.doc-2b]
source = "doc"
paragraph = 2
says = "Anybody may ask."
missing = "Nobody can ask yet."
[clauses.R1]
source = "ruling"
paragraph = 1
says = "Fog keeps it lit."
departs = "doc-2a, which knows no fog."
"""
INVARIANTS = """
[invariants.dark_by_day]
says = "It is dark by day."
cite = ["doc-2a"]
check = "lamp.dark_by_day"
"""


@pytest.fixture
def paragraphs():
    return [TITLE, *PARAGRAPHS]


@pytest.fixture
def folder(tmp_path, paragraphs):
    source = ["[sources.doc]", 'title = "The lighthouse"']
    for number, text in enumerate(paragraphs):
        fields = describe(text, number or None).model_dump(exclude_defaults=True)
        fields |= {"note": "It requires nothing."} if number == 3 else {}
        source += ["[[sources.doc.passages]]", *(f"{k} = {v!r}" for k, v in fields.items())]
    folder = tmp_path / "spec"
    folder.mkdir()
    (folder / "lamp.toml").write_text(LAMP)
    (folder / "clauses.toml").write_text("\n".join(source) + CLAUSES)
    (folder / "invariants.toml").write_text(INVARIANTS)
    return folder


@pytest.fixture
def change(folder):
    def change(file, old, new):
        path = folder / f"{file}.toml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    return change
