"""0.1.0 kept grants, approvals and executions' limits only on its counters. They become records.

The dump is of a 0.1.0 ledger after 220 seeded changes: calls, starts, pauses and decisions,
grants, stops, corrections, and budgets that were edited, reshaped, deleted and added again.
"""

from pathlib import Path

from tests.support.stack import Stack

DUMP = Path(__file__).with_name("0.1.0-changes.dump")
STATE = (
    "select * from costbook.approvals order by id",
    "select kind, name, value, source from costbook.settings where value notnull order by 1, 2",
    "select budget, tenant, key, execution, period_start, granted_usd, spent_usd, limit_calls"
    " from finance.budget_actuals where granted_usd + spent_usd > 0 order by 1, 2, 3, 4, 5",
    "select id, notes::jsonb - 'sent' - 'self_approved_usd' from costbook.counters"
    " where notes::jsonb - 'sent' <> '{}' order by id",
)


def test_nothing_moves_and_all_can_be_rebuilt(private_folder, empty_database_url, nats):
    stack = Stack(private_folder, empty_database_url, nats)
    stack.cli("restore", DUMP)
    stack.cli("migrate")
    stack.cli("verify")
    before = [stack.sql(query) for query in STATE]
    assert all(before)
    stack.sql("truncate costbook.counters, costbook.settings, costbook.approvals")
    stack.cli("rebuild")
    assert [stack.sql(query) for query in STATE] == before
    assert "ada" in stack.cli("grants", "list", "--all").stdout


def test_a_changed_time_zone_moves_the_periods(private_folder, empty_database_url, nats):
    stack = Stack(private_folder, empty_database_url, nats)
    stack.cli("restore", DUMP)
    # As 0.1.0 did it: a counter that had a grant or a note kept its start and end.
    stack.sql(
        "select costbook.put_settings(jsonb_build_array(jsonb_build_array(kind, name,"
        " value || '{\"timezone\": \"America/Denver\"}')), source, 'ada')"
        " from costbook.settings where kind = 'budget' and name = '{plan}'"
    )
    stack.cli("migrate")
    stack.cli("verify")
