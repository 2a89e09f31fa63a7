"""Short runs of the fault harness. `scripts/faults` is the long one."""

import os
import shutil

import pytest

from tests.faults.faults import CLUSTER, GATEWAYS, MACHINE, fault, kill_gateways_in_outage
from tests.faults.gateway_trial import GatewayTrial
from tests.faults.sites import Cluster, Gateways, Machine
from tests.faults.trial import Trial

_RECORDS_PER_SECOND = 600
_FORGET_HOLDS = """
    create function forget() returns trigger language plpgsql
        as 'begin new.held_usd := 0; return new; end';
    create trigger forget before insert or update on costbook.counters
        for each row execute function forget()
"""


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
        sql(_FORGET_HOLDS)
        found = await Trial(site, 1, _RECORDS_PER_SECOND).run([], least_events=2500)
    assert {"doubled", "over a hard cap"} <= found.wrong.keys()
    assert found.over_usd > 0


async def test_the_promises_hold_through_gateways_under_faults(private_folder):
    with Gateways(private_folder, fsync=False) as site:
        found = await GatewayTrial(site, 1).run([fault for fault in GATEWAYS if fault.short], 200)
    assert not found.wrong, found.summary()
    assert found.events >= 100 and found.refused and found.failed


async def test_the_gateways_audit_notices_lost_spools_and_broken_hold_accounting(private_folder):
    def lose_spools():
        shutil.rmtree(os.environ["COSTBOOK_SPOOL_DIR"])

    fault(faults := [], "Spools lost", 1, lose_spools)(kill_gateways_in_outage)
    with Gateways(private_folder, fsync=False) as site:
        site.stack.sql(_FORGET_HOLDS)
        found = await GatewayTrial(site, 1).run(faults, 150)
    assert {"lost", "over a hard cap"} <= found.wrong.keys()
