"""Each machine alone, with any facts: which of its states can be reached at all."""

from botpost.statemachines.loader import Table


def reachable(table: Table) -> set[str]:
    rules = [rule for rules in table.on.values() for rule in rules.values() if not rule.never]
    found, frontier = {table.initial}, {table.initial}
    while frontier:
        leaving = (rule for rule in rules if frontier.intersection(rule.sources or table.states))
        frontier = {rule.to for rule in leaving if rule.to} - found
        found |= frontier
    return found
