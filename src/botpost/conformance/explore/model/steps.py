"""Scenario steps, played on the model. Each gives the result that the store must give."""

from collections.abc import Callable, Sequence

from botpost.conformance.explore.model import attention, echoes, outbox, revisions, turns
from botpost.conformance.explore.model.state import (
    Attempt,
    Impossible,
    Model,
    Move,
    Refusal,
    Setting,
    text_of,
)
from botpost.conformance.explore.worlds import Line
from botpost.policy import Policy
from botpost.provider import Capabilities
from botpost.statemachines import sending
from botpost.statemachines.compiler import Step

DAY = 86_400

Player = Callable[[Model, Move], Line]
PLAYERS: dict[str, Player] = {}

_EVENTS = {"not-sent": "not_sent", "rejected": "rejected", "timeout": "ambiguous"}


def setting(opening: Sequence[Line], moves: Sequence[Line]) -> Setting:
    steps = {line["do"]: line for line in opening}
    account = steps["account"]
    return Setting(
        bot=steps["bot"]["bot"],
        self_id=account["self"],
        order=account.get("order", "version"),
        context=account.get("context", False),
        capabilities=Capabilities(**account.get("capabilities", {})),
        policy=Policy(**steps.get("policy", {}).get("policy", {})),
        overlapping=any("attempt" in line for line in moves),
    )


def plays(*names: str) -> Callable[[Player], Player]:
    def register(player: Player) -> Player:
        PLAYERS.update(dict.fromkeys(names, player))
        return player

    return register


# Set-up, authority and time.


def _change_grants(m: Model, event: str, kinds: int) -> Line:
    """The first `kinds` of the Grants: to receive, and to post."""
    grants = list(m.grants)
    for kind in range(kinds):
        step = m.decide(f"grant.{event}", grants[kind], cover="open")
        grants[kind] = step.target
        if kind == 0 and "new_revision" in step.effects:
            m.sends = [send._replace(authorized=False) for send in m.sends]
    m.grants = tuple(grants)
    return {}


@plays("bot", "policy")
def _declare(_m: Model, _move: Move) -> Line:
    return {}


@plays("account", "restart")
def _start_up(m: Model, _move: Move) -> Line:
    return _change_grants(m, "grant", 1)


@plays("revoke", "restore")
def _authority(m: Model, move: Move) -> Line:
    return _change_grants(m, move.do, 2)


def _sweep(m: Model) -> None:
    for number in [n for n, send in enumerate(m.sends) if send.deadline == 0]:
        outbox.fire(m, number, "timeout", repeat=outbox.repeat(m, number))
    for message in [i for i, echo in m.echoes.items() if echo.deadline == 0]:
        echoes.fire(m, message, "expire")
    if m.turn and m.turn.state == "running" and m.turn.due == 0:
        turns.setback(m, "lapse")


def _a_day_passes(m: Model) -> None:
    m.output_hop = None
    m.echoes = {i: e._replace(deadline=e.deadline and 0) for i, e in m.echoes.items()}
    for number in range(len(m.sends)):
        progress = outbox.progress(m, number)
        progress.expires_at = 0
        if m.setting.capabilities.idempotency_seconds:
            progress.doubted_at = None if progress.doubted_at is None else -DAY
            outbox.update(m, number, attempted_at=-DAY)
        outbox.update(m, number, progress=outbox.frozen(progress))


@plays("wait")
def _wait(m: Model, move: Move) -> Line:
    seconds = move.line["seconds"]

    def left(timer: float | None) -> float | None:
        return 0 if timer and timer <= seconds else timer

    if m.turn and m.turn.due is not None:
        overdue = m.turn.state == "running" and seconds > m.turn.due
        m.turn = m.turn._replace(due=left(m.turn.due), overdue=overdue)
    for number, send in enumerate(m.sends):
        if send.due or send.deadline:
            outbox.update(m, number, due=left(send.due), deadline=left(send.deadline))
    if seconds >= DAY:
        _a_day_passes(m)
    if move.line.get("sweep", True):
        _sweep(m)
    return {}


# What the provider delivers.


def _woke(m: Model) -> list[str]:
    return [m.setting.bot] if m.woke else []


def _own_message(m: Model, move: Move) -> Step:
    nth, number = move.line.get("key_of"), move.line.get("part", 1)
    ours = nth and m.sends[nth - 1].attempted >= number
    part = (nth - 1, number) if nth else None
    return echoes.fire(m, move.id, "echo", part, key="attempted" if ours else "none")


@plays("message", "edit", "retract")
def _deliver(m: Model, move: Move) -> Line:
    if move.line.get("key_of", 0) > len(m.sends):
        raise Impossible
    stored = move.do == "retract" and (move.id in m.chains or revisions.edited_by(m, move.id))
    gate = m.decide(
        "ingress.event",
        shape="sound",
        authority="granted" if m.granted else "restored" if m.suspended else "revoked",
        target="stored" if stored else "other",
    )
    if gate.outcome != "pass":
        return {"outcome": "rejected", "code": gate.outcome}
    if move.do == "edit":
        step = revisions.edit(m, move)
    elif move.do == "retract":
        step = revisions.retract(m, move)
    elif move.sender == m.setting.self_id:
        step = _own_message(m, move)
    else:
        step = revisions.original(m, move)
    if step.refusal and move.do != "message":
        return {"outcome": "rejected", "code": step.refusal}
    return {"outcome": step.outcome, "woke": _woke(m)}


# Turns.


@plays("turn")
def _turn(m: Model, _move: Move) -> Line:
    if not turns.claim(m):
        return {"outcome": "idle"}
    turn = turns.latest(m)
    result: Line = {"outcome": "started", "texts": [text_of(i.observed) for i in turn.sources]}
    if len(turn.context) < 2:  # the model keeps no dates to order more by
        result["context"] = [text_of(item.observed) for item in turn.context]
    return result


@plays("reply")
def _reply(m: Model, move: Move) -> Line:
    to = move.line.get("to")
    ties = tuple(item for item in turns.latest(m).sources if to in (None, item.message))
    if not ties or to in turns.latest(m).unlisted:
        raise Impossible
    turns.act(m)
    outcome, code = outbox.queue(m, move.content, ties, move.line.get("slot", "default"))
    return {"outcome": outcome, "code": code} if code else {"outcome": outcome}


@plays("observe")
def _observe(m: Model, _move: Move) -> Line:
    return {"texts": [text_of(content) for content in turns.observe(m)]}


@plays("finish", "renew", "release")
def _end_or_renew(m: Model, move: Move) -> Line:
    turns.act(m)
    if move.line.get("failed"):
        turns.setback(m, "fail")
    else:
        turns.fire(m, move.do)
    return {"outcome": {"finish": "finished", "renew": "renewed", "release": "released"}[move.do]}


@plays("stop")
def _stop(m: Model, _move: Move) -> Line:
    turns.fire(m, "stop")
    return {"outcome": "stopped"}


# Attempts.


def _sent(m: Model, attempt: Attempt | None) -> Line:
    return {"sent": attempt and m.sends[attempt.send].texts[attempt.part - 1]}


def _begin(m: Model) -> Attempt | None:
    _sweep(m)
    attempt = m.attempt = outbox.begin(m)
    if attempt:
        if m.last_attempt and m.last_attempt.send == attempt.send:
            m.last_attempt = m.last_attempt._replace(latest=False)
        if isinstance(m.first_attempt, Attempt) and m.first_attempt.send == attempt.send:
            m.first_attempt = m.first_attempt._replace(latest=False)
    return attempt


def _record(m: Model, attempt: Attempt, answer: str) -> None:
    send, part, latest = attempt
    if answer == "accepted":
        m.spelled = {"id": echoes.native_id((send, part))}
        echoes.fire(m, m.spelled["id"], "receipt", (send, part))
    if answer in ("accepted", "acknowledged"):
        outbox.delivered(m, send, part)
        return
    facts = {
        "attempt": "latest" if latest else "earlier",
        "tries": sending.tries(outbox.progress(m, send), m.policy),
        "repeat": outbox.repeat(m, send),
    }
    if outbox.fire(m, send, _EVENTS[answer], **facts).acts:
        outbox.review(m, send)


@plays("begin")
def _leave_in_flight(m: Model, _move: Move) -> Line:
    if attempt := _begin(m):
        if m.setting.overlapping and m.first_attempt is None:
            m.first_attempt, m.last_attempt = attempt, None
        else:
            m.last_attempt = attempt
    return _sent(m, attempt)


@plays("record")
def _record_result(m: Model, move: Move) -> Line:
    """With `attempt = 1`, the first attempt's result. Without, that of the latest other one."""
    first = "attempt" in move.line
    attempt = m.first_attempt if first else m.last_attempt
    if not isinstance(attempt, Attempt):
        raise Impossible
    if first:
        m.first_attempt = False
    else:
        m.last_attempt = None
    m.attempt = attempt
    _record(m, attempt, move.line.get("provider", "accepted"))
    return {"state": m.sends[attempt.send].state}


@plays("dispatch")
def _dispatch(m: Model, move: Move) -> Line:
    answer = move.line.get("provider", "accepted")
    if attempt := _begin(m):
        if answer == "crash":
            _start_up(m, move)
        else:
            _record(m, attempt, answer)
    return _sent(m, attempt)


# An operator's decisions, and what can be looked at.


def _linked(m: Model, move: Move) -> None:
    if m.chain(move.id).original is None:
        raise Impossible


def _resolve_send(m: Model, send: int, decision: str) -> Line:
    if send >= len(m.sends):
        raise Impossible
    if decision == "resend":
        outbox.update(m, send, authorized=True)  # it rests on today's authority
    verdict, progress = outbox.fence(m, send), outbox.progress(m, send)
    facts = {
        "part": sending.part(progress, progress.part),
        "slot": "other" if set(outbox.holders(m, send)) - {None, send} else "free",
        "fence": verdict.outcome,
    }
    step = outbox.fire(m, send, decision, **facts)
    if step.refusal or step.outcome == "fenced":
        raise Refusal(step.refusal or verdict.refusal or verdict.outcome)
    return {"outcome": "resolved", "state": m.sends[send].state}


@plays("resolve")
def _resolve(m: Model, move: Move) -> Line:
    if "intent" in move.line:
        return _resolve_send(m, move.line["intent"] - 1, move.line["as"])
    _linked(m, move)
    step = revisions.choose(m, move)
    if step.refusal:
        raise Refusal(step.refusal)
    return {"outcome": step.outcome, "woke": _woke(m)}


@plays("requeue", "dismiss")
def _decide_attention(m: Model, move: Move) -> Line:
    if move.id not in m.attention:
        raise Impossible
    attention.fire(m, move.id, move.do, source=m.chains[move.id].standing)
    return {"outcome": "resolved"}


@plays("purge")
def _purge(m: Model, move: Move) -> Line:
    if move.id not in m.chains:
        raise Impossible
    revisions.fire(m, revisions.Arrival(move.id, move), "purge")
    return {"outcome": "purged"}


@plays("restore_backup")
def _assume_restored(m: Model, _move: Move) -> Line:
    for number, send in enumerate(m.sends):
        if send.state in ("pending", "in-flight", "unknown"):
            outbox.fire(m, number, "restore")
    for message in sorted(m.attention, key=lambda message: m.chains[message].place):
        if m.attention[message] in ("waiting", "held", "claimed"):
            attention.fire(m, message, "restore")
    if m.turn and m.turn.state in turns.LIVE:
        turns.fire(m, "stop")
    m.wakeup, m.paused = None, True
    return _change_grants(m, "suspend", 2)


@plays("pause")
def _pause(m: Model, move: Move) -> Line:
    m.paused = move.line.get("on", True)
    return {}


@plays("show")
def _show(m: Model, move: Move) -> Line:
    _linked(m, move)
    chain = m.chains[move.id]
    text = text_of(chain.content) if chain.state == "current" else None
    return {"state": chain.state, "text": text}


@plays("outbox")
def _outbox(m: Model, _move: Move) -> Line:
    return {"states": [send.state for send in m.sends]}
