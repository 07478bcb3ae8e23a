"""Lay a machine out for drawing: a line for each state, and a row for each rule that moves.

Fifteen states with seventy arrows make a tangle as boxes, whatever lays them out. On a grid no
two arrows cross, and each has its own label.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from botpost.conformance.review.book import moves
from botpost.statemachines.loader import Table

ROW = 24
HEAD = 40
_LETTER = 6.7
"""The width of a letter in the drawing's 11-pixel monospace."""
_PADDING = 12


class Column(NamedTuple):
    state: str
    x: int
    width: int


class Arrow(NamedTuple):
    name: str
    y: int
    sources: list[int]
    target: int


class Band(NamedTuple):
    event: str
    y: int
    arrows: list[Arrow]


@dataclass(frozen=True, slots=True)
class Drawing:
    columns: list[Column]
    bands: list[Band]
    rule_x: int
    width: int
    height: int


def _width(*labels: str) -> int:
    return round(max(map(len, labels), default=0) * _LETTER) + _PADDING


def draw(table: Table) -> Drawing:
    changes = list(moves(table))
    rule_x = _width(*(move.event for move in changes)) + _PADDING
    x = rule_x + _width(*(move.name for move in changes))
    columns = {}
    for state in table.states:
        width = _width(state)
        columns[state] = Column(state, x + width // 2, width)
        x += width + (4 if len(table.states) > 8 else 32)
    bands, y = [], HEAD
    for event, own in groupby(changes, lambda move: move.event):
        arrows = [
            Arrow(
                move.name,
                y + ROW * row + ROW // 2,
                [columns[state].x for state in move.sources],
                columns[move.target].x,
            )
            for row, move in enumerate(own)
        ]
        bands.append(Band(event, y, arrows))
        y += ROW * len(arrows)
    return Drawing(list(columns.values()), bands, rule_x, x, y + HEAD)
