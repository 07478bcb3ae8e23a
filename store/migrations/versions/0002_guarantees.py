"""The second format: a stored Policy, leases with their own lengths, notices and side effects."""

import secrets
from collections import Counter
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Int = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Flag = sa.SmallInteger()
Time: sa.Double[float] = sa.Double()
Text = sa.Text()


def _may(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind)


def _must(name: str, kind: Any, default: int | None = None) -> sa.Column[Any]:
    value = None if default is None else sa.text(str(default))
    return sa.Column(name, kind, nullable=False, server_default=value, autoincrement=False)


def _refers(table: str, column: str, target: str) -> sa.ForeignKeyConstraint:
    name = op.f(f"{table}_{column}_fk")
    return sa.ForeignKeyConstraint(
        [column], [f"{target}.id"], name=name, deferrable=True, initially="DEFERRED"
    )


def _table(name: str, key: tuple[str, ...], *items: Any) -> None:
    numbered = key == ("id",)
    op.create_table(
        name,
        *([sa.Column("id", Int, nullable=False)] if numbered else []),
        *items,
        sa.PrimaryKeyConstraint(*key, name=op.f(f"{name}_pk")),
        sqlite_with_rowid=numbered,
    )


def _partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(
        name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where)
    )


def _run(sql: str, **params: Any) -> Any:
    return op.get_bind().execute(sa.text(sql), params)


def upgrade() -> None:
    _add_columns()
    _add_tables()
    _move_outputs()
    _run("UPDATE store SET identity = :identity", identity=secrets.token_hex(16))
    _mark_restores()
    _run("UPDATE intent SET file = '{}' WHERE file IS NOT NULL AND digest = ''")  # purged names
    _address_sends()
    _key_notes_by_turn()
    _key_steps_by_target()
    _key_reports_by_order()
    if op.get_bind().dialect.name == "postgresql":
        _run("SET CONSTRAINTS ALL IMMEDIATE")  # a table with unchecked rows cannot be altered
    for column in ("output", "output_at", "output_after"):
        op.drop_column("conversation", column)


def _add_columns() -> None:
    added = {
        "store": [
            *(_may(name, Text) for name in ("policy", "identity", "retired")),
            _must("replaying", Flag, 0),
        ],
        "account": [
            _must("lease_seconds", Time, 0),
            _must("decoder", Int, 1),
            _must("decoded_before", Int, 0),
        ],
        "binding": [_may("suspension", Text)],
        "delivery": [_must("wakes", Int, 0)],
        "attention": [_may("doubted", Flag)],
        "turn": [
            *(_must(name, Time, 0) for name in ("lease_seconds", "started_at", "moved_at")),
            _must("deferrals", Int, 0),
            _must("relayed", Flag, 0),
            _may("origin", Int),
            _must("edition", Int, 0),
        ],
        "intent": [
            _must("lease_seconds", Time, 0),
            sa.Column("kind", Text, nullable=False, server_default="reply"),
            _may("target", Int),
            _must("not_before", Time, 0),
        ],
        "part": [_may("inferred", Flag)],
        "attachment": [_must("lease_seconds", Time, 0)],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.create_index("turn_latest", "turn", ["conversation", "bot", "id"])
    _partial_index("turn_relayed", "turn", ["bot", "id"], "relayed = 1")
    _partial_index("turn_running", "turn", ["bot", "id"], "state = 'running'")


def _add_tables() -> None:
    _table(
        "recent_output",
        ("conversation", "hop"),
        *(_must(name, Int) for name in ("conversation", "hop", "root", "message")),
        _must("at", Time),
        _must("after", Int),
        _refers("recent_output", "conversation", "conversation"),
    )
    _table(
        "notice",
        ("id",),
        _must("key", Text),
        _must("kind", Text),
        _must("account", Int),
        _may("conversation", Text),
        _may("message", Int),
        _may("bot", Int),
        _must("reason", Text),
        _must("at", Time),
        _must("open", Flag),
        sa.UniqueConstraint("key", name=op.f("notice_key_uq")),
    )
    _partial_index("notice_open", "notice", ["kind", "id"], "open = 1")
    _table(
        "context_mark",
        ("conversation", "bot"),
        *(_must(name, Int) for name in ("conversation", "bot")),
        _must("at", Time),
        _must("message", Int),
    )
    _table("once_result", ("id",), _may("json", Text))
    _table(
        "once",
        ("message", "key"),
        _must("message", Int),
        _must("key", Text),
        _must("result", Int),
        _refers("once", "message", "event"),
        _refers("once", "result", "once_result"),
    )


def _move_outputs() -> None:
    _run(
        'INSERT INTO recent_output (conversation, hop, root, message, at, "after")'
        " SELECT c.id, coalesce(e.hop, 0), coalesce(e.root, e.id), e.id, c.output_at,"
        " coalesce(c.output_after, 0) FROM conversation c JOIN event e ON e.id = c.output"
    )


def _mark_restores() -> None:
    """An identity that was first seen after the restore was suspended for its fingerprint."""
    _run(
        "UPDATE binding SET suspension = 'restore' WHERE account IN"
        " (SELECT account.id FROM account, store WHERE connected_at <= restored_at)"
    )
    _run(
        "UPDATE store SET replaying = 1 WHERE restored_at IS NOT NULL"
        " AND EXISTS (SELECT 1 FROM binding_grant WHERE state = 'suspended')"
    )
    _run(
        "UPDATE attention SET doubted = 1 WHERE state = 'parked' AND EXISTS (SELECT 1"
        " FROM event, store WHERE event.id = attention.message"
        " AND coalesce(sent_at, received_at) <= restored_at)"
    )


def _address_sends() -> None:
    """A reply to a report goes to whoever asked for the work, which may be several reports back."""
    _run("UPDATE intent SET kind = 'post' WHERE source IS NULL")
    _run("UPDATE intent SET target = source")
    cause = "SELECT parent FROM event WHERE id = target AND kind = 'report' AND parent IS NOT NULL"
    while _run(f"UPDATE intent SET target = ({cause}) WHERE EXISTS ({cause})").rowcount:
        pass


def _key_notes_by_turn() -> None:
    _run(
        "UPDATE tie SET slot = (SELECT CAST(turn AS TEXT) FROM intent WHERE id = tie.intent)"
        " || ':' || slot WHERE slot <> 'default'"
    )


def _key_steps_by_target() -> None:
    """A turn that will be tried again must still find what its earlier tries sent."""
    live = {f"turn:{id}" for (id,) in _run("SELECT id FROM turn WHERE due_at IS NOT NULL")}
    posts = (
        "SELECT request, intent.id, intent.conversation, coalesce(thread, '') FROM intent"
        " JOIN event ON event.id = intent.id WHERE request LIKE 'turn:%'"
    )
    for turn, order, (_, send, conversation, thread) in _in_order(live, _run(posts)):
        key = f"{turn}:0:{order}:{conversation}:{thread}"
        _run("UPDATE intent SET request = :key WHERE id = :id", key=key, id=send)
    said = (
        "SELECT native_id, message, conversation FROM chain JOIN conversation"
        " ON conversation.id = chain.conversation WHERE account = 0 AND native_id LIKE 'turn:%'"
    )
    for turn, order, (old, message, channel) in _in_order(live, _run(said)):
        key = f"{turn}:0:{order}"
        _run("UPDATE event SET native_id = :key WHERE id = :id", key=key, id=message)
        there = "conversation = :channel AND native_id = :old"
        _run(f"UPDATE chain SET native_id = :key WHERE {there}", key=key, channel=channel, old=old)


def _key_reports_by_order() -> None:
    """Such a turn's next try names its Assignments by their order. Their reports' keys follow."""
    live = {f"assignment:{id}" for (id,) in _run("SELECT id FROM turn WHERE due_at IS NOT NULL")}
    sessions = (
        "SELECT name, conversation, 0 FROM session JOIN turn ON turn.id = session.turn"
        " WHERE due_at IS NOT NULL"
    )
    for turn, order, (old, conversation, _) in _in_order(live, _run(sessions)):
        names = {"old": f"{old}:", "new": f"{turn}:{order}:", "conversation": conversation}
        for table in "event", "chain":
            _run(
                f"UPDATE {table} SET native_id = :new || substr(native_id, {len(old) + 2})"
                f" WHERE conversation = :conversation AND substr(native_id, 1, {len(old) + 1}) = :old",
                **names,
            )


def _in_order(turns: set[str], rows: Any) -> list[tuple[str, int, Any]]:
    """A row is `turn:ID:STEP`, an id, and a target. Gives its turn, and its order for the target."""
    steps = [(row[0].rpartition(":"), tuple(row)) for row in rows]
    found, counts = [], Counter[Any]()
    for turn, _, row in sorted((key[0], int(key[2]), row) for key, row in steps if key[0] in turns):
        found.append((turn, counts[turn, row[2:]], row))
        counts[turn, row[2:]] += 1
    return found
