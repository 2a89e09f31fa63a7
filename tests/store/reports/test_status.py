"""What `costbook status` shows."""

from costbook.core.ledger.events import Rejected
from costbook.store.ledger import log
from costbook.store.reports import status

BUDGETS = """
[budgets.all]
scope = "app"
period = "year"
max_usd = 1000
[budgets.plan]
scope = "tenant"
period = "year"
max_usd = 10
keys.big.max_usd = 100
keys.staff.exempt = true
[budgets.users]
scope = "user"
max_usd = 50
tenants.acme.keys.ann.max_usd = 4
"""


async def keys_of(desk, budget, **options):
    (found,) = await status.budget_statuses(desk.db, budget=budget, **options)
    return [(each.key, each.condition) for each in found.counters]


async def test_bars_show_spent_unsettled_and_held(desk):
    desk.budgets(BUDGETS)
    await desk.spend(5, tenant="acme")
    await desk.abandon(1, tenant="acme")
    await desk.admit(2, tenant="acme")
    output = desk.run("status")
    assert "acme  ██████████▓▓░░░░····  $5 of $10, $1 unsettled, $2 held\n" in output
    assert "unattributed: $5 in 1 call with no user" in output
    assert "1 unsettled hold of $1" in output


async def test_the_fullest_keys_come_first_by_their_own_limits(desk):
    desk.budgets(BUDGETS)
    for tenant, usd in (("big", 30), ("staff", 500), ("acme", 8), ("beta", 11), ("tiny", 1)):
        await desk.spend(usd, tenant=tenant)
    order = [("beta", "exhausted"), ("acme", "warning"), ("big", "ok"), ("tiny", "ok")]
    assert await keys_of(desk, "plan") == [*order, ("staff", "ok")]
    assert await keys_of(desk, "plan", limit=1) == order[:1]
    assert await keys_of(desk, "plan", key="tiny") == order[3:]
    assert "and more" in desk.run("status", "plan", "--limit", "2")
    for tenant, user, usd in (("acme", "ann", 2), ("beta", "bob", 5), ("beta", "cy", 6)):
        await desk.spend(usd, tenant=tenant, user=user)
    assert await keys_of(desk, "users", limit=1) == [("ann", "ok")]


async def test_blocked_shows_until_the_limit_is_raised(desk):
    desk.budgets(BUDGETS)
    await desk.spend("9.9", tenant="acme")
    assert not await desk.admit(1, tenant="acme")
    assert "$9.90 of $10  blocked" in desk.run("status")
    await desk.editor.set_key("plan", "acme", {"max_usd": 20})
    assert await keys_of(desk, "plan") == [("acme", "ok")]


async def test_executions_show_under_the_budget_that_they_started_with(desk):
    await desk.start("early", 3)
    assert await keys_of(desk, "run") == [("early", "ok")]
    desk.budgets(
        '[budgets.each]\nscope = "execution"\nmax_usd = 2\n'
        '[budgets.visits]\nscope = "caller"\nmax_calls = 1\n'
        '[budgets.trial]\nscope = "execution"\nmatch.tenant = "default"\nmax_usd = 4'
    )
    await desk.start("x", 1)
    await desk.spend(1, execution="kid", ancestors=["x"], caller="search")
    await desk.start("y")
    assert await keys_of(desk, "each") == [("x", "exhausted"), ("early", "ok"), ("y", "ok")]
    assert await keys_of(desk, "visits") == [("search", "exhausted")]
    assert await keys_of(desk, "trial") == [("x", "ok")]
    assert "$1 of $1 (run)  exhausted" in desk.run("status")
    desk.sql(
        "set session_replication_role = replica;"
        " update costbook.executions set started_at = started_at - interval '2 days'"
    )
    assert await keys_of(desk, "each") == []
    assert await keys_of(desk, "each", key="x") == [("x", "exhausted")]


async def test_whatever_needs_a_person_is_listed(desk):
    desk.budgets('[budgets.plan]\nscope = "tenant"\nmax_usd = 1\naction = "pause"')
    await desk.spend(None, model="house:large", input_tokens=5)
    await desk.spend("0.25", service="ocr", cost_source="estimate")
    await log.record(desk.db, desk.cache, [Rejected("invalid JSON", b"{")])
    id = (await desk.admit(2, tenant="acme")).approval.id
    desk.run("stop", "--tenant", "default", "--reason", "unpaid")
    output = desk.run("status")
    for words in (
        "1 unpriced call",
        "costbook prices set house:large",
        "counted as $0.25",
        "1 quarantined event",
        id,
        "$0 of $1  paused",
        "$0.25 of $1  stopped",
        "tenant default: unpaid",
    ):
        assert words in output
    assert desk.json("status")["attention"]["estimated_usd"] == "0.25"


async def test_a_tenant_s_status_has_nothing_of_others(desk):
    desk.budgets(BUDGETS + '[budgets.secret]\nscope = "user"\nmatch.tenant = "secret"\nmax_usd = 1')
    await desk.spend(1, tenant="acme", user="ann")
    await desk.spend("7.77", tenant="secret", cost_source="estimate", service="secret")
    await desk.abandon("0.77", tenant="secret", user="secret")
    desk.run("stop", "--tenant", "secret")
    for command in (("status",), ("budgets", "list")):
        output = desk.run(*command, "--tenant", "acme", "--json")
        assert "secret" not in output and '.77"' not in output and "users" in output


async def test_names_stay_text(desk):
    desk.budgets(BUDGETS)
    await desk.spend(1, tenant="[red]a[/red]\x1b[2J%s{x}")
    output = desk.run("status", "--tenant", "[red]a[/red]\x1b[2J%s{x}")
    assert "[red]a[/red]\\x1b[2J%s{x}" in output and "\x1b" not in output
