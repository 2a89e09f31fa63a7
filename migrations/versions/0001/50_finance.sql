create schema finance;

create view finance.usage as
select id, tenant, app, "user", agent, workflow, thread, execution, ancestors, caller, category,
    phase, tags, trace_id, span_id, provider, model, service, response_id, response_model,
    service_tier, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
    cache_write_1h_tokens, reasoning_tokens, input_audio_tokens, output_audio_tokens,
    cache_audio_read_tokens, web_searches, units, duration_ms, cost_usd, cost_source, price_entry,
    charges, cleanup, occurred_at, recorded_at, counted_at, booked_month
from costbook.entries where kind = 'usage';

create view finance.entries as
select seq, kind, id, tenant, app, "user", agent, workflow, thread, execution, ancestors, caller,
    category, phase, tags, trace_id, span_id, provider, model, service, response_id,
    response_model, service_tier, calls, input_tokens, output_tokens, cache_read_tokens,
    cache_write_tokens, cache_write_1h_tokens, reasoning_tokens, input_audio_tokens,
    output_audio_tokens, cache_audio_read_tokens, web_searches, units, duration_ms, cost_usd,
    cost_source, price_entry, charges, cleanup, occurred_at, recorded_at, counted_at, booked_month,
    nullif(corrects, '') as corrects, corrects_tenant, reason, author
from costbook.entries;

-- The entry that says how each event stands now: the event itself, or its latest restatement.
create view costbook.standing as
select * from costbook.entries as entry
where calls = 1 and not exists (
    select from costbook.entries as later
    where later.corrects = coalesce(entry.corrects, entry.id) and later.seq > entry.seq
        and later.corrects_tenant = coalesce(entry.corrects_tenant, entry.tenant)
);

create view finance.daily_spend as
select day, booked_month, tenant, app, provider, model, service, sum(calls)::bigint as calls,
    sum(input_tokens)::bigint as input_tokens, sum(output_tokens)::bigint as output_tokens,
    sum(cache_read_tokens)::bigint as cache_read_tokens, trim_scale(sum(cost_usd)) as cost_usd,
    trim_scale(sum(estimated_usd)) as estimated_usd, sum(unpriced_calls)::bigint as unpriced_calls
from (
    select (at at time zone (select timezone from costbook.folded))::date as day, booked_month,
        tenant, app, provider, model, service, calls, input_tokens, output_tokens,
        cache_read_tokens, cost_usd, estimated_usd, unpriced_calls
    from costbook.rollup_daily
    union all
    select (counted_at at time zone (select timezone from costbook.folded))::date, booked_month,
        tenant, app, provider, model, service, calls, input_tokens, output_tokens,
        cache_read_tokens, coalesce(cost_usd, 0),
        case when cost_source = 'estimate' then cost_usd else 0 end,
        case when cost_source = 'unpriced' then calls else 0 end
    from costbook.entries
    -- The upper bound changes nothing, but with it the planner uses the index.
    where seq > (select through from costbook.folded)
        and seq <= (select max(seq) from costbook.entries)
) as parts
group by 1, 2, 3, 4, 5, 6, 7;

-- Follows Worksheet.rules and Config.rule_for.
create view finance.budget_actuals as
with budgets as (
    select name[1] as name, value as rule, coalesce(value ->> 'scope', 'app') as scope
    from costbook.settings where kind = 'budget' and value is not null
), governing as (
    select name, rule, rule #> '{match,workflow}' as workflows from budgets
    where scope = 'execution' and coalesce(rule -> 'match', '{}') - 'workflow' = '{}'
), ruled as (
    select counter.*, budgets.name, budgets.scope, false as pinned,
        coalesce(root.notes::jsonb -> 'others' -> budgets.name, budgets.rule) as rule
    from costbook.counters as counter
    join budgets on budgets.name = counter.budget
    left join costbook.executions as run
        on budgets.scope in ('execution', 'caller') and run.tenant = counter.tenant
        and run.id = coalesce(nullif(counter.execution, ''), counter.key)
    left join costbook.executions as top on (top.tenant, top.id) = (run.tenant, run.root)
    left join costbook.counters as root on root.id = top.counter
    where counter.key <> ''
    union all
    select counter.*, coalesce(own.rule ->> 'name', 'run'), 'execution', own.pinned, own.rule
    from costbook.counters as counter
    join costbook.executions as run on (run.tenant, run.id) = (counter.tenant, counter.key),
    lateral (
        select counter.notes::jsonb -> 'budget' as rule, true as pinned
        union all select counter.notes::jsonb -> 'run', true
        union all (
            select rule || jsonb_build_object('name', name), false from governing
            where run.parent is null and counter.notes::jsonb -> 'budget' is null
                and (workflows is null or workflows ? run.workflow)
            order by workflows is null limit 1
        )
    ) as own
    where counter.budget = '' and own.rule is not null
)
select ruled.name as budget, scope, nullif(tenant, '') as tenant, key,
    nullif(execution, '') as execution, period_start, period_end,
    coalesce(effective ->> 'action', 'stop') as action,
    trim_scale(limit_usd) as limit_usd, granted_usd, trim_scale(spent_usd) as spent_usd,
    trim_scale(held_usd) as held_usd, trim_scale(unsettled_usd) as unsettled_usd,
    trim_scale(limit_usd - spent_usd - held_usd - unsettled_usd) as remaining_usd,
    (effective ->> 'max_tokens')::bigint + granted_tokens as limit_tokens, spent_tokens,
    (effective ->> 'max_calls')::bigint + granted_calls as limit_calls, spent_calls
from ruled
left join costbook.settings as own
    on not pinned and own.kind = 'key' and own.name = array[ruled.name, tenant, key]
left join costbook.settings as anywhere
    on not pinned and anywhere.kind = 'key' and anywhere.name = array[ruled.name, '', key],
lateral (
    select case when coalesce(own.value, anywhere.value) ? 'exempt' then '{"action": "none"}'
        else rule || coalesce(own.value, anywhere.value, '{}') end as effective
) as merged,
lateral (select (effective ->> 'max_usd')::numeric + granted_usd as limit_usd) as limited;

create table costbook.closes (
    month date primary key,
    closed_at timestamptz not null,
    closed_by text not null,
    entries bigint not null,
    calls bigint not null,
    cost_usd numeric not null,
    estimated_usd numeric not null,
    unpriced_calls bigint not null,
    digest text not null,  -- SHA-256 of the month's CSV export
    forced_past text[] not null
);
create trigger append_only before update or delete or truncate on costbook.closes
    for each statement execute function costbook.refuse_change();

create view finance.closed_months as
select month, closed_at, closed_by, entries, calls, cost_usd, estimated_usd, unpriced_calls,
    digest, forced_past
from costbook.closes;
