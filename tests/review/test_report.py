import re
import textwrap
import unicodedata
from html.parser import HTMLParser

import pytest

from botpost import InvalidInput
from botpost.conformance.review import write_report
from botpost.conformance.review.book import Book
from botpost.conformance.review.documents import MAX_DOCUMENT_BYTES, read_copies
from botpost.statemachines.compiler import default_spec

LAYOUTS = {
    "plain": "\n\n".join,
    "no line breaks": " ".join,
    "CRLF and BOM": lambda parts: "\ufeff" + "\r\n\r\n".join(parts) + "\r\n",
    "wrapped": lambda parts: "\n\n".join(textwrap.fill(part, 30) for part in parts),
    "Markdown": lambda parts: "# " + "\n\n".join(parts).replace("lamp", "_lamp_").replace("'", "`"),
    "decomposed": lambda parts: unicodedata.normalize("NFD", "\n\n".join(parts)),
}
EACH_LAYOUT = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
NEW = "Gulls must never be fed from the rocks below."


@pytest.fixture
def adrs(tmp_path):
    (tmp_path / "adrs").mkdir()
    return tmp_path / "adrs"


@pytest.fixture
def compare(folder, adrs):
    def compare(text):
        (adrs / "any name (1).doc").write_bytes(text.encode())
        copies, _ = read_copies(adrs, Book(folder).sources)
        return copies["doc"].pieces

    return compare


def statuses(pieces):
    return [(piece.passage and piece.passage.paragraph, piece.status) for piece in pieces][1:]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.ids, self.links, self.text = set(), [], set(), ""
        self.html = path.read_text(encoding="utf-8")
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.ids += [value for name, value in attributes if name == "id"]
        self.links |= {value for name, value in attributes if name in ("href", "src")}

    def handle_data(self, data):
        self.text += data

    def part(self, id, end):
        return re.search(rf'id="{id}".*?</{end}>', self.html, re.DOTALL)[0]


@EACH_LAYOUT
def test_a_copy_is_recognised_however_it_was_saved(compare, paragraphs, layout):
    assert statuses(compare(layout(paragraphs))) == [(1, "same"), (2, "same"), (3, "same")]


@pytest.mark.parametrize("join", ["\n\n", " "])
def test_each_paragraph_is_cut_out_whole(compare, paragraphs, join):
    assert [piece.text for piece in compare(join.join(paragraphs))] == paragraphs


@EACH_LAYOUT
@pytest.mark.parametrize("words", [["already"], ["dawn"], ["asks"], ["dawn", "asks"]])
def test_a_changed_paragraph_is_flagged_alone(compare, paragraphs, layout, words):
    for word in words:
        paragraphs[2] = paragraphs[2].replace(word, "never ever")
    pieces = compare(layout(paragraphs))
    assert statuses(pieces) == [(1, "same"), (2, "changed"), (3, "same")]
    assert pieces[2].text.count("never") == len(words)


@EACH_LAYOUT
def test_added_and_removed_text_is_flagged(compare, paragraphs, layout):
    title, first, second, _ = paragraphs
    pieces = compare(layout([title, first, NEW, second]))
    assert statuses(pieces) == [(1, "same"), (None, "new"), (2, "same"), (3, "absent")]
    assert pieces[2].text.split() == NEW.split()


def test_a_sentence_added_to_a_paragraph_is_flagged(compare, paragraphs):
    paragraphs[1] += f" {NEW}"
    assert [p.text for p in compare("\n\n".join(paragraphs)) if p.status != "same"] == [NEW]


def test_files_that_are_not_used_are_named(folder, adrs, paragraphs):
    text = "\n\n".join(paragraphs)
    (adrs / "a-draft.txt").write_text(text.replace("dusk", "noon"), encoding="utf-8")
    (adrs / "final.txt").write_text(text, encoding="utf-8")
    (adrs / "huge.txt").write_bytes(b"x" * (MAX_DOCUMENT_BYTES + 1))
    (adrs / "other.txt").write_text(NEW)
    (adrs / "wide.txt").write_text(text, encoding="utf-16")
    copies, unused = read_copies(adrs, Book(folder).sources)
    assert copies["doc"].file == "final.txt"
    for line, cause in zip(unused, ("closer copy", "limit", "none of", "not UTF-8"), strict=True):
        assert cause in line


def test_a_missing_folder_is_refused_before_anything_is_written(folder, tmp_path):
    with pytest.raises(InvalidInput, match="is not a folder"):
        write_report(tmp_path / "out", tmp_path / "nowhere", folder)
    assert not (tmp_path / "out").exists()


def test_the_page_links_everything_and_keeps_text_as_text(folder, adrs, paragraphs, tmp_path):
    paragraphs[2] = paragraphs[2].replace("already", "still")
    text = "\n\n".join([*paragraphs, "<script>alert(1)</script> ${1/0}"])
    (adrs / "<img src=x>.txt").write_text(text, encoding="utf-8")
    examples = {"lamp.dusk.lights": [{"do": "</pre><script>"}]}
    page = Page(write_report(tmp_path / "out", adrs, folder, scenarios=examples))
    assert not page.tags & {"script", "img"}
    for shown in (paragraphs[1], "<script>alert(1)</script>", "<img src=x>.txt", "</pre><script>"):
        assert shown in page.text
    assert "nobody" in page.part("p-doc-1", "section")
    assert "#rule-lamp.dusk.lights" in page.part("p-doc-1", "section")
    assert "#clause-doc-1a" in page.part("rule-lamp.dusk.lights", "tbody")
    assert "#invariant-dark_by_day" in page.part("clause-doc-2a", "article")
    for id, end, flag in [
        ("p-doc-2", "section", "Changed"),
        ("p-doc-3", "section", "No clause"),
        ("text-doc-4", "section", "No clause"),
        ("clause-doc-2b", "article", "Not implemented"),
        ("clause-doc-2a", "article", "Departure"),
        ("clause-R1", "article", "Departure"),
    ]:
        assert f">{flag}</mark>" in page.part(id, end)
    assert "<mark" not in page.part("p-doc-1", "section")


def test_the_specs_own_report_is_whole_and_needs_no_network(tmp_path):
    page = Page(write_report(tmp_path, scenarios={}))
    assert len(page.ids) == len(set(page.ids))
    assert page.links <= {f"#{id}" for id in page.ids}
    assert {f"rule-{name}" for name in default_spec().rules} <= set(page.ids)
    assert "svg" in page.tags
    assert not re.search(r"url\(|@import", page.html)
