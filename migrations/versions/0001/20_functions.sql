-- The hot paths' statements. They decide nothing: they are functions so that the server keeps
-- their plans and several fit in one round trip. A plan is kept from when its tables were
-- empty, hence the settings that rule out scans.

-- Two locks, always in this order: the log's, then the counters'. The timeouts free them
-- from a replica that has frozen.
create function costbook.lock(which integer, idle_timeout text) returns void
language plpgsql as $$
begin
    perform set_config('idle_in_transaction_session_timeout', idle_timeout, true),
        set_config('lock_timeout', '5s', true), pg_advisory_xact_lock(1131377524, which);
end $$;

create function costbook.lock_log() returns void language plpgsql as $$
begin
    perform costbook.lock(1, '1500ms');
end $$;

create function costbook.lock_counters() returns void language plpgsql as $$
begin
    perform costbook.lock(2, '1200ms');
end $$;

create function costbook.lock_all() returns void language plpgsql as $$
begin
    perform costbook.lock(1, '30s'), costbook.lock(2, '30s');
end $$;

create function costbook.find(tenants json, ids json) returns text
language plpgsql set enable_seqscan = off set plan_cache_mode = force_generic_plan set jit = off
as $$
begin
    return (
        select concat('[', (select revision from costbook.ledger),
            ',[', string_agg(known, ','), '],[', string_agg(hold, ','), ']]')
        from (
            select (
                select json_build_array(tenant, id, digest, cost_usd::text, cost_source)::text
                from costbook.entries where kind = 'usage' and tenant = t and id = i
            ) as known, (select body from costbook.holds where tenant = t and id = i) as hold
            from rows from (json_array_elements_text(tenants), json_array_elements_text(ids))
                as asked (t, i)
        ) as found
    );
end $$;

-- One statement, so that a plain check, which takes no lock, sees one snapshot.
create function costbook.load(wanted json, tenants json, ids json) returns text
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
            then json_build_array(t, i)::text end, ','))
        from (
            select t, i, (select body from costbook.holds where tenant = t and id = i) as hold
            from rows from (json_array_elements_text(tenants), json_array_elements_text(ids))
                as asked (t, i)
            offset 0
        ) as found
    ), ']]');
end $$;

-- False if one is recorded already. Not an error, which would copy the batch to the server's log.
create function costbook.put_entries(rows json) returns boolean language plpgsql as $$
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
        service_tier, units, price_entry, charges, corrects, corrects_tenant, reason, author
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
        units, price_entry, charges, corrects, corrects_tenant, reason, author
    from json_populate_recordset(null::costbook.entries, rows);
    return true;
exception when unique_violation then
    return false;
end $$;

create function costbook.update_counters(rows jsonb) returns void
language plpgsql set enable_seqscan = off set enable_mergejoin = off set enable_hashjoin = off
set plan_cache_mode = force_generic_plan set jit = off
as $$
begin
    update costbook.counters set
        spent_usd = (c ->> 1)::numeric, spent_tokens = (c -> 2)::bigint,
        spent_calls = (c -> 3)::bigint, held_usd = (c ->> 4)::numeric,
        held_tokens = (c -> 5)::bigint, held_calls = (c -> 6)::bigint,
        in_flight = (c -> 7)::bigint, unsettled_usd = (c ->> 8)::numeric,
        unsettled_tokens = (c -> 9)::bigint, unsettled_calls = (c -> 10)::bigint,
        granted_usd = (c ->> 11)::numeric, granted_tokens = (c -> 12)::bigint,
        granted_calls = (c -> 13)::bigint, notes = c ->> 14
    from jsonb_array_elements(rows) as c where id = c ->> 0;
end $$;

create function costbook.insert_counters(rows jsonb) returns void language plpgsql as $$
begin
    insert into costbook.counters
    select c ->> 0, (c ->> 1)::numeric, (c -> 2)::bigint, (c -> 3)::bigint, (c ->> 4)::numeric,
        (c -> 5)::bigint, (c -> 6)::bigint, (c -> 7)::bigint, (c ->> 8)::numeric,
        (c -> 9)::bigint, (c -> 10)::bigint, (c ->> 11)::numeric, (c -> 12)::bigint,
        (c -> 13)::bigint, c ->> 14,
        r ->> 1, r ->> 2, r ->> 3, r ->> 4, r ->> 5, (r ->> 6)::timestamptz, (r ->> 7)::timestamptz
    from (select r, r -> 0 as c from jsonb_array_elements(rows) as r offset 0) as new;
end $$;

create function costbook.put_holds(rows jsonb) returns void language plpgsql as $$
begin
    insert into costbook.holds
    select h ->> 0, h ->> 1, (h ->> 2)::timestamptz, (h -> 3)::boolean, h ->> 4
    from jsonb_array_elements(rows) as h
    on conflict (tenant, id) do update set
        lease_until = excluded.lease_until, unsettled = excluded.unsettled, body = excluded.body;
end $$;

create function costbook.delete_holds(tenants json, ids json) returns void
language plpgsql set enable_seqscan = off set plan_cache_mode = force_generic_plan set jit = off
as $$
begin
    delete from costbook.holds where ctid = any (array(
        select (select ctid from costbook.holds where tenant = t and id = i)
        from rows from (json_array_elements_text(tenants), json_array_elements_text(ids))
            as asked (t, i)
    ));
end $$;

create function costbook.put_released(tenants json, ids json) returns void language plpgsql as $$
begin
    insert into costbook.released (tenant, id)
    select * from rows from (json_array_elements_text(tenants), json_array_elements_text(ids))
    on conflict do nothing;
end $$;

create function costbook.put_executions(rows json) returns void language plpgsql as $$
begin
    insert into costbook.executions
    select * from json_populate_recordset(null::costbook.executions, rows) on conflict do nothing;
end $$;

create function costbook.put_approvals(rows jsonb) returns void language plpgsql as $$
begin
    insert into costbook.approvals (id, counter, expires_at, body)
    select body ->> 'id', counter, (body #>> '{state,resets_at}')::timestamptz, body
    from jsonb_to_recordset(rows) as opened (counter text, body jsonb);
end $$;

create function costbook.put_quarantine(rows json) returns void language plpgsql as $$
begin
    insert into costbook.quarantine (conflict, tenant, event_id, reason, body, fingerprint)
    select conflict, tenant, id, reason, bytes, sha256(bytes)
    from json_to_recordset(rows)
            as rejected (conflict boolean, tenant text, id text, reason text, body text),
        decode(body, 'base64') as bytes
    on conflict (fingerprint) do nothing;
end $$;

create function costbook.put_notices(rows json) returns void language plpgsql as $$
begin
    insert into costbook.notices (body) select json_array_elements(rows);
end $$;

create function costbook.take_notices(most integer) returns text
language plpgsql set enable_seqscan = off set plan_cache_mode = force_generic_plan set jit = off
as $$
declare
    taken text;
begin
    perform set_config('idle_in_transaction_session_timeout', '3s', true);
    with marked as (
        update costbook.notices set sent = true where id = any (array(
            select id from costbook.notices where not sent
            order by id limit most for update skip locked
        ))
        returning id, body
    )
    select coalesce(json_agg(json_build_array(id, body) order by id), '[]') into taken from marked;
    return taken;
end $$;

create function costbook.settings_since(known bigint) returns text language plpgsql as $$
begin
    return json_build_array((select revision from costbook.ledger), (
        select coalesce(json_agg(json_build_array(kind, name, value)), '[]')
        from costbook.settings where revision > known
    ));
end $$;

create function costbook.next_revision() returns bigint language sql as $$
    update costbook.ledger set revision = revision + 1 returning revision
$$;

create function costbook.put_settings(rows jsonb, origin text, who text) returns void
language plpgsql as $$
declare
    next constant bigint := costbook.next_revision();
begin
    with given as (
        select s ->> 0 as kind, array(select jsonb_array_elements_text(s -> 1)) as name,
            nullif(s -> 2, 'null') as value
        from jsonb_array_elements(rows) as s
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

create function costbook.put_audit(who text, what text, names json, detail jsonb) returns void
language sql as $$
    insert into costbook.audit (actor, action, subject, after)
    values (who, what, array(select json_array_elements_text(names)), detail)
$$;
