"""What operators and the host's set-up do."""

from botpost.conformance.fuzz.generator import Generator, Line, Lines, move
from botpost.conformance.fuzz.moves import providers
from botpost.conformance.oracle.world import Message

_WAKES = "now", "digest", "never"


def _named(p: Generator, message: Message) -> Line | None:
    if message in p.world.said:
        return {"nth": p.world.said.index(message) + 1}
    return providers.where(message) if message.place.account else None


@move("operator", 0.55)
def resolve_send(p: Generator) -> Lines:
    sends = list(enumerate(p.world.sends, 1))
    stuck = [(n, s) for n, s in sends if s.state not in ("accepted", "abandoned", "source-revised")]
    if sends:
        nth, _ = p.recent(stuck if stuck and p.chance(0.9) else sends)
        yield {
            "do": "resolve",
            "intent": nth,
            "as": p.any("confirm", "resend", "resend", "abandon"),
        }


@move("operator", 0.4)
def choose_head(p: Generator) -> Lines:
    known = [
        m for place in p.world.places.values() if place.account for m in place.messages.values()
    ]
    split = [message for message in known if message.chain.state == "conflict"]
    if split or (known and p.chance(0.2)):
        message = p.recent(split or known)
        texts = [head.content.text for head in message.chain.heads()] * 3
        if message.kind != "report":
            yield {"do": "resolve", **providers.where(message), "text": p.any("other", *texts)}


@move("operator", 0.4)
def decide_attention(p: Generator) -> Lines:
    items = p.world.attention
    aside = [item for item in items if item.state in ("parked", "filed", "limited")]
    item = p.recent(aside if aside and p.chance(0.85) else items) if items else None
    if item and (named := _named(p, item.message)):
        decision = p.any("requeue", "requeue", "dismiss", "new_root")
        bot = {"bot": item.inbox.bot.name} if decision != "new_root" and p.chance(0.5) else {}
        yield {"do": decision, **named, **bot}


@move("operator", 0.15)
def look(p: Generator) -> Lines:
    about = {k: v for k, v in providers.target(p).items() if k != "sender"}
    yield p.any({"do": "outbox"}, {"do": "show", **about}, {"do": "refresh", **about})


def _for_a_while(p: Generator, off: Line, on: Line) -> Lines:
    """An episode in which everything stays off would test little."""
    elsewhere = off["do"] not in ("account", "restore_backup") and p.chance(0.2)
    yield {"do": "elsewhere", "step": off} if elsewhere else off
    for _ in range(p.any(0, 1, 2, 3)):
        yield from p.play(p.any("provider", "bot", "outbox"))
    if p.chance(0.9):
        yield on


@move("operator", 0.3)
def revoke(p: Generator) -> Lines:
    line = {
        "do": "revoke",
        "account": p.account().name,
        "conversation": p.any("*", *p.conversations),
    }
    yield from _for_a_while(p, line, line | {"do": "restore"})


@move("operator", 0.25)
def change_grants(p: Generator) -> Lines:
    account = p.account().name
    if p.chance(0.4):
        named = {"account": account, "conversation": p.any(*p.conversations, "elsewhere")}
        yield {"do": "revoke", "account": account}
        yield {"do": p.any("grant", "restore"), **named}
    for step in p.random.choices(("grant", "revoke", "restore", "grant"), k=4):
        line: Line = {"do": step, "account": account, "conversation": p.any("*", *p.conversations)}
        yield line | ({"service": p.chance(0.5)} if step == "grant" else {})
    yield from p.some([{"do": "restore", "account": account}], 0.7)


@move("operator", 0.25)
def switch_off(p: Generator) -> Lines:
    account = p.account().name
    pause = p.any({}, {"account": account, "conversation": p.any(*p.conversations)})
    lines: list[Line] = [{"do": "switch", "what": "bot", "bot": p.any(*p.bots)}] * 2
    lines += [{"do": "switch", "what": "account", "account": account}, {"do": "pause", **pause}]
    for channel in p.channels:
        lines += [{"do": "member", "channel": channel, "actor": p.any(*p.bots)}]
        lines += p.some([{"do": "pause", "channel": channel}])
    line = p.any(*lines)
    flag = "present" if line["do"] == "member" else "on"
    off = line["do"] == "pause"
    yield from _for_a_while(p, line | {flag: off}, line | {flag: not off})


@move("operator", 0.2)
def reconnect(p: Generator) -> Lines:
    """The account comes back with another fingerprint, or with fewer capabilities, for a while."""
    line = p.declared[p.account().name]
    if p.chance(0.5):
        yield from _for_a_while(p, line | {"self": line["self"] + "x"}, line)
        yield from providers.deliver_together(p, p.world.account(line["account"]), [])
        yield from p.some([{"do": "grant", "account": line["account"], "conversation": "new"}], 0.3)
        yield providers.original(p, p.world.account(line["account"])) | {"former": True}
        yield {"do": "restore", "account": line["account"]}
    else:
        gone = p.any(("reply", "post"), ("reply", "post"), ("threads", "overhear"))
        less = line | {"capabilities": line["capabilities"] | dict.fromkeys(gone, "unsupported")}
        yield less
        yield {
            "do": "trigger",
            "trigger": {"name": "t", "account": line["account"], "sender": "u2"},
        }
        yield from _for_a_while(p, less, line)


@move("operator", 0.2)
def map_sender(p: Generator) -> Lines:
    """The sender speaks before and after, beside another, on this account or elsewhere."""
    sender: Line = {"sender": p.any("u1", "u2", "bot")}
    people: list[Line] = [{}, {"human": "hal"}, {"human": "eve"}, {"system": "cron"}]
    people += [{"system": "hal"}]
    line: Line = providers.original(p, p.account()) | sender | {"from_bot": p.chance(0.4)}
    yield from providers.deliver(p, line)
    account = p.any(line["account"], line["account"], p.account().name)
    yield {"do": "map_sender", "account": account, **sender, **p.any(*people)}
    for other in p.random.sample([sender, {"sender": "u4"}], 2):
        yield from providers.deliver(p, line | other | {"id": p.new_id()})
        yield from p.some([{"do": "turn", "bot": p.world.account(line["account"]).bot.name}], 0.7)


@move("operator", 0.1)
def consume(p: Generator) -> Lines:
    yield {"do": "consume", "account": p.account().name, "rival": p.chance(0.2)}


@move("operator", 0.35)
def tune_attention(p: Generator) -> Lines:
    reasons = p.some(("direct", "mention", "reply", "report", "subscription"))
    policy: Line = {reason: p.any(*_WAKES) for reason in reasons}
    policy |= dict(p.some((("digest_events", 2), ("digest_seconds", 5), ("quiet_seconds", 2)), 0.3))
    conditions = [("account", p.account().name), ("conversation", p.any(*p.conversations))]
    conditions += [("channel", "room"), ("sender", "u1"), ("contains", p.any("O", "ss", "%"))]
    trigger = {"name": p.any("t", "u"), "wake": p.any(*_WAKES), **dict(p.some(conditions, 0.2))}
    lines: list[Line] = [
        {"do": "wake_policy", "policy": policy},
        {"do": "trigger", "trigger": trigger},
    ]
    lines += p.some([{"do": "remove_trigger", "trigger": "t"}])
    to = p.any("all", "all", "mentions", "none")
    lines += [{"do": "subscribe", "channel": channel, "to": to} for channel in p.channels]
    yield p.any(*lines) | {"bot": p.any(*p.bots)}


@move("operator", 0.2)
def change_workspace(p: Generator) -> Lines:
    bot = p.any(*p.bots)
    for action in p.some(("grant", "revoke", "grant", "restore", "restore"), 0.65):
        yield {"do": "workspace", "bot": bot, "as": action, "write": p.chance(0.5)}


@move("operator", 0.1)
def restore_backup(p: Generator) -> Lines:
    yield from _for_a_while(p, {"do": "restore_backup"}, {"do": "pause", "on": False})
    yield from ({"do": "restore", "account": account.name} for account in p.world.declared)
    yield from p.some([{"do": "end_replay"}])
