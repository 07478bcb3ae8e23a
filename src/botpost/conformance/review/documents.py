"""Find the paragraphs that the clauses restate in a reader's own copy of the documents.

The spec holds digests, not text. They are taken over words alone, so line breaks, punctuation,
Markdown marks and file names make no difference. A paragraph whose words have changed is still
found by its opening or closing words, or else by its place between its neighbours.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from botpost.conformance.review.book import Passage, Source
from botpost.errors import invalid

MAX_DOCUMENT_BYTES = 2**20

_ANCHOR_WORDS = 5
# Chinese has no spaces, so each of its characters is a word.
_WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")
_BLANK_LINE = re.compile(r"\n\s*\n")

Status = Literal["same", "changed", "absent", "new"]


class Piece(NamedTuple):
    """A stretch of the reader's copy. `new` text is none that the spec knows."""

    status: Status
    text: str
    passage: Passage | None = None


@dataclass(frozen=True, slots=True)
class Copy:
    file: str
    pieces: Sequence[Piece]


def _digest(words: Sequence[str], size: int = 8) -> str:
    return sha256(" ".join(words).encode()).hexdigest()[:size]


def describe(text: str, paragraph: int | None = None) -> Passage:
    """The entry for `passages` in clauses.toml."""
    words = _Text(text).words
    return Passage(
        paragraph=paragraph,
        words=len(words),
        digest=_digest(words, 16),
        opens=_digest(words[:_ANCHOR_WORDS]),
        closes=_digest(words[-_ANCHOR_WORDS:]),
    )


class _Text:
    def __init__(self, text: str) -> None:
        self.text = unicodedata.normalize("NFC", text)
        found = list(_WORD.finditer(self.text))
        self.words = [word.group() for word in found]
        self.starts = [word.start() for word in found]
        breaks = (blank.start() for blank in _BLANK_LINE.finditer(self.text))
        self.blocks = sorted({0, len(found), *(bisect_right(self.starts, at) for at in breaks)})
        self._anchors: dict[int, dict[str, list[int]]] = {}

    def anchored(self, digest: str, passage: Passage) -> list[int]:
        """Where the opening or closing words with this digest begin."""
        size = min(passage.words, _ANCHOR_WORDS)
        if size not in self._anchors:
            index = self._anchors[size] = {}
            for at in range(len(self.words) - size + 1):
                index.setdefault(_digest(self.words[at : at + size]), []).append(at)
        return self._anchors[size].get(digest, [])

    def blocks_of(self, span: range) -> list[range]:
        cuts = [span.start, *(at for at in self.blocks if span.start < at < span.stop), span.stop]
        return list(map(range, cuts, cuts[1:])) if span else []

    def cut(self, span: range) -> str:
        return self.text[self._edge(span.start) : self._edge(span.stop)].strip().rstrip("#> \n")

    def _edge(self, word: int) -> int:
        """Between two words, the first space: closing marks stay with what they close."""
        if word in (0, len(self.words)):
            return word and len(self.text)
        after = self.starts[word - 1] + len(self.words[word - 1])
        between = self.text[after : self.starts[word]]
        space = re.search(r"\n|\s(?=[^\n]*\Z)", between)
        return after + (space.start() if space else len(between))


class _Match:
    """One text against one source's passages."""

    def __init__(self, text: _Text, passages: Sequence[Passage]) -> None:
        self.text, self.passages = text, passages
        self.spans: dict[int, range] = {}
        self.taken = bytearray(len(text.words))
        # Longest first, so that a heading is never found inside a paragraph.
        for index in sorted(range(len(passages)), key=lambda index: -passages[index].words):
            if passages[index].words >= _ANCHOR_WORDS:
                self._take(index, self._exact(passages[index], range(len(text.words))))
        self.same = set(self.spans)
        for index, passage in enumerate(passages):
            if index not in self.spans and passage.paragraph is not None:
                self._take(index, self._by_anchors(passage))
        self.score = sum(self.taken)

    def _take(self, index: int, span: range | None) -> None:
        if span:
            self.spans[index] = span
            self.taken[span.start : span.stop] = b"\1" * len(span)

    def _free(self, span: range) -> bool:
        return self.taken.find(1, span.start, span.stop) < 0

    def _exact(self, passage: Passage, within: range) -> range | None:
        for start in self.text.anchored(passage.opens, passage):
            span = range(start, start + passage.words)
            if start in within and self._free(span) and self._reads_as(passage, span):
                return span
        return None

    def _reads_as(self, passage: Passage, span: range) -> bool:
        return _digest(self.text.words[span.start : span.stop], 16) == passage.digest

    def _gaps(self) -> list[range]:
        return [range(*run.span()) for run in re.finditer(b"\0+", self.taken)]

    def _by_anchors(self, passage: Passage) -> range | None:
        size = min(passage.words, _ANCHOR_WORDS)
        for gap in self._gaps():
            room = range(gap.start, gap.stop - size + 1)
            starts = [at for at in self.text.anchored(passage.opens, passage) if at in room]
            stops = [at + size for at in self.text.anchored(passage.closes, passage) if at in room]
            if starts and stops and starts[0] < stops[-1]:
                return range(starts[0], min(stop for stop in stops if stop > starts[0]))
            if starts:
                return self.text.blocks_of(range(starts[0], gap.stop))[0][: 2 * passage.words]
            if stops:
                return self.text.blocks_of(range(gap.start, stops[0]))[-1][-2 * passage.words :]
        return None

    def _place(self, index: int) -> range:
        """What lies between the nearest neighbours that were found."""
        before = [other for other in self.spans if other < index]
        start = self.spans[max(before)].stop if before else 0
        stop = self.taken.find(1, start)
        return range(start, len(self.taken) if stop < 0 else stop)

    def pieces(self) -> Iterator[Piece]:
        for index, passage in enumerate(self.passages):
            if index not in self.spans and passage.words < _ANCHOR_WORDS:
                self._take(index, self._exact(passage, self._place(index)))
        for index, passage in enumerate(self.passages):
            if index not in self.spans and passage.paragraph is not None:
                blocks = self.text.blocks_of(self._place(index))
                self._take(index, next((b for b in blocks if len(b) * 2 >= passage.words), None))
        placed = [
            (float(block.start), Piece("new", self.text.cut(block)))
            for gap in self._gaps()
            for block in self.text.blocks_of(gap)
        ]
        at = 0.0
        for index, passage in enumerate(self.passages):
            if span := self.spans.get(index):
                at = span.start
                status: Status = "same" if self._reads_as(passage, span) else "changed"
                placed.append((at, Piece(status, self.text.cut(span), passage)))
            elif passage.paragraph is not None:
                placed.append((at + 0.5, Piece("absent", "", passage)))
        return (piece for _, piece in sorted(placed, key=lambda item: item[0]))


def read_copies(folder: Path, sources: Mapping[str, Source]) -> tuple[dict[str, Copy], list[str]]:
    """Each source's best copy in the folder, and a sentence on each file that was not used."""
    if not folder.is_dir():
        raise invalid("adrs", f"{folder} is not a folder")
    best: dict[str, tuple[_Match, str]] = {}
    unused = {}
    for path in sorted(folder.rglob("*")):
        file = path.relative_to(folder)
        if not path.is_file() or any(part.startswith(".") for part in file.parts):
            continue
        try:
            text = _Text(_read(path))
        except ValueError as error:
            unused[str(file)] = str(error)
            continue
        unused[str(file)] = "it is none of the documents"
        for name, source in sources.items():
            match = _Match(text, source.passages)
            # Documents from one site share their boilerplate, so only the body identifies one.
            if any(source.passages[index].paragraph is not None for index in match.spans):
                unused[str(file)] = f"another file is a closer copy of {name}"
                if name not in best or _rank(match) > _rank(best[name][0]):
                    best[name] = match, str(file)
    copies = {name: Copy(file, list(match.pieces())) for name, (match, file) in best.items()}
    used = {copy.file for copy in copies.values()}
    return copies, [f"{file}: {why}" for file, why in unused.items() if file not in used]


def _rank(match: _Match) -> tuple[int, int]:
    return len(match.same), match.score


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise ValueError(f"it is over the limit of {MAX_DOCUMENT_BYTES:,} bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8: save it in that encoding") from None
    except OSError as error:
        raise ValueError(error.strerror) from None
