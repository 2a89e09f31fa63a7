"""The tables and views that queries are composed from.

The migrations make them, with their defaults, checks and triggers, and explain their columns.
A test compares the two.
"""

from decimal import Decimal
from typing import Any

import msgspec
from sqlalchemy import Column, ForeignKeyConstraint, Index, MetaData, Table, UniqueConstraint, text
from sqlalchemy.dialects.postgresql import ARRAY, BYTEA, JSON, JSONB, TIMESTAMP, UUID
from sqlalchemy.types import BigInteger, Boolean, Date, Integer, Numeric, SmallInteger, Text

from costbook.core.admission.counters import Counter
from costbook.core.usage.kinds import COUNTS
from costbook.formats.columns import COLUMNS

NAME = Text(collation="C")
INSTANT = TIMESTAMP(timezone=True)
metadata, views = MetaData(schema="costbook"), MetaData(schema="costbook")


def _key(type_: Any, names: str) -> list[Column[Any]]:
    return [Column(name, type_, primary_key=True) for name in names.split()]


def _required(type_: Any, names: str) -> list[Column[Any]]:
    return [Column(name, type_, nullable=False) for name in names.split()]


def _optional(type_: Any, names: str) -> list[Column[Any]]:
    return [Column(name, type_) for name in names.split()]


def _counter_key() -> list[Column[Any]]:
    names = _required(NAME, "budget tenant key execution period")
    return names + _optional(INSTANT, "period_start period_end")


def _index(name: str, *columns: Any, where: str = "", **options: Any) -> list[Index]:
    return [Index(name, *columns, postgresql_where=text(where) if where else None, **options)]


def _table(name: str, *groups: list[Any]) -> Table:
    return Table(name, metadata, *(item for group in groups for item in group))


def _view(name: str, columns: list[str], schema: str) -> Table:
    return Table(name, views, *(Column(n, entries.c[n].type) for n in columns), schema=schema)


ledger = _table(
    "ledger",
    _key(UUID, "id"),
    _required(BigInteger, "revision erased_at_revision"),
    _index("ledger_expr_idx", text("(true)"), unique=True),
)
entries = _table(
    "entries",
    _key(BigInteger, "seq"),
    _required(INSTANT, "occurred_at counted_at recorded_at"),
    _required(Date, "booked_month"),
    _required(NAME, "kind tenant id app cost_source"),
    _required(SmallInteger, "calls"),
    _required(BigInteger, " ".join(COUNTS)),
    _required(Boolean, "cleanup"),
    _optional(Numeric, "cost_usd list_cost_usd"),
    _optional(BigInteger, "digest duration_ms"),
    _optional(NAME, "user agent workflow thread execution root_execution caller category phase"),
    _optional(NAME, "provider model service response_id response_model service_tier price_entry"),
    _optional(NAME, "trace_id span_id corrects corrects_tenant"),
    _optional(ARRAY(NAME), "ancestors"),
    _optional(JSONB, "tags units"),
    _optional(JSON, "charges list_charges"),
    _optional(Text, "reason author"),
    _index("entries_identity", "tenant", "id", unique=True, where="kind = 'usage'"),
    _index(
        "entries_root_execution_seq_idx", "root_execution", "seq", where="root_execution notnull"
    ),
    _index("entries_thread_idx", "thread", where="thread notnull"),
    _index(
        "entries_recorded_at_idx", "recorded_at", where="cost_source in ('unpriced', 'estimate')"
    ),
    _index("entries_corrects_idx", "corrects", where="corrects notnull"),
    _index("entries_counted_at_idx", "counted_at", postgresql_using="brin"),
)
# The entry that says how each event stands now: the event itself, or its latest restatement.
standing = _view("standing", entries.c.keys(), "costbook")
finance_entries = _view("entries", list(COLUMNS), "finance")

counters = _table(
    "counters",
    _key(NAME, "id"),
    [
        Column(field.name, Numeric if field.type is Decimal else BigInteger, nullable=False)
        for field in msgspec.structs.fields(Counter)
        if field.type in (Decimal, int)
    ],
    _optional(Text, "notes"),
    _counter_key(),
    _index("counters_budget_period_idx", "budget", "period"),
)
executions = _table(
    "executions",
    _key(NAME, "tenant id"),
    _required(NAME, "counter root app"),
    _required(INSTANT, "started_at"),
    _optional(NAME, "parent workflow user thread agent"),
    _optional(JSON, "limits"),
    _index("executions_started_at_idx", "started_at", where="parent is null"),
    _index("executions_root_idx", "root", where="parent notnull"),
    _index("executions_thread_idx", "thread", where="thread notnull"),
)
run_limits = _table(
    "run_limits",
    _key(BigInteger, "seq"),
    _required(INSTANT, "at"),
    _required(NAME, "tenant execution"),
    _required(JSON, "rule"),
)
grants = _table(
    "grants",
    _key(BigInteger, "id"),
    _required(INSTANT, "at"),
    _required(Text, "actor reason"),
    _required(Numeric, "usd self_approved_usd"),
    _required(BigInteger, "tokens calls"),
    _optional(BigInteger, "reverses"),
    _required(NAME, "rule counter"),
    _optional(NAME, "idempotency_key"),
    _index("grants_idempotency_key_idx", "idempotency_key", where="idempotency_key notnull"),
    _counter_key(),
    [UniqueConstraint("reverses"), ForeignKeyConstraint(["reverses"], ["grants.id"])],
)
imports = _table(
    "imports", _key(BigInteger, "id"), _required(INSTANT, "at"), _required(Text, "actor name")
)
import_batches = _table(
    "import_batches",
    _key(BigInteger, "id"),
    _required(BigInteger, "import_id entries"),
    _required(Numeric, "cost_usd"),
    _optional(BigInteger, "last_seq"),
    [ForeignKeyConstraint(["import_id"], ["imports.id"])],
    _index("import_batches_import_id_idx", "import_id"),
)
import_reversals = _table(
    "import_reversals",
    _key(BigInteger, "import_id"),
    _required(INSTANT, "at"),
    _required(Text, "actor reason"),
    [ForeignKeyConstraint(["import_id"], ["imports.id"])],
)
idempotency_keys = _table(
    "idempotency_keys",
    _key(BYTEA, "key"),
    _required(BYTEA, "content"),
    _required(INSTANT, "at"),
    _required(Boolean, "for_good"),
    _optional(Text, "answer"),
    _index("idempotency_keys_at_idx", "at", where="not for_good"),
)
holds = _table(
    "holds",
    _key(NAME, "tenant id"),
    _required(INSTANT, "lease_until"),
    _required(Boolean, "unsettled"),
    _required(Text, "body"),
)
released = _table("released", _key(NAME, "tenant id"), _required(INSTANT, "at"))
quarantine = _table(
    "quarantine",
    _key(BigInteger, "id"),
    _required(INSTANT, "at"),
    _required(Text, "status reason"),
    _required(Boolean, "conflict"),
    _required(BYTEA, "body fingerprint"),
    _optional(Text, "tenant event_id"),
    [UniqueConstraint("fingerprint")],
)
notices = _table(
    "notices",
    _key(BigInteger, "id"),
    _required(INSTANT, "at"),
    _required(Boolean, "sent"),
    _required(JSON, "body"),
    _index("notices_id_idx", "id", where="not sent"),
)
approvals = _table(
    "approvals",
    _key(Text, "id"),
    _required(NAME, "counter"),
    _required(Text, "status"),
    _required(INSTANT, "opened_at"),
    _required(JSONB, "body"),
    _optional(INSTANT, "expires_at decided_at"),
    _optional(Text, "decided_by"),
    _optional(Numeric, "granted"),
    _index("approvals_opened_at_idx", "opened_at", where="status = 'pending'"),
)
approval_requests = _table(
    "approval_requests",
    _key(Text, "id"),
    _required(INSTANT, "at"),
    _required(JSONB, "body"),
    _required(NAME, "counter"),
    _counter_key(),
)
approval_decisions = _table(
    "approval_decisions",
    _key(Text, "approval"),
    _required(INSTANT, "at"),
    _required(Text, "actor status"),
    _optional(Numeric, "granted standing_limit"),
    [ForeignKeyConstraint(["approval"], ["approval_requests.id"])],
)
setting_changes = _table(
    "setting_changes",
    _key(BigInteger, "seq"),
    _required(INSTANT, "at"),
    _required(Text, "actor source"),
    _required(NAME, "kind"),
    _required(ARRAY(NAME), "name"),
    _optional(JSONB, "value"),
    _index("setting_changes_kind_name_seq_idx", "kind", "name", "seq"),
)
budget_resets = Table("budget_resets", views, Column("budget", NAME), Column("at", INSTANT))
settings = _table(
    "settings",
    _key(NAME, "kind"),
    _key(ARRAY(NAME), "name"),
    _required(Text, "source"),
    _required(BigInteger, "revision"),
    _optional(JSONB, "value"),
    _index("settings_revision_idx", "revision"),
)
audit = _table(
    "audit",
    _key(BigInteger, "id"),
    _required(INSTANT, "at"),
    _required(Text, "actor action"),
    _required(ARRAY(Text), "subject"),
    _optional(JSONB, "before after"),
)
webhooks = _table(
    "webhooks",
    _key(BigInteger, "id"),
    _required(NAME, "name"),
    _required(Text, "url secret form"),
    _required(ARRAY(Text), "kinds"),
    _optional(NAME, "tenant"),
    _optional(INSTANT, "delivered_at"),
    _optional(Text, "last_error"),
    [UniqueConstraint("name")],
)
deliveries = _table(
    "deliveries",
    _key(BigInteger, "seq"),
    _required(UUID, "id"),
    _required(BigInteger, "webhook"),
    _required(Text, "status"),
    _required(Integer, "attempts"),
    _required(INSTANT, "queued_at due_at"),
    _optional(Text, "error"),
    _optional(JSON, "notice"),
    _index(
        "deliveries_webhook_due_at_seq_idx", "webhook", "due_at", "seq", where="status = 'pending'"
    ),
)
folded = _table(
    "folded",
    _required(BigInteger, "through"),
    _required(Text, "timezone"),
    _index("folded_expr_idx", text("(true)"), unique=True),
)
rollups = _table(
    "rollups",
    _key(NAME, "rollup"),
    _key(INSTANT, "at"),
    _key(Date, "booked_month"),
    _key(BYTEA, "key"),
    _required(BigInteger, "calls input_tokens output_tokens cache_read_tokens unpriced_calls"),
    _required(Numeric, "cost_usd estimated_usd discount_usd"),
    _optional(NAME, "tenant app provider model service workflow agent category caller phase user"),
    _optional(JSONB, "tags"),
)
_DAILY = ("daily", "daily_work", "daily_user", "daily_tags")
rollup_partitions = {
    name: rollups.to_metadata(metadata, name=f"rollup_{name}")
    for name in (*_DAILY, "hourly", "hourly_model", "hourly_tenant")
}
threads = _table(
    "threads",
    _key(NAME, "tenant thread"),
    _required(Numeric, "cost_usd"),
    _required(BigInteger, "calls"),
    _required(INSTANT, "first_at last_at"),
    _index("threads_last_at_idx", "last_at"),
    _index("threads_tenant_last_at_idx", "tenant", "last_at"),
)
closes = _table(
    "closes",
    _key(Date, "month"),
    _required(INSTANT, "closed_at"),
    _required(Text, "closed_by digest"),
    _required(BigInteger, "entries calls unpriced_calls"),
    _required(Numeric, "cost_usd estimated_usd"),
    _required(ARRAY(Text), "forced_past"),
    _required(SmallInteger, "export_columns"),
)
rewrites = _table(
    "rewrites",
    _key(BigInteger, "id"),
    _required(INSTANT, "at"),
    _required(Text, "transaction_id kind actor"),
)
seals = _table(
    "seals",
    _key(Date, "month"),
    _key(BigInteger, "rewrite"),
    _required(Text, "digest"),
    [ForeignKeyConstraint(["month"], ["closes.month"])],
    [ForeignKeyConstraint(["rewrite"], ["rewrites.id"])],
)
archives = _table(
    "archives",
    _key(Date, "month"),
    _required(Text, "path file_sha256 summaries_digest"),
    _required(BigInteger, "first_seq last_seq"),
    _required(INSTANT, "first_counted_at last_counted_at first_recorded_at last_recorded_at"),
    [ForeignKeyConstraint(["month"], ["closes.month"])],
)
retired_ids = _table(
    "retired_ids",
    _key(BYTEA, "key"),
    _optional(BigInteger, "digest"),
    _optional(Numeric, "cost_usd"),
    _required(NAME, "cost_source"),
)
tokens = _table(
    "tokens",
    _key(BYTEA, "digest"),
    _required(NAME, "name"),
    _required(Text, "role created_by"),
    _required(INSTANT, "created_at"),
    _optional(NAME, "tenant thread app user agent"),
    _optional(JSONB, "tags"),
    _optional(ARRAY(Text), "models"),
    _optional(BYTEA, "issuer"),
    _optional(INSTANT, "expires_at revoked_at"),
    [ForeignKeyConstraint(["issuer"], ["tokens.digest"])],
    _index(
        "tokens_name",
        "name",
        text("coalesce(tenant, '')"),
        unique=True,
        where="role <> 'thread' and revoked_at is null",
    ),
    _index("tokens_expires_at_idx", "expires_at", where="role = 'thread'"),
    _index("tokens_issuer_idx", "issuer", where="issuer notnull"),
)
stored_ids = _table(
    "stored_ids",
    _key(NAME, "upstream id"),
    _required(NAME, "tenant"),
    _required(INSTANT, "created_at"),
    _index("stored_ids_created_at_idx", "created_at"),
)
