"""Rulings 2, 4 and 13: the form in which content is stored and compared."""

import pytest

from botpost import File, InvalidInput, Policy
from botpost.statemachines.content import Content, check_id, clean, hash_of, normalise

POLICY = Policy(max_text_bytes=12, max_id_characters=4, max_mentions=2, max_files=2)
FILE = File(id="f1", name="a")


def test_only_nul_and_lone_surrogates_are_replaced():
    assert [clean(text) for text in ("a\0", "é\ud800\udfff", "a\n\x01", "é😀")] == [
        "a\ufffd",
        "é\ufffd\ufffd",
        "a\n\x01",
        "é😀",
    ]


def test_mentions_are_a_set_and_files_a_list():
    files = File(id="f2", name="b\0", key="k", message="m"), File(id="f1", name="")
    content = normalise(POLICY, "hi", ["b", "a"], files)
    assert (content.text, content.mentioned()) == ("hi", ("a", "b"))
    assert content.descriptors() == (files[0].model_copy(update={"name": "b\ufffd"}), files[1])
    assert normalise(POLICY, "hi", ["a", "a"]) == Content("hi", '["a"]', None)
    assert normalise(POLICY, "hi", files=[FILE]).mentions is None
    assert normalise(POLICY, "hi") == Content("hi")
    assert (Content("hi").mentioned(), Content("hi").descriptors()) == ((), ())


def test_a_digest_tells_every_field_apart():
    contents = (
        Content("a"),
        Content("b"),
        Content("", "a"),
        Content("", None, "a"),
        Content("a", ""),
    )
    assert len({content.hash() for content in contents}) == 5
    assert hash_of("ab", "c") != hash_of("a", "bc")


def test_stored_digests_never_change():
    # b2sum --length 128, of the bytes ["hi", null, null]
    assert Content("hi").hash() == "d2125b0dc6e5524abe9d5dc624f39b1e"


@pytest.mark.parametrize(
    "text", ["x" * 12, "😀" * 3, "\0" * 4, "é" * 6], ids=["x", "emoji", "nul", "e"]
)
def test_text_is_measured_in_bytes_as_stored(text):
    assert normalise(POLICY, text).text == clean(text)
    with pytest.raises(InvalidInput) as caught:
        normalise(POLICY, text + text[0])
    assert caught.value.advice == "text: the limit is 12 bytes of UTF-8"
    assert caught.value.details == {"field": "text", "limit": 12}


def test_text_at_the_limit_is_cleaned_before_it_is_measured():
    with pytest.raises(InvalidInput):
        normalise(POLICY, "x" * 11 + "\0")


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"mentions": ["a", "b", "c"]}, "mentions: the limit is 2 mentions"),
        ({"mentions": ["abcde"]}, "mentions: the limit is 4 characters"),
        ({"mentions": [""]}, "mentions: must be a non-empty string"),
        ({"mentions": [7]}, "mentions: must be a non-empty string"),
        ({"mentions": ["a\0"]}, "mentions: must hold no NUL or lone surrogate"),
        ({"files": [FILE] * 3}, "files: the limit is 2 files"),
        ({"files": [File(id="f", name="abcde")]}, "files.name: the limit is 4 characters"),
        ({"files": [File(id="f\0", name="a")]}, "files.id: must hold no NUL or lone surrogate"),
    ],
)
def test_a_refusal_names_the_field_and_the_limit(fields, advice):
    with pytest.raises(InvalidInput) as caught:
        normalise(POLICY, "hi", **fields)
    assert caught.value.advice == advice


def test_an_id_at_the_limit_is_kept_exactly():
    assert check_id(POLICY, "id", " é😀 ") == " é😀 "
