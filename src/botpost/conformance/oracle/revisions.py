"""A message's content, worked out afresh from the set of its deliveries (rulings 9 to 13)."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Content(NamedTuple):
    text: str
    mentions: frozenset[str] = frozenset()
    files: tuple[tuple[str, str], ...] = ()


class Edit(NamedTuple):
    """Two deliveries of one edit are equal."""

    sender: str
    content: Content
    marker: float | None
    """Its version or its time, whichever the account orders by."""
    tiebreak: str | None
    id: str | None

    def outranks(self, other: "Edit") -> bool:
        if self.marker is None or other.marker is None:
            return False
        if self.marker == other.marker and self.tiebreak and other.tiebreak:
            return self.tiebreak > other.tiebreak
        return self.marker > other.marker


@dataclass(eq=False)
class Chain:
    author: str | None = None
    original: Content | None = None
    edits: list[Edit] = field(default_factory=list)
    """A set. It is a list only so that a Human is shown rivals in a steady order."""
    withdrawn: set[Edit] = field(default_factory=set)
    fileless: set[Edit] = field(default_factory=set)
    """Those that state no files, and so keep the original's."""
    selections: list[tuple[Edit, set[Edit]]] = field(default_factory=list)
    """What a fetch or a Human selected, with the edits known then, which it overrules."""
    retracted: bool = False
    purged: bool = False

    def counts(self, edit: Edit) -> bool:
        return edit.sender == self.author and edit not in self.withdrawn

    def select(self, edit: Edit) -> None:
        self.edits = [edit, *(known for known in self.edits if known != edit)]
        self.selections.append((edit, set(self.edits[1:])))

    def heads(self) -> list[Edit]:
        overruled = next((rest for e, rest in self.selections[::-1] if self.counts(e)), set())
        standing = [e for e in self.edits if self.counts(e) and e not in overruled]
        return [e for e in standing if not any(other.outranks(e) for other in standing)]

    def said(self, edit: Edit) -> Content:
        kept = self.original.files if self.original and edit in self.fileless else None
        return edit.content._replace(files=kept) if kept else edit.content

    def contents(self) -> set[Content]:
        """One if it is current, several if it is in conflict, and otherwise none."""
        if self.original is None or self.gone:
            return set()
        return set(map(self.said, self.heads())) if self.edited else {self.original}

    @property
    def edited(self) -> bool:
        return bool(self.edits) and any(map(self.counts, self.edits))

    @property
    def gone(self) -> bool:
        return self.retracted or self.purged

    @property
    def content(self) -> Content | None:
        """None unless it is current."""
        found = self.contents()
        return found.pop() if len(found) == 1 else None

    @property
    def text(self) -> str | None:
        content = self.content
        return content.text if content else None

    @property
    def state(self) -> str:
        if self.purged:
            return "purged"
        if self.original is None:
            return "tombstone" if self.retracted else "unresolved"
        if self.retracted:
            return "retracted"
        return "current" if self.content else "conflict"

    def files(self) -> dict[str, str]:
        return dict(self.content.files) if self.content else {}

    def summary(self) -> list[str]:
        contents = self.contents()
        if len(contents) == 1:
            return ["current", contents.pop().text]
        return [self.state, *sorted({content.text for content in contents})]
