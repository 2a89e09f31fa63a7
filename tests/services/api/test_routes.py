"""Reading and changing things, as an operator."""

import csv
import hmac
import io
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow.parquet
import pytest
from starlette.testclient import TestClient

from costbook.cli.local.child import wait_for
from examples import billing_webhook
from tests.services.api.site import segment


def test_an_executions_summary_covers_its_children_and_no_sibling(site, tenant):
    worker = site.token("worker", tenant)
    worker.spend("0.1", thread="chat", execution="root", phase="plan")
    worker.spend("0.2", thread="chat", execution="a", ancestors=["root"], phase="search")
    worker.spend("0.4", thread="chat", execution="b", ancestors=["root"], phase="search")
    deep = {"thread": "chat", "execution": "deep", "ancestors": ["root", "a"]}
    worker.spend("0.8", cost_source="estimate", **deep)
    worker.spend(None, model="unheard-of", input_tokens=5, **deep)

    whole = worker.ok("GET /v1/threads/chat")
    assert whole["total"] == worker.ok("GET /v1/executions/root")["total"]
    assert [whole["total"][name] for name in ("cost_usd", "estimated_usd")] == ["1.5", "0.8"]
    assert [whole["total"][name] for name in ("calls", "unpriced_calls")] == [5, 1]
    phases = [(each["name"], each["cost_usd"]) for each in whole["by"]["phase"]]
    assert phases == [(None, "0.8"), ("search", "0.6"), ("plan", "0.1")]

    part = worker.ok("GET /v1/executions/a")
    tree = [(each["id"], each["parent"], each["cost_usd"]) for each in part["executions"]]
    assert tree == [("a", "root", "1"), ("deep", "a", "0.8")]
    calls = worker.everything("/v1/executions/a/calls", limit=2)
    assert [call["cost_usd"] for call in calls] == [None, "0.8", "0.2"]
    assert worker.get("/v1/executions/absent").status_code == 404


@pytest.mark.parametrize("name", ["a/calls", "50% {off}?#", "%2F", "日本 語", "'; --"])
def test_any_name_can_be_in_a_path(site, tenant, name):
    site.admin.spend("1", tenant=tenant, thread=name)
    summary = site.admin.ok(f"GET /v1/threads/{segment(name)}")
    assert (summary["key"], summary["tenant"], summary["total"]["calls"]) == (name, tenant, 1)


def test_a_name_that_two_tenants_have_needs_the_tenant(site):
    for tenant in ("one", "two"):
        site.admin.spend("1", tenant=tenant, thread="twice")
    assert "name the tenant" in site.admin.get("/v1/threads/twice").json()["detail"]


def test_pages_neither_skip_nor_repeat_items_of_the_same_instant(site, tenant):
    names = [f"n{number}" for number in range(7)]
    events = [{"id": n, "thread": n, "execution": n, "cost_usd": "1"} for n in names]
    admin = site.token("admin", tenant)
    admin.ok("POST /v1/events", events)
    for name in names:
        admin.ok(f"PUT /v1/stops/thread/{name}")
    for path, field in (("threads", "thread"), ("executions", "id"), ("stops", "key")):
        assert sorted(item[field] for item in admin.everything(f"/v1/{path}", limit=2)) == names
    assert len(admin.everything("/v1/audit", limit=2, action="stop")) == 7
    assert admin.get("/v1/threads?cursor=AAAA").json()["faults"][0]["place"] == "cursor"


def test_spend_and_every_export_agree(site, tenant):
    now = datetime.now(UTC)
    for days, team, usd in ((3, "a", "0.1"), (3, "b", "0.2"), (1, "a", "0.000000000001")):
        at = (now - timedelta(days)).isoformat()
        site.admin.spend(usd, tenant=tenant, tags={"team": team}, occurred_at=at)
    viewer, total = site.token("viewer", tenant), Decimal("0.300000000001")

    rows = viewer.ok("GET /v1/spend", by="day,tag:team", where="tag:team=a")["rows"]
    assert [(row["keys"], row["cost_usd"]) for row in rows] == [
        ([f"{now - timedelta(3):%F}", "a"], "0.1"),
        ([f"{now - timedelta(1):%F}", "a"], "0.000000000001"),
    ]
    assert Decimal(viewer.ok("GET /v1/spend")["rows"][0]["cost_usd"]) == total

    def exported(format, **query):
        return viewer.get("/v1/export", params={"format": format, **query})

    costs = {
        "csv": [row["cost_usd"] for row in csv.DictReader(io.StringIO(exported("csv").text))],
        "focus": [r["EffectiveCost"] for r in csv.DictReader(io.StringIO(exported("focus").text))],
        "jsonl": [json.loads(line)["cost_usd"] for line in exported("jsonl").text.splitlines()],
        "parquet": pyarrow.parquet.read_table(io.BytesIO(exported("parquet").content))[
            "cost_usd"
        ].to_pylist(),
    }
    assert {name: sum(map(Decimal, each)) for name, each in costs.items()} == dict.fromkeys(
        costs, total
    )
    cursor = exported("jsonl").headers["costbook-cursor"]
    site.admin.spend("5", tenant=tenant, id="later")
    assert exported("jsonl", after=cursor).json()["id"] == "later"


def test_a_budget_is_set_changed_granted_and_removed_on_the_record(site, tenant):
    alice, path = site.token("admin", name="alice"), f"/v1/budgets/{tenant}"

    def remaining():
        return alice.ok("POST /v1/check", {"tenant": tenant}).get("remaining_usd")

    faults = alice.put(path, json={"scope": "planet", "max_usd": "1,5"}).json()["faults"]
    assert [fault["place"] for fault in faults] == ["scope", "max_usd"]
    alice.ok(f"PUT {path}", {"scope": "tenant", "period": "day", "max_usd": 0.1})
    assert remaining() == "0.1"
    alice.ok(f"PATCH {path}", {"max_usd": "2"})
    alice.ok(f"POST {path}/grants", {"key": tenant, "usd": "1"})
    assert remaining() == "3"
    alice.ok(f"PUT {path}/keys/{tenant}", {"max_usd": "10"})
    assert (remaining(), alice.everything(f"{path}/keys")[0]["key"]) == ("11", tenant)
    alice.ok(f"DELETE {path}/keys/{tenant}")
    assert alice.delete(path).json()["faults"][0]["place"] == "uncapped"
    alice.ok("PATCH /v1/policy", {"uncapped": ["app", "tenant", "execution"]})
    alice.ok(f"DELETE {path}")
    assert remaining() is None

    actions = [record["action"] for record in alice.everything("/v1/audit", actor="alice")]
    assert actions[::-1] == [
        *("set budget", "set budget", "grant"),
        *("set key", "delete key", "set policy", "delete budget"),
    ]


def test_a_price_applies_to_the_next_event(site, tenant):
    path = f"/v1/prices/{segment('acme:team/tuned')}"
    faults = site.admin.put(path, json={"input_per_1m": "-1"}).json()["faults"]
    assert faults[0]["place"] == "input_per_1m"
    site.admin.ok(f"PUT {path}", {"input_per_1m": "3", "output_per_1m": "9"})
    receipts = site.admin.spend(None, tenant=tenant, model="acme:team/tuned", input_tokens=1000)
    assert receipts["receipts"][0]["cost_usd"] == "0.003"
    assert site.admin.ok("GET /v1/prices")["items"][0] == site.admin.ok(f"GET {path}")
    site.admin.ok(f"DELETE {path}")
    assert site.admin.get(path).status_code == 404


def test_a_put_lays_its_rates_over_the_price_and_says_what_that_comes_to(site, tenant):
    line = f"PUT /v1/prices/{tenant}:large"
    site.admin.ok(line, {"input_per_1m": 3, "output_per_1m": 9, "cache_read_per_1m": 1})
    body = {"input_per_1m": 2, "cache_read_per_1m": None}
    proposed = site.admin.ok(line, body, dry_run=True)
    assert proposed == site.admin.ok(line, body)
    [preview], [difference] = proposed["previews"], proposed["differences"]
    assert [each["change"] for each in preview["rates"]] == ["changed", "kept", "dropped"]
    assert [preview["samples"][0][key] for key in ("before_usd", "after_usd")] == ["0.039", "0.029"]
    assert difference["source"] is None
    [warning] = site.admin.ok(line, {"input_per_1m": 2}, replace=True)["warnings"]
    assert "no output_per_1m" in warning


def test_a_tenant_sees_its_net_cost_but_no_rate_or_discount(site, tenant):
    admin, viewer, model = site.admin, site.token("admin", tenant), f"{tenant}:small"
    admin.ok(f"PUT /v1/prices/{model}", {"input_per_1m": "7.77701", "output_per_1m": "9"})
    assert admin.put(f"/v1/discounts/{model}", json={"percent_off": 200}).status_code == 422
    admin.ok(f"PUT /v1/discounts/{model}", {"percent_off": "50"})
    assert model in [each["name"] for each in admin.everything("/v1/discounts", limit=1)]
    call = {"model": model, "input_tokens": 3_000_000, "thread": "chat", "execution": "job"}
    seen = [str(viewer.spend(None, **call))]
    secrets = ("7.77701", "3.888505", "23.33103")  # the list rate, the net rate, the list cost
    for format in ("csv", "jsonl", "focus"):
        query = {"format": format, "tenant": tenant}
        whole, shown = (each.get("/v1/export", params=query).text for each in (admin, viewer))
        assert all(secret in whole for secret in secrets) and "11.665515" in shown
        seen.append(shown)
    rows = viewer.get("/v1/export", params={"format": "parquet"}).content
    seen.append(str(pyarrow.parquet.read_table(io.BytesIO(rows)).to_pylist()))
    for path in ("threads/chat/calls", "executions/job", "spend", "status", "audit"):
        seen.append(str(viewer.ok(f"GET /v1/{path}")))
    assert not [text for text in seen for secret in (*secrets, "percent_off") if secret in text]

    admin.ok(f"DELETE /v1/discounts/{model}")
    assert admin.spend(None, **call)["receipts"][0]["cost_usd"] == "23.33103"


def test_stops_rejections_unsettled_holds_and_quarantine(site, tenant):
    admin, who = site.admin, {"tenant": tenant}
    site.cap(tenant, max_usd=1, action="pause")
    admin.ok(f"PUT /v1/stops/tenant/{tenant}", {"reason": "unpaid"})
    assert admin.hold("1", **who)["message"].endswith("unpaid")
    admin.ok(f"DELETE /v1/stops/tenant/{tenant}")

    admin.ok(f"POST /v1/approvals/{admin.hold('2', **who)['approval']['id']}/reject")
    assert admin.hold("2", **who)["outcome"] == "refused"

    admin.hold("1", id=tenant, lease_seconds=0.01, **who)
    assert wait_for(lambda: admin.everything("/v1/unsettled", **who), 20)
    admin.ok(f"DELETE /v1/unsettled/{tenant}")
    assert admin.hold("1", **who)["outcome"] == "allowed"

    admin.ok("POST /v1/events", [who])
    (item,) = admin.everything("/v1/quarantine", **who)
    assert admin.post(f"/v1/quarantine/{item['id']}/retry").status_code == 422
    admin.ok(f"POST /v1/quarantine/{item['id']}/dismiss")
    assert admin.everything("/v1/quarantine", **who) == []


def test_the_billing_example_sets_a_tenants_budget(site, monkeypatch):
    monkeypatch.setenv("COSTBOOK_API_URL", site.url)
    monkeypatch.setenv("COSTBOOK_TOKEN", site.admin.secret)
    monkeypatch.setenv("BILLING_SECRET", "shared")
    site.budget("tenant-monthly", scope="tenant", period="month", max_usd=5)

    def change(tenant, plan, key=b"shared"):
        body = json.dumps({"tenant": tenant, "plan": plan}).encode()
        headers = {"X-Signature": hmac.new(key, body, "sha256").hexdigest()}
        answer = TestClient(billing_webhook.app).post("/billing", content=body, headers=headers)
        check = site.admin.ok("POST /v1/check", {"tenant": tenant})
        return answer.status_code, check["remaining_usd"]

    assert change("a/b", "team", key=b"forged") == (401, "5")
    assert change("a/b", "team") == (204, "200")
    assert change("a/b", "cancelled") == (204, "0")
    assert change("..", "starter") == (204, "20")
    site.admin.ok("PATCH /v1/policy", {"uncapped": ["app", "tenant", "execution"]})
    site.admin.ok("DELETE /v1/budgets/tenant-monthly")
