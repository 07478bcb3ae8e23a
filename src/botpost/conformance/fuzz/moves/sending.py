"""The outbox at work, with a provider that fails in every way, and the passing of time."""

from botpost.conformance.fuzz.generator import ANSWERS, Generator, Line, Lines, move
from botpost.conformance.fuzz.moves import bots, providers
from botpost.conformance.fuzz.situation import Situation
from botpost.conformance.oracle import outbox


def _answer(p: Generator) -> Line:
    line: Line = {"provider": p.random.choices(ANSWERS, p.answers)[0]}
    if line["provider"] == "accepted" and p.chance(0.7):
        line["id"] = providers.output_id(p)
    if line["provider"] == "not-sent" and p.often("retry-after"):
        line["retry_after"] = p.any(0.5, 30, 90)
    return line


def _make_due(p: Generator) -> Lines:
    w = p.world
    if not any(send.state in outbox.UNFINISHED for send in w.sends[-3:]) and p.chance(0.8):
        yield from bots.reply(p)
    later = [send.due - w.now for send in w.sends if send.due and send.due > w.now]
    if later and p.chance(0.7):
        yield {"do": "wait", "seconds": min(later) - p.any(0, 0, 0, 0.25)}
    for account in w.declared:
        yield from providers.lease(p, account)


@move("outbox", 1)
def dispatch(p: Generator) -> Lines:
    yield from _make_due(p)
    yield {"do": "dispatch", **_answer(p)}


@move("outbox", 0.25)
def dispatch_slowly(p: Generator) -> Lines:
    """Something happens between an upload and the send."""
    yield from _make_due(p)
    about, revoke = providers.target(p), {"do": "revoke", "account": p.account().name}
    edit, wait = providers.edit_of(p, about), {"do": "wait", "seconds": p.any(16, 59, 61)}
    meanwhile = p.any([], [edit], [{"do": "retract", **about}], [revoke], [wait], [wait])
    answer = {"provider": "crash"} if p.chance(0.2) else _answer(p)
    yield {"do": "dispatch", "preparing": meanwhile, **answer}


@move("outbox", 0.45)
def begin_or_record(p: Generator) -> Lines:
    unrecorded = [n for n, attempt in enumerate(p.world.begun, 1) if not attempt.recorded]
    if unrecorded and p.chance(0.5):
        yield from _record(p, p.any(*unrecorded, *unrecorded, len(p.world.begun)))
    else:
        yield from _make_due(p)
        yield {"do": "begin", "account": p.account().name}


def _record(p: Generator, attempt: int) -> Lines:
    if (answer := _answer(p))["provider"] != "crash":
        yield {"do": "record", "attempt": attempt, **answer}


@move("outbox", 0.2)
def overtake(p: Generator) -> Lines:
    """An attempt's owner falls silent, and its answer comes late, perhaps after another attempt."""
    yield from _make_due(p)
    w, begin = p.world, {"do": "begin", "account": p.account().name}
    yield begin
    if silent := len(w.begun):
        yield {"do": "wait", "seconds": w.policy.attempt_seconds}
        nth = w.sends.index(w.begun[-1].part.send) + 1
        yield {
            "do": "resolve",
            "intent": nth,
            "as": p.any("resend", "resend", "confirm", "abandon"),
        }
        yield from p.some([begin], 0.7)
        yield from _record(p, silent)


@move("outbox", 0.4)
def crowded_conversation(p: Generator) -> Lines:
    """Several sends share a conversation, and those that drop out of its order come back."""
    d = Situation(p)
    for _ in range(p.any(2, 3)):
        yield from d.run([d.arrive], [d.answer])
        d.follow()
    for _ in range(p.any(4, 6, 8)):
        answer = p.any("accepted", "not-sent", "not-sent", "rejected", "timeout")
        yield p.any(*[{"do": "dispatch", "provider": answer}] * 5, {"do": "begin", **d.via})
        for nth, send in [*enumerate(p.world.sends, 1)][-3:]:
            if send.state in ("unknown", "failed") and p.chance(0.5):
                yield {"do": "resolve", "intent": nth, "as": p.any("resend", "resend", "confirm")}
        yield from p.some([{"do": "wait", "seconds": 1}], 0.2)


@move("time", 0.7)
def wait(p: Generator) -> Lines:
    seconds = p.any(1, 1, 2, 5, 5, 14, 15, 29, 30, 59, 60, 60, 100, 599, 601)
    yield {"do": "wait", "seconds": seconds} | ({"sweep": False} if p.chance(0.25) else {})


@move("time", 0.25)
def wait_days(p: Generator) -> Lines:
    yield {"do": "wait", "seconds": 86_400 * p.any(1, 1, 1, 7) + p.any(-1, 0, 1)}


@move("time", 0.25)
def restart(p: Generator) -> Lines:
    if p.chance(0.3):  # it costs as much as ten other steps
        yield {"do": "restart"}


@move("time")
def recover(p: Generator) -> Lines:
    yield from p.some([{"do": "wait", "seconds": p.any(4, 5)}])
    yield {"do": "recover"}
