-- Sums of the log, folded in the background. Readers add the entries after `through`.

create table costbook.folded (
    through bigint not null default 0,  -- seq
    timezone text not null default 'UTC'  -- of the days below
);
create unique index on costbook.folded ((true));
insert into costbook.folded default values;

-- Each rollup fills only some of the attributes: see store/rollups.py.
create table costbook.rollups (
    at timestamptz not null,  -- when its hour or day starts
    booked_month date not null,
    key bytea not null,  -- a hash of the attributes, which may be too long for an index
    rollup text collate "C" not null,
    calls bigint not null,
    input_tokens bigint not null,
    output_tokens bigint not null,
    cache_read_tokens bigint not null,
    unpriced_calls bigint not null,
    cost_usd numeric not null,
    estimated_usd numeric not null,
    tenant text collate "C",
    app text collate "C",
    provider text collate "C",
    model text collate "C",
    service text collate "C",
    workflow text collate "C",
    agent text collate "C",
    category text collate "C",
    caller text collate "C",
    phase text collate "C",
    "user" text collate "C",
    tags jsonb,
    primary key (rollup, at, booked_month, key)
) partition by list (rollup);

do $$
declare
    name text;
begin
    foreach name in array array[
        'daily', 'daily_work', 'daily_user', 'daily_tags', 'hourly', 'hourly_model', 'hourly_tenant'
    ] loop
        execute format('create table costbook.%I partition of costbook.rollups
            for values in (%L) with (fillfactor = 80)', 'rollup_' || name, name);
    end loop;
end $$;

create table costbook.threads (
    first_at timestamptz not null,
    last_at timestamptz not null,
    calls bigint not null,
    cost_usd numeric not null,
    tenant text collate "C" not null,
    thread text collate "C" not null,
    primary key (tenant, thread)
);
create index on costbook.threads (last_at);
create index on costbook.threads (tenant, last_at);
