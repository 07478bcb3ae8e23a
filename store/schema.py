"""The schema, once, for SQLite and PostgreSQL.

A new message writes five B-trees: its event, the conversation's log, its chain, its attention and
the index of waiting attention. Every other index is partial, so that it costs that path no page.
Those three tables declare no foreign keys for the same reason; `botpost verify` checks them.
"""

from typing import Any

import sqlalchemy as sa

from botpost.statemachines.compiler import default_spec

metadata = sa.MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "uq": "%(table_name)s_%(column_0_N_name)s_uq",
        "ck": "%(table_name)s_%(constraint_name)s_ck",
    }
)

# SQLite makes a key the rowid only if it is spelled INTEGER.
Int = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Flag = sa.SmallInteger()
Time: sa.Double[float] = sa.Double()
Text = sa.Text()


def one_of(column: Any, *values: object) -> sa.ColumnElement[bool]:
    """Spelled with OR: SQLite matches that to partial indexes, and builds no table to check it."""
    return sa.or_(*(column == value for value in values))


def _id() -> sa.Column[Any]:
    return sa.Column("id", Int, primary_key=True)


def _key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _must(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _zero(name: str, kind: Any = Int) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=sa.text("0"))


def _ref(name: str, table: str = "", **options: Any) -> sa.Column[Any]:
    # Deferred, because rows are buffered and written in no particular order.
    target = sa.ForeignKey(f"{table or name}.id", deferrable=True, initially="DEFERRED")
    return sa.Column(name, Int, target, autoincrement=False, **{"nullable": False, **options})


def _choice(name: str, *values: str) -> tuple[Any, ...]:
    return _must(name, Text), sa.CheckConstraint(one_of(sa.column(name), *values), name=name)


def _state(machine: str) -> tuple[Any, ...]:
    """The machine's state, and the rule that last set it."""
    return *_choice("state", *default_spec().tables[machine].states), _must("rule", Int)


def _table(name: str, *items: Any, clustered: bool = False) -> sa.Table:
    return sa.Table(name, metadata, *items, sqlite_with_rowid=not clustered)


def _index(name: str, *columns: Any, where: Any, unique: bool = False) -> sa.Index:
    # Migrations repeat `where` for PostgreSQL. Naming that dialect here would import it for all.
    return sa.Index(name, *columns, unique=unique, sqlite_where=where)


# Authority. Any change to these tables raises `store.epoch`, which tells caches to let go.

store = _table(
    "store",
    _key("id", Int),
    _zero("epoch"),
    _zero("paused", Flag),
    sa.Column("restored_at", Time),
    sa.Column("files", Text),  # the directory for files, unless it is the one beside the store
    sa.Column("policy", Text),  # the settings that differ from the defaults
    sa.Column("identity", Text),  # random, to tell this store from one that takes its place
    sa.Column("retired", Text),  # where it was copied to
    _zero("replaying", Flag),  # since the restore, an undated message may be a replay
)

actor = _table(
    "actor",
    _id(),
    *_choice("kind", "bot", "human", "system"),
    _must("name", Text),
    _must("active", Flag),
    _zero("revision"),  # the epoch at which it was last switched off
    sa.Column("wake_policy", Text),
    sa.UniqueConstraint("name"),
)

trigger = _table(
    "inbox_trigger", _ref("bot", "actor", primary_key=True), _key("name", Text), _must("body", Text)
)

account = _table(
    "account",
    _id(),
    _must("fingerprint", Text),
    _must("self_id", Text),
    *_choice("order_basis", "version", "time", "none"),
    _must("connected_at", Time),
    sa.Column("cursor", Text),
    sa.Column("consumer", Text),
    _zero("consumer_until", Time),
    _zero("lease_seconds", Time),
    # The adapter's version, and the last event that an earlier version decoded.
    sa.Column("decoder", Int, nullable=False, server_default=sa.text("1")),
    _zero("decoded_before"),
    sa.UniqueConstraint("fingerprint"),
)

binding = _table(
    "binding",
    _id(),
    _must("name", Text),
    _ref("account"),
    _ref("bot", "actor"),
    _ref("channel", "conversation", nullable=True),
    _must("enabled", Flag),
    _zero("revision"),
    _must("context", Flag),
    _must("capabilities", Text),
    sa.Column("suspension", Text),  # why Grants were last suspended: `fingerprint` or `restore`
    sa.UniqueConstraint("name"),
)
_index("binding_owner", binding.c.account, where=binding.c.enabled == 1, unique=True)

grant = _table(
    "binding_grant",
    _ref("binding", primary_key=True),
    _key("kind", Text),
    _key("conversation", Text),
    *_state("grant"),
    _zero("revision"),
)

sender_map = _table(
    "sender_map", _ref("binding", primary_key=True), _key("sender", Text), _ref("actor")
)

member = _table(
    "member",
    _ref("channel", "conversation", primary_key=True),
    _ref("actor", primary_key=True),
    *_choice("subscription", "all", "mentions", "none"),
    _must("present", Flag),
)

session = _table(
    "session",
    _key("name", Text),
    _ref("bot", "actor"),
    *_choice("role", "orchestrator", "assignment"),
    sa.Column("channels", Text),
    _ref("turn", nullable=True),
    _ref("source", "event", nullable=True),
)

# Messages.

conversation = _table(
    "conversation",
    _id(),
    _must("account", Int),  # 0 for a Channel
    _must("name", Text),
    _zero("paused", Flag),
    sa.UniqueConstraint("account", "name"),
)

# Our latest output at each hop, which a foreign bot may be answering.
recent_output = _table(
    "recent_output",
    _ref("conversation", primary_key=True),
    _key("hop", Int),
    _must("root", Int),
    _must("message", Int),
    _must("at", Time),  # when it began to leave
    _must("after", Int),  # the conversation's latest message at that time
    clustered=True,
)

history_cursor = _table(
    "history_cursor",
    _ref("conversation", primary_key=True),
    _key("thread", Text),
    _must("cursor", Text),
)

# Source Events and Source Revisions. Only a purge ever changes a row.
event = _table(
    "event",
    _id(),
    _must("conversation", Int),
    sa.Column("native_id", Text),  # an output's is in `part`
    *_choice(
        "kind",
        *(
            "message",
            "output",
            "report",
            "edit",
            "retraction",
            "choice",
            "copy",
            "evidence",
            "echo",
        ),
    ),
    *_choice("provenance", "live", "history", "fetch", "local"),
    _must("rule", Int),
    _must("received_at", Time),
    sa.Column("sent_at", Time),
    sa.Column("sender", Text),
    sa.Column("actor", Int),
    sa.Column("from_bot", Flag),
    sa.Column("direct", Flag),
    sa.Column("reply_to", Text),
    sa.Column("thread", Text),
    sa.Column("root", Int),
    sa.Column("hop", Int),
    sa.Column("parent", Int),
    sa.Column("version", Int),
    sa.Column("edited_at", Time),
    sa.Column("tiebreak", Text),
    sa.Column("revision_id", Text),
    sa.Column("digest", Text),
    sa.Column("mentions", Text),
    sa.Column("keeps_files", Flag),  # an edit that states no files has its original's
    sa.Column("files", Text),
    sa.Column("text", Text),
)
IN_LOG = one_of(event.c.kind, "message", "output")
BESIDE_CHAIN = event.c.digest.is_not(None)
"""Every event that is not a chain's original has a digest, if only an empty one."""
_index("event_log", event.c.conversation, event.c.id, where=IN_LOG)
_index("event_chain", event.c.conversation, event.c.native_id, event.c.digest, where=BESIDE_CHAIN)
for _name in ("reply_to", "revision_id"):
    _index(
        f"event_{_name}", event.c.conversation, event.c[_name], where=event.c[_name].is_not(None)
    )

chain = _table(
    "chain",
    _key("conversation", Int),
    _key("native_id", Text),
    *_state("revision"),
    sa.Column("message", Int),
    sa.Column("live", Flag),
    # The cause now. It differs from the event's after a late receipt or a new root.
    sa.Column("root", Int),
    sa.Column("hop", Int),
    sa.Column("link", Text),
    sa.Column("recover_at", Time),
    sa.Column("heads", Text),
    clustered=True,
)
_index("chain_stuck", chain.c.state, where=one_of(chain.c.state, "conflict", "unresolved"))
_index("chain_recovery", chain.c.recover_at, where=chain.c.recover_at.is_not(None))

placement = _table(
    "placement",
    _id(),
    _ref("channel", "conversation"),
    _ref("message", "event"),
    sa.UniqueConstraint("message", "channel"),
    sa.Index("placement_order", "channel", "id"),
)

rejection = _table(
    "rejection",
    _key("native_id", Text),
    _ref("account", primary_key=True),
    _key("conversation", Text),
    _key("rule", Int),
    _must("reason", Text),
    _must("at", Time),
    clustered=True,
)

# Dead ends that no machine's state shows.
notice = _table(
    "notice",
    _id(),
    _must("key", Text),  # a hash of what it is about, so that a repeat adds no row
    _must("kind", Text),
    _must("account", Int),  # 0 for a Channel
    sa.Column("conversation", Text),
    sa.Column("message", Int),
    sa.Column("bot", Int),
    _must("reason", Text),
    _must("at", Time),
    _must("open", Flag),
    sa.UniqueConstraint("key"),
)
_index("notice_open", notice.c.kind, notice.c.id, where=notice.c.open == 1)

delivery = _table(
    "delivery",
    _key("root", Int),
    _key("bot", Int),
    *_state("causation"),
    _zero("wakes"),  # turns that reports and bots' messages of this chain have started
    clustered=True,
)

# Attention and turns.

attention = _table(
    "attention",
    _key("message", Int),
    _key("bot", Int),
    _must("conversation", Int),
    _must("thread", Text),
    *_state("attention"),
    sa.Column("decided_by", Int),  # the admission or causation rule
    sa.Column("reasons", Text),
    sa.Column("digest", Flag),
    sa.Column("at", Time),  # set for context only
    sa.Column("doubted", Flag),  # it may have been answered after a backup was taken
    clustered=True,
)
_inbox = attention.c.conversation, attention.c.bot
IS_WAITING = attention.c.state == "waiting"
IS_CONTEXT = one_of(attention.c.state, "context", "amended")
IS_SET_ASIDE = one_of(attention.c.state, "parked", "limited", "held", "filed")
_index("attention_waiting", *_inbox, attention.c.thread, attention.c.message, where=IS_WAITING)
_index("attention_context", *_inbox, attention.c.at, attention.c.message, where=IS_CONTEXT)
_index("attention_aside", attention.c.state, attention.c.message, where=IS_SET_ASIDE)

# The oldest context item that was last settled. What is older is never shown.
context_mark = _table(
    "context_mark",
    _key("conversation", Int),
    _key("bot", Int),
    _must("at", Time),
    _must("message", Int),
    clustered=True,
)

# The durable notification: a row for each conversation, bot and thread that has waiting attention.
wakeup = _table(
    "wakeup",
    _key("conversation", Int),
    _key("bot", Int),
    _key("thread", Text),
    _must("message", Int),
    _must("due_at", Time),
    _must("digested", Int),
    sa.Column("burst_at", Time),
    sa.Index("wakeup_order", "bot", "message"),
    clustered=True,
)

turn = _table(
    "turn",
    _id(),
    _ref("bot", "actor"),
    _ref("conversation"),
    _must("thread", Text),
    *_state("turn"),
    _zero("claim"),
    _zero("tries"),
    _zero("shown"),  # how many context items
    sa.Column("due_at", Time),  # when its lease lapses, or its next try is due
    _zero("lease_seconds", Time),  # how long that lease or that wait was when it began
    _zero("started_at", Time),
    _zero("moved_at", Time),  # when its state last changed
    _zero("deferrals"),
    _zero("relayed", Flag),  # a local bot wrote a source, or asked for what one reports
    # Its sends are keyed by `origin` (or else its id), and by how often it observed a change.
    sa.Column("origin", Int),
    _zero("edition"),
    sa.Index("turn_latest", "conversation", "bot", "id"),
)
_index("turn_relayed", turn.c.bot, turn.c.id, where=turn.c.relayed == 1)
_index("turn_running", turn.c.bot, turn.c.id, where=turn.c.state == "running")
TURN_IS_LIVE = turn.c.due_at.is_not(None)
_index("turn_live", turn.c.conversation, turn.c.bot, where=TURN_IS_LIVE, unique=True)

turn_item = _table(
    "turn_item",
    _ref("turn", primary_key=True),
    _ref("message", "event", primary_key=True),
    *_choice("role", "source", "context"),
    _must("position", Int),
    _must("observed", Int),
    sa.Index("turn_item_message", "message"),
    clustered=True,
)

# What a host's side effect returned, and each source for which it has run.
once_result = _table("once_result", _id(), sa.Column("json", Text))  # none if purged or no JSON

once = _table(
    "once",
    _ref("message", "event", primary_key=True),
    _key("key", Text),  # a hash of the bot, the name and the arguments
    _ref("result", "once_result"),
    clustered=True,
)

# The outbox.

intent = _table(
    "intent",
    _key("id", Int),  # the outbound event of its first part
    _ref("bot", "actor"),
    _ref("conversation"),
    _ref("turn", nullable=True),
    _ref("source", "event", nullable=True),  # the last that it answers; none for a post
    sa.Column("slot", Text),
    sa.Column("request", Text),
    _must("digest", Text),
    sa.Column("file", Text),
    _must("epoch", Int),
    *_state("outbox"),
    sa.Column("reason", Text),
    _must("parts", Int),
    _must("part", Int),
    _zero("tries"),
    _zero("attempts"),
    _zero("resent", Flag),
    sa.Column("attempted_at", Time),
    sa.Column("doubted_at", Time),
    _must("expires_at", Time),
    sa.Column("due_at", Time),  # none while it waits behind another send
    sa.Column("deadline", Time),
    _zero("lease_seconds", Time),  # of the latest attempt
    sa.Column("kind", Text, nullable=False, server_default="reply"),  # or `post`
    sa.Column("target", Int),  # the message that it is addressed to; none for a post
    _zero("not_before", Time),  # no attempt begins earlier
)
INTENT_IS_LIVE = intent.c.deadline.is_not(None)
"""True of `pending` and `in-flight`: the sends that hold their conversation's order."""
INTENT_IS_STUCK = one_of(intent.c.state, "unknown", "failed", "expired", "grant-revoked")
_index("intent_order", intent.c.conversation, intent.c.id, where=INTENT_IS_LIVE)
_index("intent_deadline", intent.c.deadline, where=INTENT_IS_LIVE)
_index("intent_flying", intent.c.conversation, where=intent.c.state == "in-flight", unique=True)
_index("intent_due", intent.c.id, where=intent.c.due_at.is_not(None))
_index("intent_stuck", intent.c.state, intent.c.id, where=INTENT_IS_STUCK)
_request = intent.c.request.is_not(None)
_index("intent_request", intent.c.bot, intent.c.request, where=_request, unique=True)

# A send's hold on a source. The unique key is what makes a second answer impossible.
reply_source = _table(
    "tie",
    _ref("intent", primary_key=True),
    _ref("message", "event", primary_key=True),
    _must("bot", Int),
    sa.Column("slot", Text),  # none for a Service Action, and once it is freed
    _must("observed", Int),
    sa.UniqueConstraint("message", "bot", "slot"),
    clustered=True,
)

part = _table(
    "part",
    _ref("id", "event", primary_key=True),
    _ref("intent"),
    _must("number", Int),
    _must("key", Text),
    _zero("attempted", Flag),
    sa.Column("native_id", Text),
    sa.Column("acknowledgement", Text),
    sa.Column("server_id", Text),
    sa.Column("inferred", Flag),  # it was sent outside a turn, and continues that turn's chain
    sa.UniqueConstraint("intent", "number"),
)

# Append-only. `outcome` and `reason` are written once, and stay empty after a crash.
attempt = _table(
    "attempt",
    _ref("intent", primary_key=True),
    _key("number", Int),
    _must("part", Int),
    _must("started_at", Time),
    sa.Column("outcome", Text),
    sa.Column("reason", Text),
    clustered=True,
)

echo = _table(
    "echo",
    _ref("conversation", primary_key=True),
    _key("native_id", Text),
    *_state("echo"),
    _ref("part", nullable=True),
    sa.Column("deadline", Time),
    clustered=True,
)
_index("echo_deadline", echo.c.deadline, where=echo.c.deadline.is_not(None))

# Files. A `path` is relative to the store's directory for files.

workspace = _table(
    "workspace", _ref("bot", "actor", primary_key=True), *_state("workspace"), _must("folder", Text)
)

# A receipt, or the claim of the transfer that will become one.
attachment = _table(
    "attachment",
    _key("id", Text),
    *_state("attachment"),
    _must("path", Text),
    sa.Column("size", Int),
    sa.Column("deadline", Time),
    _zero("lease_seconds", Time),
    clustered=True,
)
_index("attachment_deadline", attachment.c.deadline, where=attachment.c.deadline.is_not(None))

selection = _table(
    "selection",
    _key("id", Text),
    _ref("turn"),
    _must("name", Text),
    _must("size", Int),
    _zero("used", Flag),
    clustered=True,
)
_index("selection_unused", selection.c.turn, where=selection.c.used == 0)

# Files that are to be deleted. The row goes once the file has, so a crash leaves none behind.
file_to_delete = _table("litter", _key("path", Text), clustered=True)

# Audit.

rule = _table("rule", _key("code", Int), _must("name", Text))

# Every step after a row's first, and every act of an operator.
journal = _table(
    "journal",
    _id(),
    *_choice("kind", "message", "send", "turn", "authority"),
    _must("subject", Int),
    _must("at", Time),
    sa.Column("rule", Int),
    sa.Column("bot", Int),
    sa.Column("operator", Text),
    sa.Column("detail", Text),
    sa.Index("journal_subject", "subject", "kind"),
)

TABLES = metadata.tables
