-- Makes the records of what a ledger has so far: their history from the audit log, and their
-- effect from the settings and counters, so that no limit moves.

insert into costbook.setting_changes (at, actor, kind, name, value, source)
select at, actor, kind, name, after, source
from costbook.audit join costbook.settings
    on action in ('set ' || kind, 'delete ' || kind) and subject::text[] collate "C" = name
where kind <> 'catalogue'
order by id;

insert into costbook.setting_changes (at, actor, kind, name, value, source)
select now(), 'migration', kind, name, value, source from costbook.settings as setting
where value is distinct from (
    select value from costbook.setting_changes as change
    where (change.kind, change.name) = (setting.kind, setting.name) order by seq desc limit 1
)
order by revision;

-- When a budget got another time zone, a counter with a grant or a note kept its old start and end.
update costbook.counters set period_start = period::timestamp at time zone zone,
    period_end = (period::timestamp + length) at time zone zone
from (
    select name[1] as name, coalesce(value ->> 'timezone', 'UTC') as zone,
        replace('1 ' || (value ->> 'period'), '1 quarter', '3 months')::interval as length
    from costbook.settings as setting
    where kind = 'budget' and value ->> 'period' in ('day', 'week', 'month', 'quarter', 'year')
        and exists (
            select from costbook.setting_changes as change
            where (change.kind, change.name) = (setting.kind, setting.name)
                and change.value -> 'timezone' is distinct from setting.value -> 'timezone'
        )
) as moved
where budget = moved.name;

insert into costbook.grants (
    at, actor, reason, usd, tokens, calls, self_approved_usd, rule,
    counter, budget, tenant, key, execution, period, period_start, period_end
)
select at, actor, coalesce(given.reason, ''), coalesce(given.usd, 0), coalesce(given.tokens, 0),
    coalesce(given.calls, 0), 0, subject[1],
    counter.id, budget, tenant, key, counter.execution, counter.period, period_start, period_end
from costbook.audit, jsonb_to_record(after)
    as given (usd numeric, tokens bigint, calls bigint, period text, execution text, reason text),
lateral (
    -- A grant on an execution's own counter names the budget that governs it.
    select * from costbook.counters
    where budget in (subject[1], '') and (tenant, key) = (subject[2], subject[3])
        and (period, execution) = (coalesce(given.period, ''), coalesce(given.execution, ''))
        and id in (
            select id from costbook.counters where granted_usd + granted_tokens + granted_calls > 0
        )
    order by budget desc limit 1
) as counter
where action = 'grant'
order by audit.id;

-- What the audit log does not account for, and what end users have approved.
insert into costbook.grants (
    actor, reason, usd, tokens, calls, self_approved_usd, rule,
    counter, budget, tenant, key, execution, period, period_start, period_end
)
select * from (
    select 'migration', 'carried over', granted_usd - coalesce(known.usd, 0) as usd,
        granted_tokens - coalesce(known.tokens, 0) as tokens,
        granted_calls - coalesce(known.calls, 0) as calls,
        coalesce((notes::json ->> 'self_approved_usd')::numeric, 0) as self_approved_usd,
        coalesce(nullif(budget, ''), 'run'),
        id, budget, tenant, key, execution, period, period_start, period_end
    from costbook.counters left join (
        select counter as id, sum(usd) as usd, sum(tokens) as tokens, sum(calls) as calls
        from costbook.grants
        where not exists (
            select from costbook.budget_resets as reset
            where reset.budget = grants.budget and reset.at > grants.at
        )
        group by counter
    ) as known using (id)
    where (granted_usd, granted_tokens, granted_calls) <> (0, 0, 0)
) as rest
where (usd, tokens, calls, self_approved_usd) <> (0, 0, 0, 0);

-- Where the counter has gone with its budget, the request still names that budget.
insert into costbook.approval_requests
select approvals.id, opened_at, body, counter, coalesce(budget, body #>> '{state,budget}'),
    coalesce(tenant, body #>> '{state,tenant}', ''), coalesce(key, body #>> '{state,key}'),
    coalesce(execution, ''), coalesce(period, ''), period_start, period_end
from costbook.approvals left join costbook.counters on counters.id = counter;

insert into costbook.approval_decisions
select approvals.id, decided_at, decided_by, status, granted, case when status = 'rejected'
    then (notes::json -> 'rejected' ->> (body #>> '{state,measure}'))::numeric end
from costbook.approvals left join costbook.counters on counters.id = counter
where status <> 'pending';

update costbook.executions set limits = costbook.pinned_in(notes)
from costbook.counters where counters.id = counter and notes is not null;

do $$
declare
    name text;
begin
    foreach name in array array[
        'setting_changes', 'grants', 'approval_requests', 'approval_decisions', 'executions',
        'run_limits'
    ] loop
        execute format('create trigger append_only before update or delete or truncate
            on costbook.%I for each statement execute function costbook.refuse_change()', name);
    end loop;
end $$;
