-- A retired id can be neither booked nor held again. Whether there is any is asked once for a
-- batch, so a ledger that has none looks up nothing more for each call.

create or replace function costbook.find(tenants json, ids json) returns text
language plpgsql set enable_seqscan = off set plan_cache_mode = force_generic_plan set jit = off
as $$
begin
    return (
        select concat('[', (select revision from costbook.ledger),
            ',[', string_agg(known, ','), '],[', string_agg(hold, ','), ']]')
        from (
            select coalesce((
                select json_build_array(tenant, id, digest, cost_usd::text, cost_source)::text
                from costbook.entries where kind = 'usage' and tenant = t and id = i
            ), case when exists (select from costbook.retired_ids) then (
                select json_build_array(t, i, digest, cost_usd::text, cost_source)::text
                from costbook.retired_ids where key = costbook.retired_key(true, t, i)
            ) end) as known, (select body from costbook.holds where tenant = t and id = i) as hold
            from rows from (json_array_elements_text(tenants), json_array_elements_text(ids))
                as asked (t, i)
        ) as found
    );
end $$;

create or replace function costbook.load(wanted json, tenants json, ids json) returns text
language plpgsql set enable_seqscan = off set plan_cache_mode = force_generic_plan set jit = off
as $$
begin
    return concat_ws('', '[', (select revision from costbook.ledger), ',[', (
        select string_agg('[' || concat_ws(',', to_json(id),
            spent_usd, spent_tokens, spent_calls, held_usd, held_tokens, held_calls, in_flight,
            unsettled_usd, unsettled_tokens, unsettled_calls,
            granted_usd, granted_tokens, granted_calls, notes) || ']', ',')
        from costbook.counters where id = any (array(select json_array_elements_text(wanted)))
    ), '],[', (
        select concat(string_agg(hold, ','), '],[', string_agg(case
            when hold is not null then null
            when exists (
                select from costbook.entries where kind = 'usage' and tenant = t and id = i offset 0
            ) or exists (select from costbook.released where tenant = t and id = i offset 0)
            or exists (select from costbook.retired_ids) and exists (
                select from costbook.retired_ids where key = costbook.retired_key(true, t, i) offset 0
            )
            then json_build_array(t, i)::text end, ','))
        from (
            select t, i, (select body from costbook.holds where tenant = t and id = i) as hold
            from rows from (json_array_elements_text(tenants), json_array_elements_text(ids))
                as asked (t, i)
            offset 0
        ) as found
    ), ']]');
end $$;
