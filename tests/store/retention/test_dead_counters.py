"""Counters of minutes and hours that are long past go, and nothing else does."""

from datetime import UTC, datetime, timedelta

from costbook.store.ledger import dead_counters
from tests.support.eventually import eventually
from tests.support.history import rebuild_from_nothing

LONG_AGO = datetime.now(UTC) - timedelta(days=5)
LEFT = "select budget, count(*) from costbook.counters where budget > '' group by 1 order by 1"


def age_budgets(desk):
    """They count from when they were made, so say that was long ago."""
    desk.budgets(
        "".join(
            f'[budgets.{p}]\nscope = "tenant"\nperiod = "{p}"\nmax_usd = 9\n'
            for p in ("minute", "hour", "day")
        )
    )
    desk.sql(
        "set session_replication_role = replica;"
        " update costbook.setting_changes set value = value - 'since';"
        " update costbook.settings set value = value - 'since'"
    )


async def test_they_go_and_verify_stays_clean_after_a_late_event(desk):
    age_budgets(desk)
    await desk.spend(1, occurred_at=LONG_AGO)
    await desk.spend(1)
    for _ in range(2):
        assert desk.sql(LEFT) == [("day", 2), ("hour", 2), ("minute", 2)]
        assert not await dead_counters.tidy(desk.db)
        assert desk.sql(LEFT) == [("day", 2), ("hour", 1), ("minute", 1)]
        await desk.verify()
        await desk.spend(1, occurred_at=LONG_AGO)
        await desk.verify()
    await rebuild_from_nothing(desk)
    assert desk.sql(LEFT) == [("day", 2), ("hour", 1), ("minute", 1)]


async def test_one_that_carries_a_hold_stays_until_that_is_settled(desk):
    age_budgets(desk)
    await desk.abandon(1, id="slow")
    backdate = (
        "update costbook.holds set body = (body::jsonb || jsonb_build_object('admitted_at',"
        " %s::text))::text"
    )
    desk.sql(backdate, LONG_AGO.isoformat())
    desk.sql("truncate costbook.counters")
    desk.run("rebuild")
    await dead_counters.tidy(desk.db)
    assert desk.sql(LEFT) == [("day", 1), ("hour", 1), ("minute", 1)]
    await desk.spend(1, id="slow")
    desk.stack.start("ledger")
    await eventually(lambda: desk.sql(LEFT) == [("day", 1)])
    await desk.verify()
