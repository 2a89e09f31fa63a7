"""An erased name is in no table, and every amount is as it was."""

import json
import re
from hashlib import sha256

import psycopg
import pytest

from costbook.core.admission.requests import Approve
from costbook.core.errors import InvalidInputError, UnavailableError
from costbook.core.token_form import TokenForm
from costbook.store import database, idempotency, tokens
from costbook.store.admission import approvals, granted, grants, holds, stops
from costbook.store.erasure import edits, erase, names
from costbook.store.finance import closing
from costbook.store.finance.import_reversal import reverse_import
from costbook.store.idempotency import Key
from costbook.store.ledger import corrections, log, quarantine
from costbook.store.reports.selection import Selection
from costbook.store.reports.spend import spend
from costbook.wire.codec import read_events
from tests.support.books import MONTH, START, Books
from tests.support.history import BUDGETS, History, answers, in_dump, rebuild_from_nothing

ZOE, THREAD, PHONE, CITY, TRACE = (
    "zoë@example.com",
    "divorce-papers",
    "+4930555",
    "Lübeck",
    "trace-77",
)
HERS = {"tenant": "acme", "user": ZOE, "thread": THREAD, "trace_id": TRACE}
HERS["tags"] = {"phone": PHONE, "city": CITY, "team": "legal"}
TAG_BUDGETS = """
[budgets.by-phone]
scope = "tag:phone"
max_usd = 50
[budgets.by-team]
scope = "tag:team"
max_usd = 500
[budgets.by-thread]
scope = "thread"
max_usd = 500
"""
OLD = {"id": "old", "occurred_at": START.isoformat(), "cost_usd": "0.5", **HERS}
INVALID = json.dumps({"id": "bad", "cost_usd": -1, **HERS}).encode()
GARBLED = json.dumps(HERS).encode()[:-1]


class WithZoe(History):
    """She is a user of acme only, and shares its threads."""

    def call(self):
        call = super().call()
        if call["user"] != ZOE:
            return call | {"tags": {"team": "legal"}}
        return call | {"tenant": "acme", "tags": HERS["tags"]}


async def send(desk, body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return [each.status for each in (await log.record(desk.db, desk.cache, read_events(body))).each]


async def seed(desk, number, named=ZOE):
    db, why = desk.db, {"reason": f"asked by {ZOE}, about {THREAD}.", "actor": "bo"}
    desk.run("webhooks", "add", "theirs", "http://127.0.0.1:9/", "--tenant", "acme")
    desk.run("webhooks", "add", "all", "http://127.0.0.1:9/")
    desk.budgets(BUDGETS + TAG_BUDGETS)
    assert await send(desk, OLD) == ["recorded"]
    await closing.close(db, MONTH, actor="bo")
    paused = await desk.admit(5, **HERS)
    assert await approvals.answer_approve(
        db, desk.cache, Approve(paused.approval.id, tenant="acme", user=ZOE, usd=1)
    )
    await desk.abandon("0.1", **HERS, execution="hers")
    await corrections.adjust(db, "old", "0.75", tenant="acme", **why)
    await desk.spend(1, id="moved", **HERS)
    await corrections.reassign(
        db, "moved", {"user": "bo", "tag:city": CITY * 2}, tenant="acme", **why
    )
    await desk.spend(1, tenant="acme", thread=THREAD, tags={"city": CITY})
    await corrections.credit(db, 1, {"tenant": "acme"}, at=START, **why)
    await grants.grant(db, "by-phone", PHONE, {"usd": 1}, **why)
    await granted.grant_once(
        db, Key(f"top-up {ZOE}"), "seat", ZOE, {"usd": 1}, tenant="acme", **why
    )
    await idempotency.once(db, Key("form"), "", lambda: approvals.list_approvals(db))
    row = "id,occurred_at,cost_usd,tenant\nimported,2026-01-05T00:00:00Z,1,acme"
    await reverse_import(
        db,
        (await Books(db, desk.stack).load(row, name=f"of {named}")).id,
        reason=f"not for {named}",
        actor="bo",
    )
    await grants.grant(db, "plan", "acme", {"usd": 100}, **why)
    await desk.editor.set_key("by-phone", PHONE, {"max_usd": 400})
    await stops.stop(db, "thread", THREAD, tenant="acme", **why)
    await WithZoe(desk, number, BUDGETS + TAG_BUDGETS, ("ada", "bo", ZOE)).make(150)
    await desk.editor.set_budget("hers", {"scope": "app", "match": {"user": ZOE}, "max_usd": 900})
    for body in (INVALID, GARBLED, OLD | {"cost_usd": 3}):
        await send(desk, body)
    await quarantine.retry(db, 3, actor="bo", changes={"id": "again", "tags": HERS["tags"]})
    key = TokenForm(name="laptop", role="gateway", tenant="acme", user=ZOE, tags=HERS["tags"])
    return await tokens.create(db, key, actor="bo")


async def figures(desk, *names):
    """The answers, with each of these names and each alias as a question mark."""
    erased = re.compile("|".join([*map(re.escape, names), "erased-[0-9a-f]{16}"]))
    found = await answers(desk)

    found += await spend(desk.db, Selection(), ["tenant", "user", "thread", "tag:team", "month"])
    lines = (repr(line) for each in found for line in (each if isinstance(each, list) else [each]))
    return sorted(re.sub(r"(counter|reason)='[^']*'", "", erased.sub("?", line)) for line in lines)


@pytest.mark.parametrize("number", range(2))
async def test_a_user_is_in_no_table_and_every_figure_stays(desk, number):
    key, secret = await seed(desk, number), (ZOE, THREAD, PHONE, CITY, TRACE)
    before, seen = await figures(desk, *secret), in_dump(desk.stack, *secret)
    assert seen[ZOE] >= {
        "entries",
        "counters",
        "executions",
        "holds",
        "grants",
        "approval_requests",
        "approval_decisions",
        "approvals",
        "settings",
        "setting_changes",
        "audit",
        "notices",
        "deliveries",
        "quarantine",
        "tokens",
        "idempotency_keys",
        "imports",
        "import_reversals",
        "rollup_daily_user",
    }
    shown = await erase.preview(desk.db, "acme", ZOE)
    assert in_dump(desk.stack, *secret) == seen

    erased = await erase.erase(desk.db, "acme", ZOE, actor="bo")
    assert in_dump(desk.stack, *secret) == {}
    assert (erased.rows, erased.closed_months) == (shown.rows, [MONTH])
    assert "tag:team=legal" in erased.shared
    assert desk.sql("select subject from costbook.audit where action = 'erase user'") == [
        (["acme", erased.alias],)
    ]
    assert not await tokens.find_live(desk.db, [tokens.digest_of(key.secret)])
    assert await figures(desk, *secret) == before
    await rebuild_from_nothing(desk)
    assert await figures(desk, *secret) == before

    assert await send(desk, OLD) == ["duplicate"]
    assert await send(desk, INVALID) == await send(desk, GARBLED) == ["quarantined"]
    assert (await erase.erase(desk.db, "acme", ZOE, actor="bo")).rows == {}
    assert in_dump(desk.stack, *secret) == {}


async def test_a_tenant_is_in_no_table_and_every_figure_stays(desk):
    await seed(desk, 2, named="acme")
    await desk.spend(1, id="away", tenant="acme")
    await corrections.reassign(
        desk.db, "away", {"tenant": "globex"}, tenant="acme", reason="from acme", actor="bo"
    )
    secret = (ZOE, THREAD, PHONE, CITY, TRACE, "acme")

    def sums():
        limits = (
            "select budget, limit_usd, spent_usd, held_usd, unsettled_usd from"
            " finance.budget_actuals where spent_calls + held_usd + granted_usd > 0"
        )
        return sorted(
            desk.sql(limits) + desk.sql("select day, cost_usd, calls from finance.daily_spend"),
            key=str,
        )

    before, others = sums(), (await answers(desk))[5:10]
    erased = await erase.erase(desk.db, "acme", None, actor="bo")
    assert erased.moved_to == ["globex"]
    assert in_dump(desk.stack, *secret) == {}
    assert desk.sql(
        """select distinct "user" like 'erased-%%' from finance.entries
        where tenant = %s and "user" > ''""",
        erased.alias,
    ) == [(True,)]
    await rebuild_from_nothing(desk)
    assert (sums(), (await answers(desk))[5:10]) == (before, others)
    assert await send(desk, OLD) == ["duplicate"]
    assert not await desk.admit(1, id="old", tenant="acme")


async def test_a_namesake_and_a_longer_name_are_untouched(desk):
    desk.budgets(BUDGETS)
    await desk.editor.set_key("seat", "ada", {"max_usd": 9})
    await desk.editor.set_budget("vip", {"scope": "app", "match": {"user": "ada"}, "max_usd": 50})
    calls = [("acme", "ada"), ("globex", "ada"), ("acme", "adam"), ("acme", "b.ada")]
    for number, (tenant, user) in enumerate(calls):
        await desk.spend(1, id=str(number), tenant=tenant, user=user, thread=user, tags={"a": "b"})
        await corrections.adjust(
            desk.db, str(number), 2, tenant=tenant, reason=f"for {user}", actor=f"end user {user}"
        )
    others = "select * from costbook.entries where coalesce(corrects, id) <> '0' order by seq"
    before = desk.sql(others)
    erased = await erase.erase(desk.db, "acme", "ada", actor="bo")
    assert "user=ada" in erased.namesakes and desk.sql(others) == before
    assert desk.sql("select distinct author, tags from costbook.entries where corrects = '0'") == [
        (f"end user {erased.alias}", None)
    ]
    await rebuild_from_nothing(desk)
    limits = (
        "select tenant, key, limit_usd, spent_usd from finance.budget_actuals where budget"
        " in ('seat', 'vip') and key not in ('adam', 'b.ada') order by 1"
    )
    assert desk.sql(limits) == [
        ("acme", erased.alias, 9, 2),
        ("globex", "ada", 9, 2),
        (None, "default", 50, 4),
    ]


async def test_what_two_people_shared_goes_with_the_second(desk):
    desk.budgets(TAG_BUDGETS)
    for user in ("ada", "bo"):
        await desk.spend(1, tenant="acme", user=user, thread=THREAD, tags={"phone": PHONE})
    first = await erase.erase(desk.db, "acme", "ada", actor="cy")
    assert first.shared == [f"tag:phone={PHONE}", f"thread={THREAD}"]
    await erase.erase(desk.db, "acme", "bo", actor="cy")
    assert in_dump(desk.stack, THREAD, PHONE) == {}
    await rebuild_from_nothing(desk)


async def test_a_thread_whose_only_call_was_paused_goes_too(desk):
    desk.budgets(BUDGETS)
    paused = await desk.admit(5, **HERS)
    await approvals.decide(desk.db, paused.approval.id, accept=False, actor="bo")
    await erase.erase(desk.db, "acme", ZOE, actor="bo")
    assert in_dump(desk.stack, ZOE, THREAD) == {}
    await rebuild_from_nothing(desk)


async def test_a_running_service_forgets_an_erased_stop(desk):
    await desk.spend(1, **HERS)
    await stops.stop(desk.db, "thread", THREAD, actor="bo")
    assert not await desk.check(**HERS)
    await erase.erase(desk.db, "acme", ZOE, actor="bo")
    assert await desk.check(**HERS)
    assert THREAD not in str(desk.cache.config.of("stop"))


async def test_a_closed_month_gets_a_new_seal_unless_it_was_tampered_with(desk):
    await send(desk, OLD)
    closed = await closing.close(desk.db, MONTH, actor="bo")
    tamper = "set session_replication_role = replica; update costbook.entries set app = '{}'"
    desk.sql(tamper.format("other"))
    with pytest.raises(InvalidInputError, match="2025-10: digest was"):
        await erase.erase(desk.db, "acme", ZOE, actor="bo")
    desk.sql(tamper.format("default"))
    await erase.erase(desk.db, "acme", ZOE, actor="bo")
    exported = await Books(desk.db, desk.stack).exported(month=MONTH)
    digests = desk.sql("select digest, digest_at_close from finance.closed_months")
    assert digests == [(sha256(exported).hexdigest(), closed.digest)]
    for table in ("entries", "audit", "seals", "rewrites", "retired_ids", "archives"):
        with pytest.raises(psycopg.errors.RestrictViolation):
            await desk.db.execute(f"delete from costbook.{table}")


async def test_traffic_goes_on_meanwhile_and_a_new_call_of_theirs_is_not_missed(desk, monkeypatch):
    desk.budgets(TAG_BUDGETS)
    await send(desk, OLD)
    await closing.close(desk.db, MONTH, actor="bo")
    reseal, calls = (
        closing.reseal,
        [HERS | {"thread": "a-new-one"}, {"tenant": "acme", "user": "bo"}],
    )

    async def with_traffic(*arguments):
        await reseal(*arguments)
        assert await desk.admit(1, tenant="acme", user="bo")
        await desk.spend(1, **(calls.pop(0) if calls else HERS))
        with pytest.raises(psycopg.errors.RestrictViolation):
            desk.sql("delete from costbook.grants")

    monkeypatch.setattr(closing, "reseal", with_traffic)
    async with database.connect(desk.stack.database_url) as db:
        await erase.erase(db, "acme", ZOE, actor="bo")
        assert not calls and in_dump(desk.stack, ZOE, "a-new-one") == {}
        before = desk.sql("select * from costbook.entries where seq = 1")
        with pytest.raises(UnavailableError, match="nothing was erased"):
            await erase.erase(db, "acme", None, actor="bo")
    assert desk.sql("select * from costbook.entries where seq = 1") == before
    await rebuild_from_nothing(desk)


async def test_a_counter_that_is_written_after_its_copy_keeps_its_latest_figures(desk, monkeypatch):
    desk.budgets(BUDGETS)
    assert await desk.admit(1, id="open", lease_seconds=1e-6, **HERS)
    copy_ahead = erase.counters.copy_ahead

    async def then_lapse(*arguments):
        await copy_ahead(*arguments)
        assert await holds.lapse_overdue(desk.db, desk.cache) == 1

    monkeypatch.setattr(erase.counters, "copy_ahead", then_lapse)
    async with database.connect(desk.stack.database_url) as db:
        erased = await erase.erase(db, "acme", ZOE, actor="bo")
    seats = "select key, held_usd, unsettled_usd from costbook.counters where budget = 'seat'"
    assert desk.sql(seats) == [(erased.alias, 0, 1)]
    await desk.verify()


async def test_every_table_is_accounted_for(desk):
    """A new table needs an edit in store/erasure/edits.py, or a place in one of its lists."""
    budgets = await names.budget_history(desk.db)
    aliases = await names.find(desk.db, "acme", ZOE, budgets)
    edited = edits.Edits(aliases, budgets, {}, START).by_table()
    made = desk.sql(
        "select relname from pg_class where relnamespace::regnamespace::text in"
        " ('costbook', 'finance') and relkind in ('r', 'p', 'm') and not relispartition"
    )
    assert {name for (name,) in made} - {"alembic_version"} == {
        *edited,
        *edits.REMADE,
        *edits.NAMELESS,
    }


async def test_the_command_needs_yes(desk):
    await desk.spend(1, **HERS)
    asked = ("erase", "--tenant", "acme", "--user", ZOE)
    shown = desk.stack.cli(*asked, check=False)
    assert shown.returncode == 1 and "entries: 1 row" in shown.stdout and "--yes" in shown.stderr
    assert "1 to 256" in desk.refusal("erase", "--tenant", "acme", "--user", "", "--yes")
    assert in_dump(desk.stack, ZOE)
    assert "now under erased-" in desk.run(*asked, "--yes")
    assert "Nothing in the ledger" in desk.run(*asked, "--yes")
    assert in_dump(desk.stack, ZOE) == {}


async def test_her_name_goes_from_others_tags_and_in_any_case_or_is_listed(desk):
    desk.budgets(BUDGETS + '[budgets.by-owner]\nscope = "tag:owner"\nmax_usd = 50')
    her, grant = "zoe@example.com", (Key("top-up"), "seat", "zoe@example.com", {"usd": 1})
    for user in (her, her.title()):
        await desk.spend(1, tenant="acme", user=user)
    await desk.spend(1, tenant="acme", user="bo", tags={"cc": her.upper(), "owner": her})
    await corrections.credit(
        desk.db, 1, {"tenant": "acme"}, at=START, reason=her.upper(), actor="bo"
    )
    await granted.grant_once(desk.db, *grant, tenant="acme", actor="bo")
    erased = await erase.erase(desk.db, "acme", her, actor="bo")
    assert (erased.shared, erased.spelt_alike) == ([f"tag:owner={her}"], [her.title()])
    assert not in_dump(desk.stack, her.upper())
    again = await granted.grant_once(desk.db, *grant, tenant="acme", actor="bo")
    assert [state.key for state in again.states] == ["erased"]
    desk.run("verify")
