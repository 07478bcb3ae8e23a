"""Moves that walk a message into a rare situation, and let random troubles meet it there."""

from functools import partial

from botpost.conformance.fuzz.generator import Generator, Line, Lines, move
from botpost.conformance.fuzz.situation import Situation, Stage


def _with_a_past(d: Situation, past: str) -> Lines:
    """Queue a reply, and give it one of the pasts that the outbox tells apart."""
    needs: Line = {"idempotency_seconds": d.p.any(0, 600, 600)} if past == "doubtful" else {}
    needs |= {"text": {"size": 16}} if past == "partial" or d.p.chance(0.2) else {}
    yield from d.able(edits="supported", **needs)
    yield from d.arrive_in_company()
    yield from d.answer("several words, and several more of them" if "text" in needs else "done")
    if past == "doubtful" and d.p.chance(0.3):
        yield from d.run([d.begin], [partial(d.wait, d.w.policy.attempt_seconds)])
    elif past != "clean":
        yield from d.attempt({"retried": "not-sent", "partial": "accepted"}.get(past, "timeout"))
    if past == "resent":
        yield from d.resolve("resend")


@move("outbox", 0.5)
def troubled_send(p: Generator) -> Lines:
    d = Situation(p)
    confirm, resend, abandon = (
        partial(d.resolve, word) for word in ("confirm", "resend", "abandon")
    )
    barred = partial(d.barred, partial(d.run, [d.nothing, d.edit], [d.begin]))
    troubles: Stage = [*d.changes(), d.attempt, d.exhaust, barred, barred, d.expire, abandon]
    troubles += [
        d.interrupt,
        d.interrupt,
        partial(d.in_flight, d.echo),
        partial(d.attempt, "rejected"),
    ]
    answer_anew = partial(d.run, [d.edit], [d.answer], [resend])
    sequels: Stage = [d.echo, d.echo, d.attempt, resend, answer_anew, confirm, abandon]
    troubles += [d.conflict]
    yield from _with_a_past(d, p.any("clean", "retried", "doubtful", "resent", "partial"))
    yield from d.run(troubles, sequels, [d.nothing, *troubles, d.echo])


@move("outbox", 0.4)
def troubled_attempt(p: Generator) -> Lines:
    d = Situation(p)
    yield from _with_a_past(d, past := p.any("clean", "clean", "doubtful", "partial"))
    if past == "partial" and p.chance(0.4):  # the echo of a part that is already settled
        yield from d.attempt("timeout")
        yield from d.run([partial(d.resolve, "confirm"), d.nothing], [partial(d.echo, 1)])
    elif past == "partial":
        yield from d.run([d.edit, d.conflict], [d.lose_lease, d.lose_lease, d.attempt])
    elif past == "clean" and p.chance(0.3):  # it ends unsent, and then proves to have left
        yield from d.run([d.exhaust, partial(d.attempt, "not-sent")], d.changes(), [d.echo])
        return
    yield from d.in_flight(p.any(*d.changes(), d.edit, d.conflict, d.overtake, d.overtake, d.echo))
    yield from d.run([d.nothing, d.echo])


@move("outbox", 0.25)
def barred_send(p: Generator) -> Lines:
    d = Situation(p)
    answer_anew = partial(d.run, [d.edit], [d.answer], [partial(d.resolve, "resend")])
    yield from _with_a_past(d, p.any("clean", "clean", "partial"))
    yield from d.barred(d.begin)
    yield from d.run([answer_anew, partial(d.resolve, "resend"), d.echo])


@move("provider", 0.5)
def troubled_chain(p: Generator) -> Lines:
    d = Situation(p, **p.any({}, {"direct": False}))
    revisions: Stage = [
        d.edit,
        d.conflict,
        d.conflict,
        d.converge,
        d.converge,
        d.restate,
        d.restate,
        d.withdraw,
    ]
    sequels: Stage = [d.withdraw, d.withdraw, d.choose, d.refresh, d.mention_from_history, d.arrive]
    yield from d.run([d.arrive, d.arrive, d.nothing], revisions, sequels, sequels)
    yield from d.run([d.retract, d.purge, d.conflict], [*sequels, d.purge])


@move("provider", 0.4)
def troubled_message(p: Generator) -> Lines:
    d = Situation(p)
    parked_in_conflict = partial(d.run, [d.conflict], [d.restore_backup], [d.decide])
    sequels: Stage = [d.decide, d.decide, d.reply, d.reply, d.file_away, d.mention]
    yield from d.run(
        [d.arrive_in_company, d.arrive_in_company, d.file_away],
        [d.nothing, d.claim, d.claim, d.park],
    )
    yield from d.run([*d.changes(), d.conflict, parked_in_conflict, d.file_away], sequels, sequels)


@move("operator", 0.2)
def conflict_while_set_aside(p: Generator) -> Lines:
    d = Situation(p)
    yield from d.run([partial(d.run, [d.arrive], [d.park]), d.file_away], [d.conflict])
    yield p.any({"do": "requeue"}, {"do": "requeue"}, {"do": "dismiss"}) | d.about
    yield from d.run([d.choose, d.edit])


@move("bot", 0.4)
def troubled_context(p: Generator) -> Lines:
    """An item changes, or grows old, on its way to being settled."""
    d = Situation(p)
    if p.chance(0.25):  # an echo shows that a reply to the earlier text did leave
        yield from d.run(
            [d.arrive], [d.answer], [partial(d.attempt, "not-sent")], [d.edit], [d.echo]
        )
    else:
        yield from d.run([d.arrive], [d.sent], [d.edit])
    change = p.delivered[-1] | {"text": "changed again", "version": 9, "at": 9}
    yield from p.some([{"do": "wait", "seconds": p.world.policy.context_kept_seconds + 1}], 0.3)
    recall: Line = {"do": "retract", **d.about}
    d.follow()
    yield from d.run([d.arrive], [d.answer, d.answer, partial(d.run, [d.claim], [d.reply])])
    yield from p.some([p.any(change, change, recall)], 0.5)
    yield from d.attempt(answer := p.any("accepted", "timeout", "rejected"))
    yield from d.resolve("confirm") if answer == "timeout" else d.echo()


@move("provider", 0.45)
def overtaken_receipt(p: Generator) -> Lines:
    """Our output is revised, answered or seen elsewhere, before or after its receipt comes."""
    d = Situation(p)
    other = next((account for account in p.world.declared if account is not d.account), d.account)
    yield from d.run([d.arrive], [d.answer], [d.begin])
    about = d.place | {"id": d.out}
    heard, ours = d.original | about, {"sender": d.account.self_id}
    edit: Line = {"do": "edit", **about, **ours, "version": 1}
    answer = heard | {"id": p.new_id(), "reply_to": d.out, "direct": False}
    sibling = heard | ours | {"account": other.name}
    stories: list[list[Line]] = [
        [edit], *[[edit, edit | {"text": "rival"}]] * 2, [{"do": "retract", **about}], [heard],
        [heard | ours], [sibling], [sibling, sibling | {"id": p.new_id()}], [answer],
        [answer, {"do": "retract", **d.place, "id": answer["id"]}],
    ]  # fmt: skip
    receipt: list[Line] = [{"do": "record", "id": d.out}]
    for story in p.random.sample([receipt, *p.random.sample(stories, 2)], 3):
        yield from story


@move("bot", 0.4)
def troubled_file(p: Generator) -> Lines:
    size = p.any(5, 5, min(p.world.policy.max_file_bytes + 1, 100))
    d = Situation(p, files=[{"id": "f1", "name": "a.txt", "size": size}])
    file = {**d.place, "of": d.about["id"], "file": "f1"}
    download: Line = {"do": "download", **file}
    save: Line = {"do": "save", **d.bot, **file}

    def acquire() -> Lines:
        during = p.any([], [], [download], [{"do": "wait", "seconds": 60}, download])
        yield p.any(save, save, download, download | {"impostor": True}) | {"during": during}

    def use() -> Lines:
        yield from acquire()
        yield {"do": "import", **d.bot, "path": "r1", "size": p.any(0, 4, size, size)}
        yield {"do": "reply", **d.bot, "selection": "r1"}

    def change_workspace() -> Lines:
        for action in p.any(["withhold"], ["grant"], ["grant", "revoke"]):
            yield {"do": "workspace", **d.bot, "as": action, "write": p.chance(0.3)}
        yield save

    def crash() -> Lines:
        yield download | {"provider": "crash"}
        yield {"do": "wait", "seconds": p.any(1, 60)}
        yield from d.claim()
        yield p.any(download, {"do": "import", **d.bot, "path": "r1"}, {"do": "purge", **d.about})

    def tamper() -> Lines:
        change: Line = {"delete": True} if p.chance(0.5) else {"resize": 3}
        yield from (download, {"do": "stored", **change}, download)

    troubles: Stage = [
        d.conflict,
        d.retract,
        partial(d.edit, files=[]),
        d.edit,
        tamper,
        tamper,
        crash,
    ]
    troubles += [partial(d.run, [acquire], [d.purge])] + [
        change_workspace,
        partial(d.barred, use),
    ] * 3
    yield from d.run([d.arrive], [d.claim], troubles, [use], [d.nothing, d.attempt])


@move("bot", 0.3)
def troubled_retry(p: Generator) -> Lines:
    """A try acts and ends, and its sources change before, during or after that."""
    d = Situation(p)
    acts: list[Line] = [{"do": "once"}, {"do": "reply", "text": "on it", "slot": "note"}]
    acts += [{"do": "post", "by": "turn", **d.place, "text": "news"}]
    acts += [{"do": "send", "channel": channel, "text": "news"} for channel in p.channels]

    def act() -> Lines:
        yield from (line | d.bot for line in p.some(acts, 0.7))

    def observe() -> Lines:
        yield from d.run(d.changes())
        yield {"do": "observe", **d.bot}

    yield {"do": "grant", **d.via, "service": True}
    yield from d.run(
        [d.arrive_in_company], [d.claim], [act], [d.nothing, observe], [act, d.nothing]
    )
    ends: list[Line] = [{"do": "finish", "failed": True}, {"do": "defer", "seconds": 5}]
    yield p.any({"do": "release"}, *ends) | d.bot
    yield from d.run([d.nothing, d.nothing, *d.changes()], [partial(d.wait, 50)], [d.claim], [act])


@move("bot", 0.35)
def troubled_channel(p: Generator) -> Lines:
    if not p.channels:
        return
    bot, room = {"bot": p.any(*p.bots)}, {"channel": p.channels[0]}
    say: Line = {"do": "say", "human": "hal", **room, "text": "one", "mentions": p.bots}
    switch: Line = {"do": "switch", "what": "bot", **bot}
    subscribe: Line = {"do": "subscribe", **bot, **room}
    speak: Line = {"do": "speak", **bot, **room, "text": "two", "mentions": p.bots}
    result: Line = {"do": "import", **bot, "path": "r1", "size": 4}
    trigger = {"do": "trigger", **bot, "trigger": {"name": "t", **room}}
    stories: list[list[Line]] = [
        [switch | {"on": False}, say, speak, switch | {"on": True}],
        [subscribe | {"to": "none"}, say, trigger, say, subscribe | {"to": "mentions"}],
        [subscribe | {"to": "all"}, say | {"mentions": []}],
        [say, {"do": "turn", **bot}, result, {"do": "reply", **bot, "selection": "r1"}],
        [
            say,
            {"do": "turn", **bot},
            speak,
            speak,
            *({"do": "turn", "bot": b} for b in p.bots),
            speak,
        ],
    ]
    yield from p.any(*stories)


@move("bot", 0.2)
def overstep(p: Generator) -> Lines:
    """A Session tries everything, with or without the right to."""
    d = Situation(p)
    yield from d.run([d.arrive], [d.claim])
    yield {"do": "assign", **d.bot, "reads": p.some(p.channels)}

    def call() -> Lines:
        room, by = {"channel": "room"}, p.any("assignment", "assignment", "turn", "orchestrator")
        calls: list[Line] = [{"do": "read", **room}, {"do": "speak", **room, "text": "hi"}]
        yield from (line | d.bot | {"by": by} for line in p.some([*calls, {"do": "inbox"}]))
        by = p.any("assignment", "assignment", "orchestrator")
        yield {"do": "report", **d.bot, "text": "found", "by": by}

    def lapse() -> Lines:
        yield {"do": "wait", "seconds": p.world.policy.turn_lease_seconds, "sweep": False}
        yield {"do": "renew", **d.bot}

    yield from d.run([d.nothing, d.retract, lapse], [call, partial(d.barred, call)], [d.answer])
    yield from d.run([d.nothing, d.answer], [d.nothing, d.retract], [d.attempt])


@move("provider", 0.3)
def come_back(p: Generator) -> Lines:
    """Something that seemed over is stirred again."""
    d = Situation(p)

    def settled_item() -> Lines:
        yield p.declared[d.account.name] | {"context": True, "capabilities": dict(d.account.can)}
        old = d.original | {"direct": False, "history": True}
        yield old
        d.follow()
        yield from d.run([d.arrive], [d.sent])
        yield old | {"history": False}

    def cleared_conflict() -> Lines:
        yield from d.able(fetch="supported")
        yield from d.run(
            [d.arrive], [d.conflict], [partial(d.wait, p.world.policy.recovery_seconds)]
        )
        yield {"do": "recover"}
        yield from d.withdraw()

    def stray_echo() -> Lines:
        yield d.original | {"sender": d.account.self_id}
        yield from d.purge()

    def reported_source() -> Lines:
        yield from d.run([d.arrive], [d.claim])
        yield from ({"do": step, **d.bot} for step in ("assign", "finish"))
        yield from ({"do": "report", **d.bot, "text": "found"}, {"do": "turn", **d.bot})
        yield from d.run([d.reply], [d.retract], [d.attempt])

    yield from d.run([settled_item, cleared_conflict, stray_echo, reported_source])
