"""Short runs of the fault harness. `scripts/faults` is the long one."""

import pytest

from tests.faults.faults import CLUSTER, MACHINE
from tests.faults.sites import Cluster, Machine
from tests.faults.trial import Trial

_RECORDS_PER_SECOND = 600


@pytest.mark.parametrize(("kind", "faults"), [(Machine, MACHINE), (Cluster, CLUSTER)])
async def test_the_promises_hold_under_faults(private_folder, kind, faults):
    with kind(private_folder, fsync=False) as site:
        trial = Trial(site, 1, _RECORDS_PER_SECOND)
        found = await trial.run([fault for fault in faults if fault.short], least_events=1000)
    assert not found.wrong, found.summary()
    assert found.events >= 1000 and found.admitted and found.refused


async def test_the_audit_notices_broken_deduplication_and_hold_accounting(private_folder):
    with Machine(private_folder, fsync=False) as site:
        sql = site.stack.sql
        # Known ids are not looked for, and nothing stops them going in again.
        [(find,)] = sql("select pg_get_functiondef('costbook.find'::regproc)")
        sql(find.replace("kind = 'usage'", "false"))
        sql("drop index costbook.entries_identity; create index on costbook.entries (tenant, id)")
        sql(
            "create function forget() returns trigger language plpgsql as"
            " 'begin new.held_usd := 0; return new; end';"
            "create trigger forget before insert or update on costbook.counters"
            " for each row execute function forget()"
        )
        found = await Trial(site, 1, _RECORDS_PER_SECOND).run([], least_events=2500)
    assert {"doubled", "over a hard cap"} <= found.wrong.keys()
    assert found.over_usd > 0
