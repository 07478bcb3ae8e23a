"""What the pages point at exists, and what is generated is current."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from docs import reference
from tests.docs.pages import PAGES, ROOT, anchors, blocks, code_spans, links, name
from typer.main import get_command

from botpost import cli


def resolves(page, link):
    url = urlsplit(link)
    target = page.parent / unquote(url.path) if url.path else page
    if url.scheme:
        return True
    return target.exists() and (not url.fragment or url.fragment in anchors(target.resolve()))


def commands(page, program):
    """The words after `program`, in each code span and shell line that starts with it."""
    lines = [line for block in blocks("sh|console", [page]) for line in block.text.splitlines()]
    start = re.compile(rf"(?:\$ )?(?:\.venv/bin/)?{program} ([^#]+)")
    found = filter(None, map(start.match, lines + code_spans(page)))
    return [re.sub(r"[\[\]]", "", match[1]).split() for match in found]


def is_understood(command, words):
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command, words = command.commands.get(words[0]), words[1:]
    if command is None:
        return False
    known = {"--help", *(o for p in command.params for o in (*p.opts, *p.secondary_opts))}
    return {word for word in words if word.startswith("--")} <= known


@pytest.fixture(scope="module")
def command_line():
    return get_command(cli.build())


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_options_and_make_targets_exist(page, command_line):
    assert [c for c in commands(page, "botpost") if not is_understood(command_line, c)] == []
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert [c for c in commands(page, "make") if c[0] not in targets] == []


def test_those_checks_notice_a_mistake(command_line):
    readme = ROOT / "README.md"
    assert "docs/embedding.md" in links(readme)
    assert ["demo"] in commands(readme, "make")
    assert ["explain", "m7"] in commands(ROOT / "docs/operating.md", "botpost")
    for link in "docs/absent.md", "docs/embedding.md#absent", "#absent":
        assert not resolves(readme, link)
    for words in ["absent"], ["spec", "absent"], ["spec", "check", "--absent"]:
        assert not is_understood(command_line, words)


def test_the_readmes_diagram_is_the_generated_one():
    (shown,) = blocks("mermaid", [ROOT / "README.md"])
    (generated,) = blocks("mermaid", [ROOT / "spec/diagrams/echo.md"])
    assert shown.text == generated.text


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), "run `make docs`"


def test_the_reference_explains_every_refusal_code():
    raised = reference.codes_in_source()
    assert "store-newer" in raised
    assert raised - set(reference.refusals()) == set()
