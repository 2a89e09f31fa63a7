-- A counter's max_usd, max_tokens or max_calls, as Config.rule_for and Counter.gauges give it.
-- Null if it has none. `of_key` is its key's own rule, if any. Postgres inlines this.
create function costbook.effective_limit(name text, rule jsonb, of_key jsonb, granted numeric)
returns numeric language sql immutable parallel safe as $$
    select case when of_key ? 'exempt' then null
        else coalesce((of_key ->> name)::numeric, (rule ->> name)::numeric) + granted end
$$;

-- Finds each counter's rules as Worksheet.rules does. A period that has ended keeps the rules that
-- it ended with; one from before its budget has that budget's first.
create or replace view finance.budget_actuals as
with budgets as (
    select name[1] as name, value as rule, coalesce(value ->> 'scope', 'app') as scope
    from costbook.settings where kind = 'budget' and value is not null
), governing as (
    select name, rule, rule #> '{match,workflow}' as workflows from budgets
    where scope = 'execution' and coalesce(rule -> 'match', '{}') - 'workflow' = '{}'
), ruled as (
    select counter.*, budgets.name, budgets.scope, false as pinned,
        coalesce(root.notes::jsonb -> 'others' -> budgets.name, past.rule, budgets.rule) as rule,
        past.as_of
    from costbook.counters as counter
    join budgets on budgets.name = counter.budget
    left join costbook.executions as run
        on budgets.scope in ('execution', 'caller') and run.tenant = counter.tenant
        and run.id = coalesce(nullif(counter.execution, ''), counter.key)
    left join costbook.executions as top on (top.tenant, top.id) = (run.tenant, run.root)
    left join costbook.counters as root on root.id = top.counter
    left join lateral (
        select value as rule, greatest(at, counter.period_end) as as_of
        from costbook.setting_changes
        where counter.period_end <= now() and kind = 'budget' and name = array[budgets.name]
            and value -> 'period' = budgets.rule -> 'period'
            and coalesce(value ->> 'scope', 'app') = budgets.scope
        order by case when at <= counter.period_end then seq else -seq end desc limit 1
    ) as past on true
    where counter.key <> ''
    union all
    select counter.*, coalesce(own.rule ->> 'name', 'run'), 'execution', own.pinned, own.rule,
        null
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
    case when of_key ? 'exempt' then 'none'
        else coalesce(of_key ->> 'action', rule ->> 'action', 'stop') end as action,
    trim_scale(limit_usd) as limit_usd, granted_usd, trim_scale(spent_usd) as spent_usd,
    trim_scale(held_usd) as held_usd, trim_scale(unsettled_usd) as unsettled_usd,
    trim_scale(limit_usd - spent_usd - held_usd - unsettled_usd) as remaining_usd,
    costbook.effective_limit('max_tokens', rule, of_key, granted_tokens)::bigint as limit_tokens,
    spent_tokens,
    costbook.effective_limit('max_calls', rule, of_key, granted_calls)::bigint as limit_calls,
    spent_calls
from ruled
left join lateral (
    select value from costbook.setting_changes
    where not pinned and kind = 'key' and name = array[ruled.name, tenant, key]
        and (as_of is null or at <= as_of)
    order by seq desc limit 1
) as own on true
left join lateral (
    select value from costbook.setting_changes
    where not pinned and kind = 'key' and name = array[ruled.name, '', key]
        and (as_of is null or at <= as_of)
    order by seq desc limit 1
) as anywhere on true,
lateral (select coalesce(own.value, anywhere.value) as of_key) as keyed,
lateral (select costbook.effective_limit('max_usd', rule, of_key, granted_usd)) as usd (limit_usd);
