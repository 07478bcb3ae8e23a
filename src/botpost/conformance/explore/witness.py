"""What really happened, as the providers, the bots and the operator saw it.

The witness reads no table of the spec. It follows moves and their results, and remembers what the
invariants need: what was delivered, what each bot was handed, and what may have reached a provider.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from botpost.conformance.explore.play import Play
from botpost.conformance.explore.states import Content, Move, Name, View, Violation
from botpost.results import Source

_DAY = 86_400
Item = tuple[Name, Content]
"""A source, as a handler was shown it."""


class Wire(NamedTuple):
    """One send: what its bot asked for, and what its provider saw."""

    bot: str
    sources: tuple[Item, ...]
    answers: bool
    """It is a default reply."""
    part: int = 0
    """The part of its latest attempt."""
    open: bool = False
    """That attempt may have arrived."""
    doubt: bool = False
    """An earlier attempt at that part may have, and no Human has said to send it again."""
    earlier: bool = False
    """Something else of it may have."""
    taken: bool = False
    """A receipt, an echo or a Human says that some of it did."""
    aged: bool = False
    """A day has passed since it may have arrived."""
    barred: bool = False
    """The Grant was revoked since it was queued or resent."""
    belied: bool = False
    """The provider echoed it, having said that it did not happen."""

    @property
    def exposed(self) -> bool:
        return self.open or self.doubt or self.earlier

    @property
    def place(self) -> tuple[str, str]:
        return self.sources[-1][0][:2]


class Local(NamedTuple):
    """A message in a Channel."""

    name: Name
    author: str
    mentions: tuple[str, ...]
    root: Name
    hop: int


class Truth(NamedTuple):
    deliveries: frozenset[Move] = frozenset()
    """Those that came under a Grant. Of differing originals, only the first."""
    chosen: frozenset[Name] = frozenset()
    """Messages whose head a Human chose."""
    revoked: frozenset[str] = frozenset()
    suspended: frozenset[str] = frozenset()
    """The accounts that a restore has stopped from sending. They still let messages in."""
    wires: tuple[Wire, ...] = ()
    handed: frozenset[tuple[str, tuple[Item, ...]]] = frozenset()
    """The sources of each bot's running handler."""
    tried: frozenset[tuple[str, Name]] = frozenset()
    """Those that it has tried to answer."""
    left: frozenset[tuple[str, Item]] = frozenset()
    """What a handler saw, and finished without trying to answer."""
    dismissed: frozenset[Name] = frozenset()
    hops: frozenset[tuple[Name, int]] = frozenset()
    """Foreign bots' messages that followed our output."""
    output_hop: int | None = None
    said: tuple[Local, ...] = ()
    woken: frozenset[tuple[str, Local]] = frozenset()
    """The messages of bots that each bot has been handed."""


class Expected(NamedTuple):
    """A message, as the set of its deliveries defines it."""

    original: Move
    state: str
    content: Content
    live_mentions: frozenset[str]


def _outranks(one: Move, other: Move) -> bool:
    versions = one.line.get("version"), other.line.get("version")
    if None in versions:
        return False
    if versions[0] != versions[1]:
        return bool(one.line["version"] > other.line["version"])
    return bool(one.line.get("tiebreak", "") > other.line.get("tiebreak", "") > "")


@lru_cache(maxsize=2**14)
def expected(deliveries: frozenset[Move]) -> dict[Name, Expected]:
    recalled = {move.name for move in deliveries if move.do == "retract"}
    purged = {move.name for move in deliveries if move.do == "purge"}
    found = {}
    for original in sorted((d for d in deliveries if d.do == "message"), key=lambda d: d.live):
        name = original.name
        edits = [
            edit
            for edit in deliveries
            if (edit.do, edit.name, edit.sender) == ("edit", name, original.sender)
            and name._replace(id=edit.line.get("revision_id", "")) not in recalled
        ]
        heads = [edit for edit in edits if not any(_outranks(other, edit) for other in edits)]
        content, *rivals = {head.content for head in heads or [original]}
        state = "retracted" if name in recalled else "conflict" if rivals else "current"
        added = {m for edit in edits if edit.live for m in edit.content[1]} - {*original.content[1]}
        mentions = added.union(original.content[1] if original.live else ())
        found[name] = Expected(
            original, "purged" if name in purged else state, content, frozenset(mentions)
        )
    return found


def _rewired(truth: Truth, send: int, wire: Wire) -> Truth:
    return truth._replace(wires=(*truth.wires[:send], wire, *truth.wires[send + 1 :]))


def _arrived(wire: Wire, part: int) -> Wire:
    return wire._replace(taken=True, earlier=True, doubt=wire.doubt or part == wire.part)


def _echoed(truth: Truth, p: Play) -> Truth:
    send = p.move.line.get("key_of", 0) - 1
    if send < 0 or p.result["outcome"] == "rejected":
        return truth
    wire = truth.wires[send]
    if not wire.part or wire.place != p.move.name[:2]:
        return truth
    return _rewired(truth, send, _arrived(wire, 1)._replace(belied=wire.belied or not wire.exposed))


def _delivered(truth: Truth, p: Play) -> Truth:
    move = p.move
    if move.do == "message" and move.sender == p.tx.directory.binding(move.name.account).self_id:
        return _echoed(truth, p)
    if move in truth.deliveries:
        return truth
    known = expected(truth.deliveries).get(move.name)
    recall = move.do == "retract" and (known or "code" not in p.result)
    if move.name.account in truth.revoked and not recall:
        return truth
    if move.do == "message" and known and known.original.content != move.content:
        return truth
    if move.do == "message" and not known and move.live and truth.output_hop is not None:
        if move.line.get("from_bot"):
            truth = truth._replace(hops=truth.hops | {(move.name, truth.output_hop + 1)})
        else:
            truth = truth._replace(output_hop=None)
    return truth._replace(deliveries=truth.deliveries | {move})


def _attempt(p: Play) -> tuple[int, int, bool]:
    """The number of its send, its part, and whether it is that send's latest."""
    assert p.attempt
    tables, send = p.state.tables, p.attempt.send
    part = tables["attempt"][send, p.attempt.number]["part"]
    latest = tables["intent"][send,]["attempts"] == p.attempt.number
    return list(tables["intent"]).index((send,)), part, latest


def _check_route(truth: Truth, p: Play, send: int) -> None:
    assert p.attempt
    name, route = truth.wires[send].sources[-1][0], p.attempt.outgoing.route
    asked = expected(truth.deliveries)[name].original
    due = (*name, asked.sender, asked.line.get("thread"))
    went = p.attempt.account, route.conversation, route.message, route.sender, route.thread
    if went != due:
        raise Violation("sends_go_where_asked", f"send {send + 1} is for {due}, and goes to {went}")


def _began(truth: Truth, p: Play) -> Truth:
    if p.attempt is None:
        return truth
    (send, part, _), view = _attempt(p), View(p.state)
    wire, account = truth.wires[send], p.attempt.account
    _check_route(truth, p, send)
    if account in truth.revoked or account in truth.suspended or wire.barred:
        raise Violation("no_unauthorized_send", f"send {send + 1} begins after a revocation")
    for name, content in wire.sources:
        gone = view.state_of(name) not in ("current", "conflict")
        if gone or (part == 1 and view.content(name) != content):
            detail = f"send {send + 1} begins, and its source {name} has changed"
            raise Violation("no_outdated_send", detail)
    for number, ahead in enumerate(truth.wires[:send]):
        if ahead.place == wire.place and view.sends[number]["state"] in ("pending", "in-flight"):
            raise Violation("sends_leave_in_order", f"send {send + 1} passes send {number + 1}")
    again = part == wire.part and (wire.open or wire.doubt)
    if again and (
        wire.aged or not p.tx.directory.binding(account).capabilities.idempotency_seconds
    ):
        raise Violation("no_blind_repeat", f"send {send + 1} may have arrived, and begins again")
    earlier = wire.earlier or (wire.exposed and not again)
    wire = wire._replace(part=part, open=True, doubt=again, earlier=earlier, aged=False)
    truth, hops = _rewired(truth, send, wire), dict(truth.hops)
    if not p.setting.world.has_foreign_bots:
        return truth
    return truth._replace(output_hop=max(hops.get(name, 0) for name, _ in wire.sources) + 1)


def _recorded(truth: Truth, p: Play) -> Truth:
    answer = p.move.line.get("provider", "accepted")
    if p.attempt is None or answer in ("timeout", "crash"):
        return truth
    send, part, latest = _attempt(p)
    wire = truth.wires[send]
    if answer == "accepted":
        return _rewired(truth, send, _arrived(wire, part))
    return _rewired(truth, send, wire._replace(open=False)) if latest else truth


def _handed(truth: Truth, bot: str, items: tuple[Item, ...] = ()) -> Truth:
    others = {pair for pair in truth.handed if pair[0] != bot}
    return truth._replace(
        handed=frozenset(others | {(bot, items)} if items else others),
        tried=frozenset(pair for pair in truth.tried if pair[0] != bot),
    )


def _items(p: Play, sources: tuple[Source, ...]) -> tuple[Item, ...]:
    names = View(p.state).names
    return tuple((names[source.id], (source.text, source.mentions)) for source in sources)


def _claimed(truth: Truth, p: Play) -> Truth:
    if p.claim is None:
        return truth
    bot, items = p.claim.bot, _items(p, p.claim.messages)
    names, place = [name for name, _ in items], (p.claim.account or "", p.claim.conversation)
    if strays := [name for name in names if name[:2] != place]:
        raise Violation("sends_go_where_asked", f"a turn in {place} is handed {strays[0]}")
    due = [found for name, found in expected(truth.deliveries).items() if name in names]
    if len({found.original.sender for found in due}) > 1:
        raise Violation("sends_go_where_asked", "two askers share a turn, which has one route")
    new = {(bot, said) for said in truth.said if said.name in names and said.hop} - truth.woken
    roots = {said.root for woken, said in truth.woken if woken == bot}
    if p.tx.policy.wake_once_per_chain and any(said.root in roots for _, said in new):
        raise Violation("turns_are_bounded", f"bots wake {bot} a second time in one chain")
    return _handed(truth._replace(woken=truth.woken | new), bot, items)


def _observed(truth: Truth, p: Play) -> Truth:
    if "code" in p.result:
        return truth
    # A source that is left out of the new list is still the turn's, until it is withdrawn.
    fresh, view = dict(_items(p, p.handler().sources)), View(p.state)
    before = dict(truth.handed)[p.move.bot]
    kept = [item for item in before if view.state_of(item[0]) in ("current", "conflict")] or before
    return _handed(truth, p.move.bot, tuple((name, fresh.get(name, old)) for name, old in kept))


def _check_claim(p: Play) -> None:
    if p.move.line.get("earlier") and "code" not in p.result:
        raise Violation("one_reply_per_slot", "a handler acts after another has taken its place")


def _spoke(truth: Truth, p: Play) -> Truth:
    """A message has come into a Channel, if there is one more."""
    if len(p.state.tables["placement"]) == len(truth.said):
        return truth
    sources = dict(truth.handed).get(p.move.bot, ()) if p.move.do != "say" else ()
    parents = [said for said in truth.said if any(said.name == name for name, _ in sources)]
    parent = max(parents, key=lambda said: (said.hop, int(said.name.id)), default=None)
    channel = parent.name.conversation if parent else p.move.line["channel"]
    name = Name("", channel, str(len(truth.said) + 1))
    cause = (parent.root, parent.hop + 1) if parent else (name, 0)
    author = p.move.line.get("human", p.move.bot)
    return truth._replace(said=(*truth.said, Local(name, author, p.move.content[1], *cause)))


def _replied(truth: Truth, p: Play) -> Truth:
    _check_claim(p)
    bot, line = p.move.bot, p.move.line
    # These refusals tell the handler that the fault is its own.
    if p.result.get("code") in ("reply-exists", "too-long", "turn-expired"):
        return truth
    named = tuple(i for i in dict(truth.handed)[bot] if line.get("to") in (None, i[0].id))
    if len(p.state.tables["intent"]) > len(truth.wires):
        wire = Wire(bot, named, "slot" not in line)
        wire = wire if wire.place[0] else _arrived(wire, 1)
        truth = _spoke(truth._replace(wires=(*truth.wires, wire)), p)
    if "slot" in line:
        return truth
    return truth._replace(tried=truth.tried | {(bot, name) for name, _ in named})


def _finished(truth: Truth, p: Play) -> Truth:
    _check_claim(p)
    if "code" in p.result:
        return truth
    bot, succeeded = p.move.bot, p.move.do == "finish" and not p.move.line.get("failed")
    seen = dict(truth.handed).get(bot, ()) if succeeded else ()
    left = {(bot, item) for item in seen if (bot, item[0]) not in truth.tried}
    return _handed(truth._replace(left=truth.left | left), bot)


def _resolved(truth: Truth, p: Play) -> Truth:
    line = p.move.line
    if "code" in p.result:
        return truth
    if "intent" not in line:
        return truth._replace(chosen=truth.chosen | {p.move.name})
    wire = truth.wires[send := line["intent"] - 1]
    if line["as"] == "resend":
        wire = wire._replace(
            open=False, doubt=False, earlier=wire.exposed, aged=False, barred=False
        )
    elif line["as"] == "confirm":
        wire = _arrived(wire, wire.part)
    return _rewired(truth, send, wire)


def _dismissed(truth: Truth, p: Play) -> Truth:
    return (
        truth if "code" in p.result else truth._replace(dismissed=truth.dismissed | {p.move.name})
    )


def _revoked(truth: Truth, p: Play) -> Truth:
    accounts = {p.move.name.account} if p.move.do == "revoke" else {*p.setting.accounts}
    wires = tuple(w._replace(barred=w.barred or w.place[0] in accounts) for w in truth.wires)
    if p.move.do == "revoke":
        return truth._replace(wires=wires, revoked=truth.revoked | accounts)
    return truth._replace(wires=wires, suspended=frozenset(accounts))


def _restored(truth: Truth, p: Play) -> Truth:
    account = {p.move.name.account}
    return truth._replace(revoked=truth.revoked - account, suspended=truth.suspended - account)


def _waited(truth: Truth, p: Play) -> Truth:
    if p.move.line["seconds"] < _DAY:
        return truth
    wires = tuple(wire._replace(aged=wire.open or wire.doubt) for wire in truth.wires)
    return truth._replace(wires=wires, output_hop=None)


FOLLOWERS: dict[str, Callable[[Truth, Play], Truth]] = {
    **dict.fromkeys(("message", "edit", "retract"), _delivered),
    **dict.fromkeys(("say", "send"), _spoke),
    **dict.fromkeys(("finish", "release", "stop"), _finished),
    **dict.fromkeys(("revoke", "restore_backup"), _revoked),
    "turn": _claimed,
    "observe": _observed,
    "reply": _replied,
    "begin": _began,
    "record": _recorded,
    "dispatch": lambda truth, p: _recorded(_began(truth, p), p),
    "resolve": _resolved,
    "dismiss": _dismissed,
    "purge": lambda truth, p: truth._replace(deliveries=truth.deliveries | {p.move}),
    "restore": _restored,
    "wait": _waited,
}
"""For each kind of step, the truth after it. One that sees a forbidden step raises."""
