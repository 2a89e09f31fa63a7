-- Names compare as bytes ("C"): quicker, and no system upgrade can reorder an index.

create table costbook.ledger (
    id uuid primary key default gen_random_uuid(),
    revision bigint not null default 0  -- of the settings
);
create unique index on costbook.ledger ((true));
insert into costbook.ledger default values;

create function costbook.refuse_change() returns trigger language plpgsql as $$
begin
    raise exception '%.% is append-only', tg_table_schema, tg_table_name
        using errcode = 'restrict_violation', hint = 'Post a correction instead.';
end $$;

-- The log. A correction is a further entry, whose amounts are differences.
create table costbook.entries (
    -- Given out under the log's lock, so it is also the order of commits.
    seq bigint generated always as identity primary key,
    occurred_at timestamptz not null,
    counted_at timestamptz not null,
    recorded_at timestamptz not null,
    digest bigint,
    input_tokens bigint not null,
    output_tokens bigint not null,
    cache_read_tokens bigint not null,
    cache_write_tokens bigint not null,
    cache_write_1h_tokens bigint not null,
    reasoning_tokens bigint not null,
    input_audio_tokens bigint not null,
    output_audio_tokens bigint not null,
    cache_audio_read_tokens bigint not null,
    web_searches bigint not null,
    duration_ms bigint,
    booked_month date not null,
    calls smallint not null,
    cleanup boolean not null,
    kind text collate "C" not null,
    tenant text collate "C" not null,
    id text collate "C" not null,
    cost_usd numeric,
    cost_source text collate "C" not null,
    app text collate "C" not null,
    provider text collate "C",
    model text collate "C",
    service text collate "C",
    "user" text collate "C",
    agent text collate "C",
    workflow text collate "C",
    thread text collate "C",
    execution text collate "C",
    root_execution text collate "C",
    ancestors text[] collate "C",
    caller text collate "C",
    category text collate "C",
    phase text collate "C",
    tags jsonb,
    trace_id text collate "C",
    span_id text collate "C",
    response_id text collate "C",
    response_model text collate "C",
    service_tier text collate "C",
    units jsonb,
    price_entry text collate "C",
    charges json,  -- kind: [count, rate, cost]
    corrects text collate "C",  -- the id of an event; empty on a credit
    corrects_tenant text collate "C",  -- the tenant that it was recorded under
    reason text,
    author text,
    constraint cost_is_money check (cost_usd < 'infinity' and (cost_usd >= 0 or kind <> 'usage')),
    constraint unknown_is_null check ((cost_usd is null) = (cost_source = 'unpriced'))
);
create unique index entries_identity on costbook.entries (tenant, id) where kind = 'usage';
create index on costbook.entries (root_execution, seq) where root_execution is not null;
create index on costbook.entries (thread) where thread is not null;
create index on costbook.entries (recorded_at) where cost_source in ('unpriced', 'estimate');
create index on costbook.entries (corrects) where corrects is not null;
create index on costbook.entries using brin (counted_at timestamptz_minmax_multi_ops)
    with (autosummarize = on);
create trigger append_only before update or delete or truncate on costbook.entries
    for each statement execute function costbook.refuse_change();

-- Room on each page, and no index on what changes, so that updates stay on their page.
create table costbook.counters (
    id text collate "C" primary key,
    spent_usd numeric not null,
    spent_tokens bigint not null,
    spent_calls bigint not null,
    held_usd numeric not null,
    held_tokens bigint not null,
    held_calls bigint not null,
    in_flight bigint not null,
    unsettled_usd numeric not null,
    unsettled_tokens bigint not null,
    unsettled_calls bigint not null,
    granted_usd numeric not null,
    granted_tokens bigint not null,
    granted_calls bigint not null,
    notes text,  -- JSON
    budget text collate "C" not null,  -- empty on an execution's own counter
    tenant text collate "C" not null,  -- empty where tenants share the counter
    key text collate "C" not null,  -- empty for the calls that lack the budget's scope
    execution text collate "C" not null,  -- set on a caller's counter
    period text collate "C" not null,
    period_start timestamptz,
    period_end timestamptz
) with (fillfactor = 60);
create index on costbook.counters (budget, period);

create table costbook.executions (
    tenant text collate "C" not null,
    id text collate "C" not null,
    counter text collate "C" not null,
    root text collate "C" not null,
    parent text collate "C",
    started_at timestamptz not null,
    app text collate "C" not null,
    workflow text collate "C",
    "user" text collate "C",
    thread text collate "C",
    agent text collate "C",
    primary key (tenant, id)
);
create index on costbook.executions (started_at) where parent is null;
create index on costbook.executions (root) where parent is not null;

create table costbook.holds (
    tenant text collate "C" not null,
    id text collate "C" not null,
    lease_until timestamptz not null,
    unsettled boolean not null,
    body text not null,  -- JSON: the call's attributes and worst case
    primary key (tenant, id)
);

-- Ids closed without an event, kept until no late request can name them.
create table costbook.released (
    tenant text collate "C" not null,
    id text collate "C" not null,
    at timestamptz not null default now(),
    primary key (tenant, id)
);

create table costbook.quarantine (
    id bigint generated always as identity primary key,
    at timestamptz not null default now(),
    status text not null default 'open' check (status in ('open', 'retried', 'dismissed')),
    conflict boolean not null,
    tenant text,
    event_id text,
    reason text not null,
    body bytea not null,
    fingerprint bytea not null unique
);

create table costbook.notices (
    id bigint generated always as identity primary key,
    at timestamptz not null default now(),
    sent boolean not null default false,
    body json not null
);
create index on costbook.notices (id) where not sent;

create table costbook.approvals (
    id text primary key,
    counter text collate "C" not null,
    status text not null default 'pending'
        check (status in ('pending', 'approved', 'rejected', 'withdrawn')),
    opened_at timestamptz not null default now(),
    expires_at timestamptz,
    decided_at timestamptz,
    decided_by text,
    granted numeric,
    body jsonb not null
);
create index on costbook.approvals (opened_at) where status = 'pending';

-- A deleted setting stays as a null value, so that a cache can read just what has changed.
create table costbook.settings (
    kind text collate "C" not null,
    name text[] collate "C" not null,
    value jsonb,
    source text not null,
    revision bigint not null,
    primary key (kind, name)
);
create index on costbook.settings (revision);

create table costbook.audit (
    id bigint generated always as identity primary key,
    at timestamptz not null default now(),
    actor text not null,
    action text not null,
    subject text[] not null,
    before jsonb,
    after jsonb
);
create trigger append_only before update or delete or truncate on costbook.audit
    for each statement execute function costbook.refuse_change();
