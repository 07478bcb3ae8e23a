"""The project's Markdown, parsed: code blocks, links and anchors."""

import ast
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), ROOT / "spec/README.md"]


def name(page):
    return page.relative_to(ROOT).as_posix()


@dataclass(frozen=True)
class Block:
    page: Path
    line: int  # of the opening fence
    info: str
    text: str

    def __str__(self):
        return f"{name(self.page)}:{self.line}"

    def compiled(self):
        """A traceback then names the page's own line."""
        return compile("\n" * self.line + self.text, str(self.page), "exec")

    @property
    def is_host(self):
        """It takes a provider's credentials from the environment."""
        nodes = ast.walk(ast.parse(self.text))
        return any(isinstance(node, ast.Attribute) and node.attr == "from_env" for node in nodes)


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page, kind):
    return [
        child for token in _tokens(page) for child in token.children or () if child.type == kind
    ]


def blocks(info, pages=PAGES):
    """The fenced blocks whose whole info string matches the pattern."""
    return [
        Block(page, token.map[0] + 1, token.info, token.content)
        for page in pages
        for token in _tokens(page)
        if token.type == "fence" and re.fullmatch(info, token.info)
    ]


def code_spans(page):
    return [span.content for span in _inline(page, "code_inline")]


def links(page):
    targets = [link.attrs["href"] for link in _inline(page, "link_open")]
    return targets + [image.attrs["src"] for image in _inline(page, "image")]


@cache
def anchors(page):
    """As GitHub names them."""
    tokens, seen, found = _tokens(page), Counter(), set()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(c.content for c in heading.children if c.type != "html_inline")
            slug = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found | set(re.findall(r'<a (?:id|name)="([^"]+)"', page.read_text(encoding="utf-8")))
