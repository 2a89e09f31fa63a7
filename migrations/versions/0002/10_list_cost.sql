-- What an entry would have cost before its discount. Both are null if it had none.
alter table costbook.entries add list_cost_usd numeric, add list_charges json;

-- The difference, not the list cost, so that the rows already folded are right as they are.
alter table costbook.rollups add discount_usd numeric not null default 0;

-- A closed month is exported with the columns that there were at its close, as its digest is
-- of those bytes. Columns are only ever added at the end, and 0.1.0 had 49.
alter table costbook.closes add export_columns smallint not null default 49;
alter table costbook.closes alter export_columns drop default;

create or replace function costbook.put_entries(rows json) returns boolean language plpgsql as $$
declare
    moment constant timestamptz := clock_timestamp();
begin
    insert into costbook.entries (
        occurred_at, counted_at, recorded_at, digest, input_tokens, output_tokens,
        cache_read_tokens, cache_write_tokens, cache_write_1h_tokens, reasoning_tokens,
        input_audio_tokens, output_audio_tokens, cache_audio_read_tokens, web_searches,
        duration_ms, booked_month, calls, cleanup, kind, tenant, id, cost_usd, cost_source, app,
        provider, model, service, "user", agent, workflow, thread, execution, root_execution,
        ancestors, caller, category, phase, tags, trace_id, span_id, response_id, response_model,
        service_tier, units, price_entry, charges, corrects, corrects_tenant, reason, author,
        list_cost_usd, list_charges
    )
    select occurred_at, counted_at, moment, digest,
        coalesce(input_tokens, 0), coalesce(output_tokens, 0), coalesce(cache_read_tokens, 0),
        coalesce(cache_write_tokens, 0), coalesce(cache_write_1h_tokens, 0),
        coalesce(reasoning_tokens, 0), coalesce(input_audio_tokens, 0),
        coalesce(output_audio_tokens, 0), coalesce(cache_audio_read_tokens, 0),
        coalesce(web_searches, 0), duration_ms, booked_month, coalesce(calls, 1),
        coalesce(cleanup, false), coalesce(kind, 'usage'), coalesce(tenant, 'default'), id,
        cost_usd, cost_source, coalesce(app, 'default'), provider, model, service, "user", agent,
        workflow, thread, execution, coalesce(ancestors[1], execution), ancestors, caller,
        category, phase, tags, trace_id, span_id, response_id, response_model, service_tier,
        units, price_entry, charges, corrects, corrects_tenant, reason, author,
        list_cost_usd, list_charges
    from json_populate_recordset(null::costbook.entries, rows);
    return true;
exception when unique_violation then
    return false;
end $$;

create or replace view finance.usage as
select id, tenant, app, "user", agent, workflow, thread, execution, ancestors, caller, category,
    phase, tags, trace_id, span_id, provider, model, service, response_id, response_model,
    service_tier, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
    cache_write_1h_tokens, reasoning_tokens, input_audio_tokens, output_audio_tokens,
    cache_audio_read_tokens, web_searches, units, duration_ms, cost_usd, cost_source, price_entry,
    charges, cleanup, occurred_at, recorded_at, counted_at, booked_month,
    coalesce(list_cost_usd, cost_usd) as list_cost_usd, list_charges
from costbook.entries where kind = 'usage';

create or replace view finance.entries as
select seq, kind, id, tenant, app, "user", agent, workflow, thread, execution, ancestors, caller,
    category, phase, tags, trace_id, span_id, provider, model, service, response_id,
    response_model, service_tier, calls, input_tokens, output_tokens, cache_read_tokens,
    cache_write_tokens, cache_write_1h_tokens, reasoning_tokens, input_audio_tokens,
    output_audio_tokens, cache_audio_read_tokens, web_searches, units, duration_ms, cost_usd,
    cost_source, price_entry, charges, cleanup, occurred_at, recorded_at, counted_at, booked_month,
    nullif(corrects, '') as corrects, corrects_tenant, reason, author,
    coalesce(list_cost_usd, cost_usd) as list_cost_usd, list_charges
from costbook.entries;

-- A view's * stands for the columns that there were when it was made.
create or replace view costbook.standing as
select * from costbook.entries as entry
where calls = 1 and not exists (
    select from costbook.entries as later
    where later.corrects = coalesce(entry.corrects, entry.id) and later.seq > entry.seq
        and later.corrects_tenant = coalesce(entry.corrects_tenant, entry.tenant)
);

create or replace view finance.daily_spend as
select day, booked_month, tenant, app, provider, model, service, sum(calls)::bigint as calls,
    sum(input_tokens)::bigint as input_tokens, sum(output_tokens)::bigint as output_tokens,
    sum(cache_read_tokens)::bigint as cache_read_tokens, trim_scale(sum(cost_usd)) as cost_usd,
    trim_scale(sum(estimated_usd)) as estimated_usd, sum(unpriced_calls)::bigint as unpriced_calls,
    trim_scale(sum(cost_usd + discount_usd)) as list_cost_usd
from (
    select (at at time zone (select timezone from costbook.folded))::date as day, booked_month,
        tenant, app, provider, model, service, calls, input_tokens, output_tokens,
        cache_read_tokens, cost_usd, estimated_usd, unpriced_calls, discount_usd
    from costbook.rollup_daily
    union all
    select (counted_at at time zone (select timezone from costbook.folded))::date, booked_month,
        tenant, app, provider, model, service, calls, input_tokens, output_tokens,
        cache_read_tokens, coalesce(cost_usd, 0),
        case when cost_source = 'estimate' then cost_usd else 0 end,
        case when cost_source = 'unpriced' then calls else 0 end,
        coalesce(list_cost_usd - cost_usd, 0)
    from costbook.entries
    -- The upper bound changes nothing, but with it the planner uses the index.
    where seq > (select through from costbook.folded)
        and seq <= (select max(seq) from costbook.entries)
) as parts
group by 1, 2, 3, 4, 5, 6, 7;
