"""The first format."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "account",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("self_id", sa.Text(), nullable=False),
        sa.Column("order_basis", sa.Text(), nullable=False),
        sa.Column("connected_at", sa.Double(), nullable=False),
        sa.Column("cursor", sa.Text(), nullable=True),
        sa.Column("consumer", sa.Text(), nullable=True),
        sa.Column("consumer_until", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.CheckConstraint(
            "order_basis = 'version' OR order_basis = 'time' OR order_basis = 'none'",
            name=op.f("account_order_basis_ck"),
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("account_pk")),
        sa.UniqueConstraint("fingerprint", name=op.f("account_fingerprint_uq")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "actor",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("active", sa.SmallInteger(), nullable=False),
        sa.Column(
            "revision",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.Column("wake_policy", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "kind = 'bot' OR kind = 'human' OR kind = 'system'", name=op.f("actor_kind_ck")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("actor_pk")),
        sa.UniqueConstraint("name", name=op.f("actor_name_uq")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "attachment",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "state = 'absent' OR state = 'fetching' OR state = 'ready'",
            name=op.f("attachment_state_ck"),
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("attachment_pk")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "attachment_deadline",
        "attachment",
        ["deadline"],
        unique=False,
        sqlite_where=sa.text("deadline IS NOT NULL"),
        postgresql_where=sa.text("deadline IS NOT NULL"),
    )
    op.create_table(
        "attention",
        sa.Column(
            "message",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "conversation", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "decided_by", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True
        ),
        sa.Column("reasons", sa.Text(), nullable=True),
        sa.Column("digest", sa.SmallInteger(), nullable=True),
        sa.Column("at", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "state = 'none' OR state = 'ignored' OR state = 'context' OR state = 'settled' OR state = 'discarded' OR state = 'filed' OR state = 'limited' OR state = 'waiting' OR state = 'held' OR state = 'claimed' OR state = 'answered' OR state = 'amended' OR state = 'left' OR state = 'parked' OR state = 'withdrawn'",
            name=op.f("attention_state_ck"),
        ),
        sa.PrimaryKeyConstraint("message", "bot", name=op.f("attention_pk")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "attention_aside",
        "attention",
        ["state", "message"],
        unique=False,
        sqlite_where=sa.text(
            "state = 'parked' OR state = 'limited' OR state = 'held' OR state = 'filed'"
        ),
        postgresql_where=sa.text(
            "state = 'parked' OR state = 'limited' OR state = 'held' OR state = 'filed'"
        ),
    )
    op.create_index(
        "attention_context",
        "attention",
        ["conversation", "bot", "at", "message"],
        unique=False,
        sqlite_where=sa.text("state = 'context' OR state = 'amended'"),
        postgresql_where=sa.text("state = 'context' OR state = 'amended'"),
    )
    op.create_index(
        "attention_waiting",
        "attention",
        ["conversation", "bot", "thread", "message"],
        unique=False,
        sqlite_where=sa.text("state = 'waiting'"),
        postgresql_where=sa.text("state = 'waiting'"),
    )
    op.create_table(
        "chain",
        sa.Column(
            "conversation",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("native_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("message", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("live", sa.SmallInteger(), nullable=True),
        sa.Column("root", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("hop", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("link", sa.Text(), nullable=True),
        sa.Column("recover_at", sa.Double(), nullable=True),
        sa.Column("heads", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "state = 'absent' OR state = 'unresolved' OR state = 'tombstone' OR state = 'current' OR state = 'conflict' OR state = 'retracted' OR state = 'purged'",
            name=op.f("chain_state_ck"),
        ),
        sa.PrimaryKeyConstraint("conversation", "native_id", name=op.f("chain_pk")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "chain_recovery",
        "chain",
        ["recover_at"],
        unique=False,
        sqlite_where=sa.text("recover_at IS NOT NULL"),
        postgresql_where=sa.text("recover_at IS NOT NULL"),
    )
    op.create_index(
        "chain_stuck",
        "chain",
        ["state"],
        unique=False,
        sqlite_where=sa.text("state = 'conflict' OR state = 'unresolved'"),
        postgresql_where=sa.text("state = 'conflict' OR state = 'unresolved'"),
    )
    op.create_table(
        "conversation",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("account", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("paused", sa.SmallInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("output", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("output_at", sa.Double(), nullable=True),
        sa.Column(
            "output_after", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("conversation_pk")),
        sa.UniqueConstraint("account", "name", name=op.f("conversation_account_name_uq")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "delivery",
        sa.Column(
            "root",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.CheckConstraint(
            "state = 'fresh' OR state = 'delivered'", name=op.f("delivery_state_ck")
        ),
        sa.PrimaryKeyConstraint("root", "bot", name=op.f("delivery_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "event",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "conversation", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False
        ),
        sa.Column("native_id", sa.Text(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("provenance", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=True),
        sa.Column("sender", sa.Text(), nullable=True),
        sa.Column("actor", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("from_bot", sa.SmallInteger(), nullable=True),
        sa.Column("direct", sa.SmallInteger(), nullable=True),
        sa.Column("reply_to", sa.Text(), nullable=True),
        sa.Column("thread", sa.Text(), nullable=True),
        sa.Column("root", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("hop", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("parent", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("version", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("edited_at", sa.Double(), nullable=True),
        sa.Column("tiebreak", sa.Text(), nullable=True),
        sa.Column("revision_id", sa.Text(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("mentions", sa.Text(), nullable=True),
        sa.Column("keeps_files", sa.SmallInteger(), nullable=True),
        sa.Column("files", sa.Text(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "kind = 'message' OR kind = 'output' OR kind = 'report' OR kind = 'edit' OR kind = 'retraction' OR kind = 'choice' OR kind = 'copy' OR kind = 'evidence' OR kind = 'echo'",
            name=op.f("event_kind_ck"),
        ),
        sa.CheckConstraint(
            "provenance = 'live' OR provenance = 'history' OR provenance = 'fetch' OR provenance = 'local'",
            name=op.f("event_provenance_ck"),
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("event_pk")),
        sqlite_with_rowid=True,
    )
    op.create_index(
        "event_chain",
        "event",
        ["conversation", "native_id", "digest"],
        unique=False,
        sqlite_where=sa.text("digest IS NOT NULL"),
        postgresql_where=sa.text("digest IS NOT NULL"),
    )
    op.create_index(
        "event_log",
        "event",
        ["conversation", "id"],
        unique=False,
        sqlite_where=sa.text("kind = 'message' OR kind = 'output'"),
        postgresql_where=sa.text("kind = 'message' OR kind = 'output'"),
    )
    op.create_index(
        "event_reply_to",
        "event",
        ["conversation", "reply_to"],
        unique=False,
        sqlite_where=sa.text("reply_to IS NOT NULL"),
        postgresql_where=sa.text("reply_to IS NOT NULL"),
    )
    op.create_index(
        "event_revision_id",
        "event",
        ["conversation", "revision_id"],
        unique=False,
        sqlite_where=sa.text("revision_id IS NOT NULL"),
        postgresql_where=sa.text("revision_id IS NOT NULL"),
    )
    op.create_table(
        "journal",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("bot", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("operator", sa.Text(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.CheckConstraint(
            "kind = 'message' OR kind = 'send' OR kind = 'turn' OR kind = 'authority'",
            name=op.f("journal_kind_ck"),
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("journal_pk")),
        sqlite_with_rowid=True,
    )
    op.create_index("journal_subject", "journal", ["subject", "kind"], unique=False)
    op.create_table(
        "litter",
        sa.Column("path", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("path", name=op.f("litter_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rule",
        sa.Column(
            "code",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("code", name=op.f("rule_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "store",
        sa.Column(
            "id",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "epoch",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.Column("paused", sa.SmallInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("restored_at", sa.Double(), nullable=True),
        sa.Column("files", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("store_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "wakeup",
        sa.Column(
            "conversation",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("message", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("digested", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("burst_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("conversation", "bot", "thread", name=op.f("wakeup_pk")),
        sqlite_with_rowid=False,
    )
    op.create_index("wakeup_order", "wakeup", ["bot", "message"], unique=False)
    op.create_table(
        "binding",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column(
            "account",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "channel",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=True,
        ),
        sa.Column("enabled", sa.SmallInteger(), nullable=False),
        sa.Column(
            "revision",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.Column("context", sa.SmallInteger(), nullable=False),
        sa.Column("capabilities", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account"],
            ["account.id"],
            name=op.f("binding_account_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["bot"],
            ["actor.id"],
            name=op.f("binding_bot_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["channel"],
            ["conversation.id"],
            name=op.f("binding_channel_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("binding_pk")),
        sa.UniqueConstraint("name", name=op.f("binding_name_uq")),
        sqlite_with_rowid=True,
    )
    op.create_index(
        "binding_owner",
        "binding",
        ["account"],
        unique=True,
        sqlite_where=sa.text("enabled = 1"),
        postgresql_where=sa.text("enabled = 1"),
    )
    op.create_table(
        "history_cursor",
        sa.Column(
            "conversation",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("thread", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("cursor", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation"],
            ["conversation.id"],
            name=op.f("history_cursor_conversation_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("conversation", "thread", name=op.f("history_cursor_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "inbox_trigger",
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["bot"],
            ["actor.id"],
            name=op.f("inbox_trigger_bot_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("bot", "name", name=op.f("inbox_trigger_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "member",
        sa.Column(
            "channel",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "actor",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("subscription", sa.Text(), nullable=False),
        sa.Column("present", sa.SmallInteger(), nullable=False),
        sa.CheckConstraint(
            "subscription = 'all' OR subscription = 'mentions' OR subscription = 'none'",
            name=op.f("member_subscription_ck"),
        ),
        sa.ForeignKeyConstraint(
            ["actor"],
            ["actor.id"],
            name=op.f("member_actor_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["channel"],
            ["conversation.id"],
            name=op.f("member_channel_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("channel", "actor", name=op.f("member_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "placement",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "channel",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "message",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["channel"],
            ["conversation.id"],
            name=op.f("placement_channel_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["message"],
            ["event.id"],
            name=op.f("placement_message_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("placement_pk")),
        sa.UniqueConstraint("message", "channel", name=op.f("placement_message_channel_uq")),
        sqlite_with_rowid=True,
    )
    op.create_index("placement_order", "placement", ["channel", "id"], unique=False)
    op.create_table(
        "rejection",
        sa.Column("native_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column(
            "account",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("conversation", sa.Text(), autoincrement=False, nullable=False),
        sa.Column(
            "rule",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account"],
            ["account.id"],
            name=op.f("rejection_account_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint(
            "native_id", "account", "conversation", "rule", name=op.f("rejection_pk")
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turn",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "conversation",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("thread", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "claim",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.Column(
            "tries",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.Column(
            "shown",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "state = 'new' OR state = 'running' OR state = 'retrying' OR state = 'done' OR state = 'spent' OR state = 'parked' OR state = 'stopped'",
            name=op.f("turn_state_ck"),
        ),
        sa.ForeignKeyConstraint(
            ["bot"], ["actor.id"], name=op.f("turn_bot_fk"), initially="DEFERRED", deferrable=True
        ),
        sa.ForeignKeyConstraint(
            ["conversation"],
            ["conversation.id"],
            name=op.f("turn_conversation_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("turn_pk")),
        sqlite_with_rowid=True,
    )
    op.create_index(
        "turn_live",
        "turn",
        ["conversation", "bot"],
        unique=True,
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_table(
        "workspace",
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("folder", sa.Text(), nullable=False),
        sa.CheckConstraint(
            "state = 'none' OR state = 'readable' OR state = 'writable' OR state = 'revoked'",
            name=op.f("workspace_state_ck"),
        ),
        sa.ForeignKeyConstraint(
            ["bot"],
            ["actor.id"],
            name=op.f("workspace_bot_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("bot", name=op.f("workspace_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "binding_grant",
        sa.Column(
            "binding",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("kind", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("conversation", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "revision",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.CheckConstraint(
            "state = 'none' OR state = 'active' OR state = 'revoked' OR state = 'barred' OR state = 'suspended'",
            name=op.f("binding_grant_state_ck"),
        ),
        sa.ForeignKeyConstraint(
            ["binding"],
            ["binding.id"],
            name=op.f("binding_grant_binding_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("binding", "kind", "conversation", name=op.f("binding_grant_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "intent",
        sa.Column(
            "id",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "conversation",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "turn",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=True,
        ),
        sa.Column(
            "source",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=True,
        ),
        sa.Column("slot", sa.Text(), nullable=True),
        sa.Column("request", sa.Text(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=True),
        sa.Column("epoch", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("parts", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("part", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "tries",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.Column(
            "attempts",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            server_default=sa.text("0"),
            nullable=False,
        ),
        sa.Column("resent", sa.SmallInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("attempted_at", sa.Double(), nullable=True),
        sa.Column("doubted_at", sa.Double(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "state = 'new' OR state = 'pending' OR state = 'in-flight' OR state = 'accepted' OR state = 'failed' OR state = 'unknown' OR state = 'source-revised' OR state = 'grant-revoked' OR state = 'expired' OR state = 'abandoned'",
            name=op.f("intent_state_ck"),
        ),
        sa.ForeignKeyConstraint(
            ["bot"], ["actor.id"], name=op.f("intent_bot_fk"), initially="DEFERRED", deferrable=True
        ),
        sa.ForeignKeyConstraint(
            ["conversation"],
            ["conversation.id"],
            name=op.f("intent_conversation_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["source"],
            ["event.id"],
            name=op.f("intent_source_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["turn"],
            ["turn.id"],
            name=op.f("intent_turn_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("intent_pk")),
        sqlite_with_rowid=True,
    )
    op.create_index(
        "intent_deadline",
        "intent",
        ["deadline"],
        unique=False,
        sqlite_where=sa.text("deadline IS NOT NULL"),
        postgresql_where=sa.text("deadline IS NOT NULL"),
    )
    op.create_index(
        "intent_due",
        "intent",
        ["id"],
        unique=False,
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "intent_flying",
        "intent",
        ["conversation"],
        unique=True,
        sqlite_where=sa.text("state = 'in-flight'"),
        postgresql_where=sa.text("state = 'in-flight'"),
    )
    op.create_index(
        "intent_order",
        "intent",
        ["conversation", "id"],
        unique=False,
        sqlite_where=sa.text("deadline IS NOT NULL"),
        postgresql_where=sa.text("deadline IS NOT NULL"),
    )
    op.create_index(
        "intent_request",
        "intent",
        ["bot", "request"],
        unique=True,
        sqlite_where=sa.text("request IS NOT NULL"),
        postgresql_where=sa.text("request IS NOT NULL"),
    )
    op.create_index(
        "intent_stuck",
        "intent",
        ["state", "id"],
        unique=False,
        sqlite_where=sa.text(
            "state = 'unknown' OR state = 'failed' OR state = 'expired' OR state = 'grant-revoked'"
        ),
        postgresql_where=sa.text(
            "state = 'unknown' OR state = 'failed' OR state = 'expired' OR state = 'grant-revoked'"
        ),
    )
    op.create_table(
        "selection",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column(
            "turn",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("used", sa.SmallInteger(), server_default=sa.text("0"), nullable=False),
        sa.ForeignKeyConstraint(
            ["turn"],
            ["turn.id"],
            name=op.f("selection_turn_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("selection_pk")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "selection_unused",
        "selection",
        ["turn"],
        unique=False,
        sqlite_where=sa.text("used = 0"),
        postgresql_where=sa.text("used = 0"),
    )
    op.create_table(
        "sender_map",
        sa.Column(
            "binding",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("sender", sa.Text(), autoincrement=False, nullable=False),
        sa.Column(
            "actor",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.ForeignKeyConstraint(
            ["actor"],
            ["actor.id"],
            name=op.f("sender_map_actor_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["binding"],
            ["binding.id"],
            name=op.f("sender_map_binding_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("binding", "sender", name=op.f("sender_map_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "session",
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column(
            "bot",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("channels", sa.Text(), nullable=True),
        sa.Column(
            "turn",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=True,
        ),
        sa.Column(
            "source",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=True,
        ),
        sa.CheckConstraint(
            "role = 'orchestrator' OR role = 'assignment'", name=op.f("session_role_ck")
        ),
        sa.ForeignKeyConstraint(
            ["bot"],
            ["actor.id"],
            name=op.f("session_bot_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["source"],
            ["event.id"],
            name=op.f("session_source_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["turn"],
            ["turn.id"],
            name=op.f("session_turn_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("name", name=op.f("session_pk")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "turn_item",
        sa.Column(
            "turn",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "message",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("observed", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.CheckConstraint("role = 'source' OR role = 'context'", name=op.f("turn_item_role_ck")),
        sa.ForeignKeyConstraint(
            ["message"],
            ["event.id"],
            name=op.f("turn_item_message_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["turn"],
            ["turn.id"],
            name=op.f("turn_item_turn_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("turn", "message", name=op.f("turn_item_pk")),
        sqlite_with_rowid=False,
    )
    op.create_index("turn_item_message", "turn_item", ["message"], unique=False)
    op.create_table(
        "attempt",
        sa.Column(
            "intent",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "number",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("part", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["intent"],
            ["intent.id"],
            name=op.f("attempt_intent_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("intent", "number", name=op.f("attempt_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "part",
        sa.Column(
            "id",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "intent",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("attempted", sa.SmallInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("native_id", sa.Text(), nullable=True),
        sa.Column("acknowledgement", sa.Text(), nullable=True),
        sa.Column("server_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["id"], ["event.id"], name=op.f("part_id_fk"), initially="DEFERRED", deferrable=True
        ),
        sa.ForeignKeyConstraint(
            ["intent"],
            ["intent.id"],
            name=op.f("part_intent_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("part_pk")),
        sa.UniqueConstraint("intent", "number", name=op.f("part_intent_number_uq")),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "tie",
        sa.Column(
            "intent",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column(
            "message",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("bot", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("slot", sa.Text(), nullable=True),
        sa.Column("observed", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.ForeignKeyConstraint(
            ["intent"],
            ["intent.id"],
            name=op.f("tie_intent_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["message"],
            ["event.id"],
            name=op.f("tie_message_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.PrimaryKeyConstraint("intent", "message", name=op.f("tie_pk")),
        sa.UniqueConstraint("message", "bot", "slot", name=op.f("tie_message_bot_slot_uq")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "echo",
        sa.Column(
            "conversation",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("native_id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("rule", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "part",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=True,
        ),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.CheckConstraint(
            "state = 'unseen' OR state = 'awaited' OR state = 'unmatched' OR state = 'expired' OR state = 'matched'",
            name=op.f("echo_state_ck"),
        ),
        sa.ForeignKeyConstraint(
            ["conversation"],
            ["conversation.id"],
            name=op.f("echo_conversation_fk"),
            initially="DEFERRED",
            deferrable=True,
        ),
        sa.ForeignKeyConstraint(
            ["part"], ["part.id"], name=op.f("echo_part_fk"), initially="DEFERRED", deferrable=True
        ),
        sa.PrimaryKeyConstraint("conversation", "native_id", name=op.f("echo_pk")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "echo_deadline",
        "echo",
        ["deadline"],
        unique=False,
        sqlite_where=sa.text("deadline IS NOT NULL"),
        postgresql_where=sa.text("deadline IS NOT NULL"),
    )
    op.execute("INSERT INTO store (id) VALUES (1)")
