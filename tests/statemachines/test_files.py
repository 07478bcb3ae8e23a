"""Ruling 33: the ids and the names of files."""

import pytest

from botpost import File
from botpost.statemachines import files

FILE = File(id="f1", name="a.txt", key="k")


def changed(**fields):
    return FILE.model_copy(update=fields)


def test_a_files_id_names_its_source_and_survives_renaming():
    (attachment,) = files.attachments(42, [FILE])
    assert (attachment.name, files.source_of(attachment.id)) == ("a.txt", 42)
    assert attachment.id == files.file_id(42, changed(name="b.txt"))
    others = (43, FILE), (42, changed(id="f2")), (42, changed(key="other"))
    assert len({attachment.id[-12:], *(files.file_id(*other)[-12:] for other in others)}) == 4


@pytest.mark.parametrize("id", ["", "f0-0123456789ab", "f1-0123", f"f{2**63}-0123456789ab"])
def test_anything_else_names_no_source(id):
    assert files.source_of(id) is None


def test_the_bytes_are_named_by_the_message_that_holds_them():
    held = "print", "c1", "m1", FILE
    assert files.identity("print", "c1", "reply", changed(message="m1")) == files.identity(*held)
    others = [
        ("other", "c1", "m1", FILE),
        ("print", "c2", "m1", FILE),
        ("print", "c1", "m2", FILE),
        ("print", "c1", "m1", changed(id="f2")),
        ("print", "c1", "m1", changed(key="other")),
    ]
    assert len({files.identity(*each) for each in (held, *others)}) == 6


def test_a_selection_is_named_by_its_turn_its_name_and_its_bytes():
    cases = (1, "a", "x"), (1, "a", "x"), (2, "a", "x"), (1, "b", "x"), (1, "a", "y")
    assert len({files.selection_id(*case) for case in cases}) == 4


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("报告 v2.PDF", "报告 v2.PDF"),
        ("../../notes.txt", "notes.txt"),
        ("C:\\Users\\me\\notes.txt", "notes.txt"),
        (" a\0\n\ud800\u2028\u2029b\u202e.txt ", "ab.txt"),
        *[(blank, "attachment") for blank in ("", "..", "folder/", " . ")],
        (".env", ".env"),
        ("X", "X"),
        ("é" * 150 + ".md", "é" * 98 + ".md"),
        ("a" * 300 + "." + "b" * 15, "a" * 184 + "." + "b" * 15),
        ("a" * 300 + "." + "b" * 16, "a" * 200),
    ],
    ids=range(13),
)
def test_a_file_is_saved_under_a_harmless_last_component(name, safe):
    assert files.safe_name(name) == safe
