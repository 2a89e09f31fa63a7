-- The records that, with the entries, decide money and admission. The settings, the approvals and
-- the counters are projections of them.

create table costbook.setting_changes (
    seq bigint generated always as identity primary key,
    at timestamptz not null,
    actor text not null,
    kind text collate "C" not null,
    name text[] collate "C" not null,
    value jsonb,  -- null if it was deleted
    source text not null
);
create index on costbook.setting_changes (kind, name, seq);

-- A reversal is a further grant, of the opposite amounts.
create table costbook.grants (
    id bigint generated always as identity primary key,
    at timestamptz not null default clock_timestamp(),
    actor text not null,
    reason text not null,
    usd numeric not null,
    tokens bigint not null,
    calls bigint not null,
    self_approved_usd numeric not null,  -- what it took from an end user's allowance
    reverses bigint unique references costbook.grants,
    rule text collate "C" not null,  -- the budget that was named, or "run"
    -- The counter, as in that table.
    counter text collate "C" not null,
    budget text collate "C" not null,
    tenant text collate "C" not null,
    key text collate "C" not null,
    execution text collate "C" not null,
    period text collate "C" not null,
    period_start timestamptz,
    period_end timestamptz
);

create table costbook.approval_requests (
    id text primary key,
    at timestamptz not null,
    body jsonb not null,
    -- The counter, as in that table.
    counter text collate "C" not null,
    budget text collate "C" not null,
    tenant text collate "C" not null,
    key text collate "C" not null,
    execution text collate "C" not null,
    period text collate "C" not null,
    period_start timestamptz,
    period_end timestamptz
);

create table costbook.approval_decisions (
    approval text primary key references costbook.approval_requests,
    at timestamptz not null,
    actor text not null,
    status text not null check (status in ('approved', 'rejected', 'withdrawn')),
    granted numeric,
    standing_limit numeric  -- of a rejection: calls are refused while the limit stays at this
);

-- The rules that it started with. Its own counter has a copy, for admission.
alter table costbook.executions add limits json;

create function costbook.pinned_in(notes text) returns json language sql immutable
return (notes::jsonb - array['sent', 'approval', 'rejected', 'self_approved_usd'])::json;

-- An execution was resumed with a tighter limit of its own.
create table costbook.run_limits (
    seq bigint generated always as identity primary key,
    at timestamptz not null default clock_timestamp(),
    tenant text collate "C" not null,
    execution text collate "C" not null,
    rule json not null
);

-- When a budget was deleted or got another scope or period. Its grants and approvals end there.
create view costbook.budget_resets as
select name[1] as budget, at from (
    select name, at, value, lag(value) over (partition by name order by seq) as before
    from costbook.setting_changes where kind = 'budget'
) as changes
where before is not null and (value is null
    or (value -> 'scope', value -> 'period') is distinct from (before -> 'scope', before -> 'period'));

create or replace function costbook.put_settings(rows jsonb, origin text, who text) returns void
language plpgsql as $$
declare
    next constant bigint := costbook.next_revision();
    moment constant timestamptz := clock_timestamp();
begin
    with given as (
        select s ->> 0 as kind, array(select jsonb_array_elements_text(s -> 1)) as name,
            nullif(s -> 2, 'null') as value
        from jsonb_array_elements(rows) as s
    ), recorded as (
        insert into costbook.setting_changes (at, actor, kind, name, value, source)
        select moment, who, kind, name, value, origin from given
    ), logged as (
        insert into costbook.audit (actor, action, subject, before, after)
        select who, case when value is null then 'delete ' else 'set ' end || kind, name,
            -- A catalogue is megabytes, and says nothing that its events' rates do not.
            (select old.value from costbook.settings as old
                where old.kind = given.kind and old.name = given.name and old.kind <> 'catalogue'),
            case when kind <> 'catalogue' then value end
        from given
    )
    insert into costbook.settings select kind, name, value, origin, next from given
    on conflict (kind, name) do update
    set value = excluded.value, source = excluded.source, revision = excluded.revision;
end $$;

-- Settings that are unchanged, and from now on belong to `origin`.
create function costbook.adopt_settings(rows jsonb, origin text, who text) returns void
language sql as $$
    with adopted as (
        update costbook.settings set source = origin from jsonb_array_elements(rows) as s
        where kind = s ->> 0 and name = array(select jsonb_array_elements_text(s -> 1))
        returning kind, name, settings.value
    )
    insert into costbook.setting_changes (at, actor, kind, name, value, source)
    select clock_timestamp(), who, kind, name, value, origin from adopted
$$;

-- After their counters are saved.
create or replace function costbook.put_approvals(rows jsonb) returns void language plpgsql as $$
begin
    with recorded as (
        insert into costbook.approval_requests
        select body ->> 'id', clock_timestamp(), body, counter,
            budget, tenant, key, execution, period, period_start, period_end
        from jsonb_to_recordset(rows) as opened (counter text, body jsonb),
            lateral (select * from costbook.counters where id = counter offset 0) as paused
        returning *
    )
    insert into costbook.approvals (id, counter, opened_at, expires_at, body)
    select id, counter, at, (body #>> '{state,resets_at}')::timestamptz, body from recorded;
end $$;

create function costbook.put_approval_decisions(rows json, who text) returns void
language sql as $$
    with recorded as (
        insert into costbook.approval_decisions
        select approval, clock_timestamp(), who, status, granted, standing_limit
        from json_populate_recordset(null::costbook.approval_decisions, rows)
        returning *
    )
    update costbook.approvals
    set status = recorded.status, decided_at = at, decided_by = actor, granted = recorded.granted
    from recorded where id = approval
$$;

create function costbook.put_run_limits(rows json) returns void language plpgsql as $$
begin
    insert into costbook.run_limits (tenant, execution, rule)
    select tenant, execution, rule from json_populate_recordset(null::costbook.run_limits, rows);
end $$;

-- After their counters are saved, since the limits are taken from there.
create or replace function costbook.put_executions(rows json) returns void
language plpgsql set enable_seqscan = off set plan_cache_mode = force_generic_plan set jit = off
as $$
begin
    insert into costbook.executions
    select tenant, id, counter, root, parent, started_at, app, workflow, "user", thread, agent,
        (select costbook.pinned_in(notes) from costbook.counters where counters.id = counter)
    from json_populate_recordset(null::costbook.executions, rows) on conflict do nothing;
end $$;

-- 0.1.0 would grant and approve with no record. Under another name, its attempts fail instead.
alter function costbook.put_audit rename to add_audit_record;
