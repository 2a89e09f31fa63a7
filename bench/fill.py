"""Fills a ledger with lifelike events, far faster than recording them.

    python -m bench.fill --events 200000    # into COSTBOOK_DATABASE_URL

Apply budgets first. There are 100 tenants of very unequal size, 5,000 users, six models, a
service, runs of 20 calls and threads of three runs; a few calls are estimated or unpriced.
"""

import argparse
import asyncio
from datetime import UTC, datetime, timedelta

from costbook.store import config, database
from costbook.store.ledger import verification
from costbook.store.reports import rollups

_AT_ONCE = 100_000
_INSERT = """
    insert into costbook.entries (
        occurred_at, counted_at, recorded_at, booked_month, digest, input_tokens, output_tokens,
        cache_read_tokens, cache_write_tokens, cache_write_1h_tokens, reasoning_tokens,
        input_audio_tokens, output_audio_tokens, cache_audio_read_tokens, web_searches,
        duration_ms, calls, cleanup, kind, tenant, id, cost_usd, cost_source, app, provider, model,
        service, "user", agent, workflow, thread, execution, root_execution, caller, category,
        tags, price_entry, charges
    )
    select at, at, at, date_trunc('month', at at time zone %(timezone)s), n,
        input + cached, output, cached, 0, 0, 0, 0, 0, 0, 0, 200 + luck %% 5000, 1, false, 'usage',
        'tenant-' || tenant, md5('event' || n),
        case when tool then 0.002 when priced then input_usd + cached_usd + output_usd end,
        case when tool then 'tool' when not priced then 'unpriced'
            when luck %% 499 = 0 then 'estimate' else 'price-table' end,
        'default', provider, case when priced or tool then model else 'gpt-next' end,
        case when tool then 'web-search' end, 'user-' || tenant || '-' || person,
        (array['planner', 'researcher', 'writer'])[1 + n %% 3],
        (array['support', 'review', 'research', 'coding'])[1 + person %% 4],
        'thread-' || n / 60, 'run-' || n / 20, 'run-' || n / 20,
        case when tool then 'tool:search' end, case when tool then 'tools' else 'agents' end,
        jsonb_build_object('team', 'team-' || person %% 5),
        case when priced then provider || ':' || model end,
        case when priced then concat(
            '{"input":[', input, ',"', rate, '","', input_usd, '"],',
            '"cache_read":[' || nullif(cached, 0) || ',"' || rate * 0.25 || '","' || cached_usd
                || '"],',
            '"output":[', output, ',"', rate * 4, '","', output_usd, '"]}')::json end
    from (
        select *, input * rate * 0.000001 as input_usd, cached * rate * 0.00000025 as cached_usd,
            output * rate * 0.000004 as output_usd
        from (
            select n, luck, tool, not tool and luck %% 4999 <> 0 as priced, owner %% 50 as person,
                %(since)s + (n - %(first)s) * %(step)s as at,
                (100 * (owner / 2147483648.0::float) ^ 2 - 0.5)::int as tenant,
                case when tool then 0 else 200 + luck %% 4001 end as input,
                case when tool then 0 else 50 + luck %% 601 end as output,
                case when tool or luck %% 5 > 1 then 0 else 1024 end as cached,
                (array['openai', 'openai', 'openai', 'anthropic', 'anthropic', 'google'])[pick]
                    as provider,
                (array['gpt-4.1', 'gpt-4.1-mini', 'gpt-4o', 'claude-sonnet-4-5', 'claude-haiku-4-5',
                    'gemini-2.5-flash'])[pick] as model,
                (array[2, 0.4, 2.5, 3, 1, 0.3])[pick] as rate
            from (
                select n, luck, 1 + luck %% 7 as pick, luck %% 7 = 6 as tool,
                    hashint8(n / 60) & 2147483647 as owner
                from generate_series(%(start)s::bigint, %(end)s - 1) as n,
                    lateral (select hashint8(n + 1000000000) & 2147483647 as luck) as _
                offset 0
            ) as drawn offset 0
        ) as used offset 0
    ) as costed
"""


async def fill(db, events, *, since=None, until=None):
    """Spread `events` evenly from `since` to `until`: by default, over the last 30 days."""
    until = until or datetime.now(UTC)
    since = since or until - timedelta(days=30)
    first = (await rollups.folded(db)).last
    given = {
        "timezone": (await config.load(db)).books.timezone,
        "since": since,
        "step": (until - since) // events,
        "first": first,
    }
    for start in range(first, first + events, _AT_ONCE):
        async with db.transaction():
            await db.execute("select costbook.lock(1, '30s')")
            end = min(start + _AT_ONCE, first + events)
            await db.execute(_INSERT, given | {"start": start, "end": end})
    await verification.rebuild(db, "bench")
    await db.execute(
        """
        insert into costbook.executions
            (tenant, id, counter, root, started_at, app, workflow, "user", thread)
        select run.tenant, run.execution, counter.id, run.execution, started_at, 'default',
            workflow, person, thread
        from (
            select tenant, execution, min(counted_at) as started_at, min(workflow) as workflow,
                min("user") as person, min(thread) as thread
            from costbook.entries where seq > %s and execution is not null group by 1, 2
        ) as run join costbook.counters as counter
            on (counter.budget, counter.tenant, counter.key) = ('', run.tenant, run.execution)
        on conflict do nothing
        """,
        (first,),
    )
    while (state := await rollups.folded(db)).through < state.last:
        await rollups.catch_up(db)
        await asyncio.sleep(0.05)  # a ledger may be folding instead
    await db.execute("vacuum analyze")  # as autovacuum would have done by now


def fill_ledger(events, database_url=None, **span):
    async def main():
        async with database.connect(database_url) as db:
            await fill(db, events, **span)

    asyncio.run(main())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--events", type=int, default=200_000)
    fill_ledger(parser.parse_args().events)
