"""Every route against every role, and against a foreign tenant."""

import json
import re

import pytest
from fastapi import APIRouter
from fastapi.routing import iter_route_contexts

from costbook.api.app import create_fastapi
from costbook.api.routing import CheckedRoute
from costbook.cli.local.child import wait_for
from tests.services.api.site import operations

# Who may, of: admin, worker, viewer; the same bound to the tenant "home"; a thread's token.
# A gateway key of "home" is tried too, and may do nothing.
OPERATOR, OVERSEERS = "admin", "admin viewer"
ADMINS, WORKERS = "admin home-admin", "admin worker home-admin home-worker"
VIEWERS = "admin viewer home-admin home-viewer"
MEMBERS = f"{WORKERS} {VIEWERS}"
ANYONE = f"{MEMBERS} thread"
ALLOWED = {
    "POST /v1/events": WORKERS,
    "POST /v1/check": WORKERS,
    "POST /v1/holds": WORKERS,
    "POST /v1/holds/renew": WORKERS,
    "POST /v1/holds/release": WORKERS,
    "GET /v1/threads": VIEWERS,
    "GET /v1/threads/{thread}": ANYONE,
    "GET /v1/threads/{thread}/calls": ANYONE,
    "GET /v1/threads/{thread}/stream": ANYONE,
    "GET /v1/executions": VIEWERS,
    "GET /v1/executions/{id}": MEMBERS,
    "GET /v1/executions/{id}/calls": MEMBERS,
    "GET /v1/executions/{id}/stream": MEMBERS,
    "GET /v1/tenants/{tenant}": MEMBERS,
    "GET /v1/tenants/{tenant}/stream": MEMBERS,
    "GET /v1/spend": VIEWERS,
    "GET /v1/export": VIEWERS,
    "GET /v1/audit": VIEWERS,
    "GET /v1/status": VIEWERS,
    "GET /v1/budgets": VIEWERS,
    "GET /v1/budgets/{name}": VIEWERS,
    "PUT /v1/budgets/{name}": OPERATOR,
    "PATCH /v1/budgets/{name}": OPERATOR,
    "DELETE /v1/budgets/{name}": OPERATOR,
    "GET /v1/budgets/{name}/keys": VIEWERS,
    "PUT /v1/budgets/{name}/keys/{key}": OPERATOR,
    "DELETE /v1/budgets/{name}/keys/{key}": OPERATOR,
    "POST /v1/budgets/{name}/grants": OPERATOR,
    "GET /v1/grants": OVERSEERS,
    "POST /v1/grants/{id}/reverse": OPERATOR,
    "PATCH /v1/policy": OPERATOR,
    "GET /v1/prices": OVERSEERS,
    "GET /v1/prices/{model}": OVERSEERS,
    "PUT /v1/prices/{model}": OPERATOR,
    "DELETE /v1/prices/{model}": OPERATOR,
    "GET /v1/discounts": OVERSEERS,
    "PUT /v1/discounts/{name}": OPERATOR,
    "DELETE /v1/discounts/{name}": OPERATOR,
    "GET /v1/catalogue": OVERSEERS,
    "GET /v1/approvals": VIEWERS,
    "POST /v1/approvals/{id}/approve": WORKERS,
    "POST /v1/approvals/{id}/reject": WORKERS,
    "GET /v1/stops": VIEWERS,
    "PUT /v1/stops/{scope}/{key}": ADMINS,
    "DELETE /v1/stops/{scope}/{key}": OPERATOR,
    "GET /v1/unsettled": VIEWERS,
    "DELETE /v1/unsettled/{id}": OPERATOR,
    "GET /v1/quarantine": VIEWERS,
    "POST /v1/quarantine/{id}/retry": OPERATOR,
    "POST /v1/quarantine/{id}/dismiss": OPERATOR,
    "POST /v1/erasures": OPERATOR,
    "GET /v1/me": ANYONE,
    "GET /v1/tokens": ADMINS,
    "POST /v1/tokens": ADMINS,
    "DELETE /v1/tokens/{name}": ADMINS,
    "POST /v1/thread-tokens": WORKERS,
    "GET /metrics": OVERSEERS,
}
BODIES = {
    "POST /v1/events": {"id": "new", "cost_usd": "1"},
    "POST /v1/check": {},
    "POST /v1/holds": {"id": "new", "max_usd": "1"},
    "POST /v1/holds/renew": {"id": "rival-hold"},
    "POST /v1/holds/release": {"id": "rival-hold"},
    "POST /v1/tokens": {"name": "new", "role": "admin"},
    "POST /v1/thread-tokens": {"thread": "chat"},
}
# Everything of the rival's has "rival" in a name or these digits in an amount.
RIVAL_USD = "777.777"
TABLES = ("entries", "holds", "approvals", "settings", "quarantine", "tokens")


@pytest.fixture(scope="module")
def clients(site):
    """Two tenants with the same thread and execution ids, under one shared budget."""
    admin = site.admin
    site.budget("shared", scope="app", max_usd="1000.0001", action="pause", self_approve_usd=50)
    site.budget("daily", scope="tenant", period="day", max_usd=5000)
    site.budget("each-user", scope="user", max_usd=10, action="pause", self_approve_usd=5)
    site.budget("daily-rival", scope="tenant", match={"tenant": "rival"}, max_usd=5000)
    site.budget("both", scope="tenant", match={"tenant": ["home", "rival"]}, max_usd=5000)
    admin.spend("1", tenant="home", thread="chat", execution="run")
    admin.spend(RIVAL_USD, tenant="rival", thread="chat", execution="run", agent="rival-agent")
    admin.spend("0", tenant="rival", thread="rival-chat", execution="rival-run")
    admin.ok(
        "POST /v1/events",
        [{"id": "a", "tenant": "rival", "model": "rival-model"}, {"id": "b", "tenant": "rival"}],
    )
    admin.ok("PUT /v1/budgets/daily/keys/rival", {"max_usd": 7000})
    admin.ok("PUT /v1/budgets/each-user/keys/rival-user", {"max_usd": 3}, tenant="rival")
    admin.ok("POST /v1/budgets/daily/grants", {"key": "rival", "usd": RIVAL_USD})
    admin.ok("PUT /v1/prices/rival-tuned", {"input_per_1m": 1})
    admin.ok("PUT /v1/stops/thread/rival-stopped", tenant="rival")
    admin.hold("0", id="rival-hold", tenant="rival", lease_seconds=0.01)
    admin.hold("20", tenant="rival", user="rival-user")
    # Paused on the shared budget, whose state is then in approvals and an audit record of home's.
    first = admin.hold("900", tenant="home")["approval"]["id"]
    admin.ok(f"POST /v1/approvals/{first}/approve", {"amount": "1"})
    admin.hold("900", tenant="home")
    site.token("admin", "rival", name="rival-token")
    roles = ("admin", "worker", "viewer")
    found = {role: site.token(role) for role in roles}
    found |= {f"home-{role}": site.token(role, "home") for role in (*roles, "gateway")}
    return found | {"thread": site.thread_token("home", "chat")}


def ask(client, line, body=None, query=None, **names):
    """The status and the text, or the first event of a stream."""
    method, path = line.split()
    with client.stream(method, path.format(**names), json=body, params=query) as response:
        if response.headers["content-type"].startswith("text/event-stream"):
            return 200, next(text for text in response.iter_lines() if text.startswith("data"))
        return response.status_code, response.read().decode()


def test_the_table_has_every_route():
    assert set(operations()) == set(ALLOWED)
    routes = iter_route_contexts(create_fastapi().routes)
    others = {each.path for each in routes} - {line.split()[1] for line in ALLOWED}
    assert others == {"/", "/static", "/livez", "/readyz", "/openapi.json"}


def test_a_route_without_a_role_check_cannot_be_declared():
    with pytest.raises(TypeError, match="needs a role check"):
        APIRouter(route_class=CheckedRoute).get("/v1/open")(lambda: None)


@pytest.mark.parametrize("line", ["POST /v1/check", "POST /v1/tokens", "PATCH /v1/policy"])
def test_the_token_is_judged_before_the_body(site, clients, line):
    for content in (b"not JSON", b" " * 1_000_000):
        assert site.client(None).request(*line.split(), content=content).status_code == 401
        assert clients["viewer"].request(*line.split(), content=content).status_code == 403


@pytest.mark.parametrize("line", ALLOWED)
def test_each_role(site, clients, line):
    names = {"thread": "chat", "id": "0", "tenant": "home", "scope": "thread"}
    names |= dict.fromkeys(("name", "key", "model"), "absent")
    strangers = {"none": site.client(None), "wrong": site.client(site.admin.secret[:-1])}
    statuses = {
        who: ask(
            client,
            line,
            {"unknown": 1} if "events" not in line else [],
            {"tenant": "home"},
            **names,
        )[0]
        for who, client in (clients | strangers).items()
    }
    let_in = {who for who, status in statuses.items() if status in (200, 404, 422)}
    assert let_in == set(ALLOWED[line].split())
    refused = {who: status for who, status in statuses.items() if who not in let_in}
    assert refused == {who: 401 if who in strangers else 403 for who in refused}


def rivals_rows(site):
    query = "select t::text from costbook.{} as t where t::text like '%rival%' order by 1"
    return [site.stack.sql(query.format(table)) for table in TABLES]


@pytest.fixture(scope="module")
def settled(site, clients):
    assert wait_for(lambda: site.admin.ok("GET /v1/unsettled")["items"], 20)


@pytest.mark.parametrize("line", ALLOWED)
def test_a_tenants_token_neither_sees_nor_changes_another(site, clients, settled, line):
    before = rivals_rows(site)
    approvals = [each["approval"]["id"] for each in site.admin.everything("/v1/approvals")]
    names = {"thread": "chat", "id": "run", "tenant": "home", "name": "daily", "model": "x"}
    names |= {"scope": "thread", "key": "other"}
    aims = [{}, {"thread": "rival-chat", "id": "rival-run", "tenant": "rival"}]
    aims += [
        {"name": name} for name in ("each-user", "both", "shared", "daily-riva", "rival-token")
    ]
    aims += [{"id": id} for id in (*approvals, "rival-hold", "1")]
    aims += [{"scope": "tenant", "key": "rival"}]
    paths = {line.format(**names | aim): names | aim for aim in aims}
    queries = [{}, {"by": "tenant,agent"}, {"where": "tenant=rival"}, {"where": "Tenants=rival"}]
    queries += [{"where": "tenant="}, {"budget": "daily-riva"}, {"budget": "shared"}]
    queries += [{"key": "rival"}, {"key": "run"}]
    if line.split()[1] not in ("/v1/spend", "/v1/export", "/v1/status"):
        queries = [{}]

    for who in ("home-admin", "home-worker", "home-viewer", "thread"):
        for path, aim in paths.items():
            for query in (*queries, {"tenant": "rival"}):
                status, text = ask(clients[who], line, BODIES.get(line), query, **aim)
                echoed = [each for each in aim.values() if "rival" in each and each in path]
                for name in echoed:
                    text = text.replace(json.dumps(name)[1:-1], "")
                text = re.sub(r"(\d\d:\d\d:\d\d)\.\d+", r"\1", text)  # a time can have .777 too
                assert status < 500
                assert not any(sign in text for sign in ("rival", ".777", "1000.0001")), (who, path)
        if line in BODIES:
            assert ask(clients[who], line, BODIES[line] | {"tenant": "rival"})[0] == 403
    assert rivals_rows(site) == before


def test_the_operator_does_see_what_was_looked_for(site, settled):
    lists = ("threads", "executions", "export", "audit", "status", "budgets", "budgets/daily/keys")
    for path in (*lists, "approvals", "stops", "unsettled", "quarantine", "tokens", "prices"):
        assert "rival" in site.admin.get(f"/v1/{path}").text, path
    assert ".777" in site.admin.post("/v1/check", json={"detail": True}).text


def test_a_shared_budget_refuses_a_tenant_without_telling_its_state(clients):
    worker = clients["home-worker"]
    assert worker.hold("900") == {
        "outcome": "paused",
        "code": "budget.paused",
        "message": "a budget that this tenant shares with others has no room for this",
        "needed_usd": "900",
    }
    receipts = worker.spend("0")
    states = [receipts["budgets"][place] for place in receipts["receipts"][0]["budgets"]]
    assert {state["budget"] for state in states} == {"daily", "both"}
    assert {s["budget"] for s in worker.ok("POST /v1/check", {"detail": True})["budgets"]} == {
        "daily",
        "both",
    }


def test_a_list_with_one_foreign_event_records_none(site, clients):
    for foreign in ({"cost_usd": "1"}, {"cost_usd": "bad"}):
        events = [{"id": "own", "cost_usd": "1"}, {"id": "x", "tenant": "rival", **foreign}]
        assert clients["home-worker"].post("/v1/events", json=events).status_code == 403
    assert not site.stack.sql("select from finance.usage where id = 'own'")


def test_a_tenants_quarantined_event_is_retried_in_that_tenant(site, clients):
    clients["home-worker"].ok("POST /v1/events", [{"id": "typo", "cost_usd": "1,5"}, {}])
    empty, typo = clients["home-viewer"].everything("/v1/quarantine")
    assert json.loads(empty["body"]) == {"tenant": "home"}
    site.admin.ok(f"POST /v1/quarantine/{typo['id']}/retry", {"changes": {"cost_usd": "1.5"}})
    assert site.stack.sql("select tenant from finance.usage where id = 'typo'") == [("home",)]


@pytest.mark.parametrize("who", ["home-admin", "home-worker", "worker"])
def test_only_an_operator_approves_more_than_an_end_user_may(site, clients, who):
    path = f"/v1/approvals/{site.admin.hold('12', tenant='home', user=who)['approval']['id']}"
    assert clients[who].post(f"{path}/approve", json={"amount": "5.01"}).status_code == 422
    assert clients[who].ok(f"POST {path}/approve")["granted"] == "5"


def test_a_tenants_admin_makes_tokens_only_for_its_tenant_and_its_own_lifetime(site):
    asked = {"name": "temporary", "role": "admin", "tenant": "home", "expires_in_days": 1}
    issued = site.admin.ok("POST /v1/tokens", asked)
    made = site.client(issued["secret"]).ok("POST /v1/tokens", {"name": "root", "role": "admin"})
    assert made["token"]["tenant"] == "home"
    assert made["token"]["expires_at"] == issued["token"]["expires_at"]
    assert site.admin.ok("GET /v1/audit")["items"][0]["actor"] == "temporary of tenant home"


def test_an_event_moved_from_another_tenant_does_not_name_it(site, clients):
    site.admin.spend("2", tenant="rival", id="moved", thread="moved")
    site.stack.cli("correct", "reassign", "moved", "tenant=home", "--reason", "misfiled")
    for format in ("csv", "jsonl", "focus"):
        text = clients["home-viewer"].get("/v1/export", params={"format": format}).text
        assert "reassign" in text and "rival" not in text and "misfiled" not in text
    assert clients["home-viewer"].ok("GET /v1/threads/moved")["total"]["cost_usd"] == "2"
    assert site.admin.ok("GET /v1/threads/moved", tenant="rival")["total"]["calls"] == 0
    assert "rival" not in clients["home-viewer"].get("/v1/audit").text


def test_a_threads_token_reads_no_other_thread_of_its_tenant(clients):
    for ending in ("", "/calls", "/stream"):
        assert clients["thread"].get(f"/v1/threads/other{ending}").status_code == 403
