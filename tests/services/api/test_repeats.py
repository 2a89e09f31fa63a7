"""Changes that are sent twice, or over a version that has gone, to two replicas of the API."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from costbook.cli.local.child import wait_for
from costbook.store import database, idempotency
from tests.services.api.site import Client, operations

# The workers' routes have ids of their own, and a thread's token changes nothing.
WITHOUT_KEYS = {
    f"POST /v1/{path}"
    for path in ("events", "check", "holds", "holds/renew", "holds/release", "thread-tokens")
}
RATES = {"input_per_1m": "1", "output_per_1m": "2"}


class Scene:
    """Makes what a change needs, all named after one tenant, and gives its part of the path."""

    def __init__(self, site, tenant):
        self.site, self.ok, self.tenant = site, site.admin.ok, tenant

    def budget(self, **fields):
        self.site.cap(self.tenant, max_usd=1, **fields)
        return f"/v1/budgets/{self.tenant}-tenant"

    def made(self, path, body):
        self.ok(f"PUT {path}", body)
        return path

    def key(self):
        return self.made(f"{self.budget()}/keys/{self.tenant}", {"max_usd": 2})

    def price(self):
        return self.made(f"/v1/prices/house:{self.tenant}", RATES)

    def discount(self):
        return self.made(f"/v1/discounts/house:{self.tenant}", {"percent_off": 5})

    def grant(self):
        body = {"key": self.tenant, "usd": 1}
        made = self.site.admin.post(f"{self.budget()}/grants", json=body)
        return f"/v1/grants/{made.headers['Costbook-Grant-Id']}"

    def approval(self):
        self.budget(action="pause", self_approve_usd=9)
        return f"/v1/approvals/{self.site.admin.hold('2', tenant=self.tenant)['approval']['id']}"

    def unsettled(self):
        self.site.admin.hold("1", id=self.tenant, tenant=self.tenant, lease_seconds=0.01)
        assert wait_for(lambda: self.ok("GET /v1/unsettled", tenant=self.tenant)["items"], 20)
        return f"/v1/unsettled/{self.tenant}"

    def quarantined(self):
        self.ok("POST /v1/events", [{"tenant": self.tenant, "cost_usd": "1"}])
        (item,) = self.site.admin.everything("/v1/quarantine", tenant=self.tenant)
        return f"/v1/quarantine/{item['id']}"

    def token(self):
        self.site.token("viewer", name=self.tenant)
        return f"/v1/tokens/{self.tenant}"

    def spent(self):
        self.ok(
            "POST /v1/events", {"id": "1", "tenant": self.tenant, "user": "ada", "cost_usd": "1"}
        )
        return "/v1/erasures"

    def policy(self):
        self.ok("PATCH /v1/policy", {"require": []})
        return "/v1/policy"


CHANGES = {
    "PUT /v1/budgets/{name}": lambda s: (s.budget(), {"scope": "user", "max_usd": 1000}),
    "PATCH /v1/budgets/{name}": lambda s: (s.budget(), {"max_usd": 3}),
    "DELETE /v1/budgets/{name}": lambda s: (s.budget(), None),
    "PUT /v1/budgets/{name}/keys/{key}": lambda s: (s.key(), {"max_usd": 3}),
    "DELETE /v1/budgets/{name}/keys/{key}": lambda s: (s.key(), None),
    "PATCH /v1/policy": lambda s: (s.policy(), {"require": ["tenant"]}),
    "PUT /v1/prices/{model}": lambda s: (s.price(), {"input_per_1m": "1.5"}),
    "DELETE /v1/prices/{model}": lambda s: (s.price(), None),
    "PUT /v1/discounts/{name}": lambda s: (s.discount(), {"percent_off": 6}),
    "DELETE /v1/discounts/{name}": lambda s: (s.discount(), None),
    "POST /v1/budgets/{name}/grants": lambda s: (
        f"{s.budget()}/grants",
        {"key": s.tenant, "usd": 5},
    ),
    "POST /v1/grants/{id}/reverse": lambda s: (f"{s.grant()}/reverse", {}),
    "POST /v1/approvals/{id}/approve": lambda s: (f"{s.approval()}/approve", {"amount": 5}),
    "POST /v1/approvals/{id}/reject": lambda s: (f"{s.approval()}/reject", {}),
    "PUT /v1/stops/{scope}/{key}": lambda s: (f"/v1/stops/tenant/{s.tenant}", {}),
    "DELETE /v1/stops/{scope}/{key}": lambda s: (s.made(f"/v1/stops/tenant/{s.tenant}", {}), None),
    "DELETE /v1/unsettled/{id}": lambda s: (s.unsettled(), None),
    "POST /v1/quarantine/{id}/retry": lambda s: (
        f"{s.quarantined()}/retry",
        {"changes": {"id": "mended"}},
    ),
    "POST /v1/quarantine/{id}/dismiss": lambda s: (f"{s.quarantined()}/dismiss", {"reason": "x"}),
    "POST /v1/erasures": lambda s: (
        s.spent(),
        {"tenant": s.tenant, "user": "ada", "confirm": True},
    ),
    "POST /v1/tokens": lambda s: ("/v1/tokens", {"name": s.tenant, "role": "viewer"}),
    "DELETE /v1/tokens/{name}": lambda s: (s.token(), None),
}
EDITS = [line for line in CHANGES if line.split()[1].split("/")[2] in ("prices", "discounts")]
EDITS += [line for line in CHANGES if line.endswith(("budgets/{name}", "keys/{key}", "policy"))]


@pytest.fixture
def scene(site, tenant):
    return Scene(site, tenant)


@pytest.fixture(scope="module")
def replicas(site):
    with Client(site.stack.start("api").url, site.admin.secret) as second:
        yield site.admin, second
    site.stack.verify()


def keyed(key=None):
    return {"Idempotency-Key": key or uuid.uuid4().hex}


def logged(site):
    return site.stack.sql("select action from costbook.audit order by id")


def routes_with(header):
    return {
        line
        for line, described in operations().items()
        if header in [each["name"] for each in described.get("parameters", ())]
    }


def test_no_changing_route_is_left_out():
    changing = {line for line in operations() if not line.startswith("GET ")} - WITHOUT_KEYS
    assert changing == CHANGES.keys() == routes_with("Idempotency-Key")
    assert set(EDITS) == routes_with("If-Match")


@pytest.mark.parametrize("at_once", [False, True], ids=["in turn", "at once"])
@pytest.mark.parametrize("line", CHANGES)
def test_sent_twice_it_has_one_effect(site, replicas, scene, line, at_once):
    method, (path, body), headers = line.split()[0], CHANGES[line](scene), keyed()
    before = len(logged(site))

    def send(client):
        return client.request(method, path, json=body, headers=headers)

    if at_once:
        # Neither can log its change, and so commit, until both have arrived.
        with ThreadPoolExecutor(2) as threads, psycopg.connect(site.stack.database_url) as gate:
            gate.execute("lock table costbook.audit in share mode")
            sent = threads.map(send, replicas)
            assert wait_for(lambda: site.stack.waiting_for_locks() >= 2, 20)
    else:
        sent = map(send, replicas)
    first, second = sorted(sent, key=lambda answer: answer.status_code)

    assert first.status_code == 200, first.text
    if line == "POST /v1/tokens":
        assert (second.status_code, second.json()["code"]) == (409, "already_made")
        kept = site.stack.sql("select k::text from costbook.idempotency_keys as k")
        assert first.json()["secret"] not in str(kept)
    else:
        assert (second.status_code, second.text) == (200, first.text)
    actions = logged(site)[before:]
    assert actions and len(actions) == len(set(actions))

    other = site.admin.put(f"/v1/stops/tenant/{scene.tenant}-other", headers=headers)
    assert (other.status_code, other.json()["code"]) == (409, "key_reused")
    assert logged(site)[before:] == actions


def test_a_late_repeat_does_not_undo_a_later_change(site, scene):
    path, headers = scene.budget(), keyed()
    assert site.admin.patch(path, content='{"max_usd":2,"max_calls":9}', headers=headers).is_success
    site.admin.ok(f"PATCH {path}", {"max_usd": 3})
    assert site.admin.patch(path, json={"max_calls": 9, "max_usd": 2}, headers=headers).is_success
    assert site.admin.patch(path, json={"max_usd": 4}, headers=headers).status_code == 409
    assert site.admin.ok(f"GET {path}")["budget"]["max_usd"] == "3"


def test_a_limit_that_is_lowered_with_a_key_still_sends_its_notice(site, scene):
    path = scene.budget()
    site.admin.spend("0.5", tenant=scene.tenant)
    assert site.admin.patch(path, json={"max_usd": "0.4"}, headers=keyed()).is_success
    query = "select body ->> 'kind' from costbook.notices where body #>> '{state,key}' = %s"
    assert ("exhausted",) in site.stack.sql(query, scene.tenant)


def test_a_refusal_or_a_dry_run_leaves_its_key_free(site, scene):
    path, headers = scene.discount(), keyed()
    assert site.admin.put(path, json={"percent_off": 200}, headers=headers).status_code == 422
    for query in ({"dry_run": True}, {}):
        answer = site.admin.put(path, json={"percent_off": 7}, headers=headers, params=query)
        assert answer.json()["differences"]
    assert site.admin.ok(f"PUT {path}", {"percent_off": 7})["differences"] == []


@pytest.mark.parametrize("table", ["idempotency_keys", "grants"])
def test_a_change_and_its_key_commit_together_or_not_at_all(site, scene, table):
    path, body, headers = f"{scene.budget()}/grants", {"key": scene.tenant, "usd": 5}, keyed()
    site.stack.sql(
        "create or replace function crash() returns trigger language plpgsql as"
        " 'begin perform pg_terminate_backend(pg_backend_pid()); return null; end';"
        f"create constraint trigger crash after insert or update on costbook.{table}"
        " initially deferred for each row execute function crash()"
    )
    try:
        assert site.admin.post(path, json=body, headers=headers).status_code == 503
    finally:
        site.stack.sql(f"drop trigger crash on costbook.{table}")
    assert site.admin.everything("/v1/grants", tenant=scene.tenant) == []
    assert site.admin.post(path, json=body, headers=headers).json()[0]["limit"] == "6"


def test_each_tenant_has_its_own_keys_and_they_outlast_a_token(site, tenant):
    headers, rival = keyed(), site.token("admin", f"{tenant}-rival")
    own = site.token("admin", tenant, name=tenant)
    first = own.put("/v1/stops/thread/chat", headers=headers).json()
    assert rival.put("/v1/stops/thread/chat", headers=headers).json()["tenant"] == f"{tenant}-rival"

    site.admin.ok(f"DELETE /v1/tokens/{tenant}")
    assert site.admin.delete(f"/v1/stops/thread/chat?tenant={tenant}", headers=headers).is_success
    assert site.token("admin", tenant).put("/v1/stops/thread/chat", headers=headers).json() == first
    assert site.admin.everything("/v1/stops", tenant=tenant) == []


async def test_a_grants_key_is_kept_for_good_without_names_and_finds_the_grant(site, scene):
    budget, tenant, invoice, edit = scene.budget(), scene.tenant, uuid.uuid4().hex, keyed()

    def grant(usd):
        body = {"key": tenant, "usd": usd}
        return site.admin.post(f"{budget}/grants", json=body, headers=keyed(invoice))

    first = grant("5")
    assert (first.json()[0]["key"], first.json()[0]["limit"]) == (tenant, "6")
    assert site.admin.patch(budget, json={"max_usd": 2}, headers=edit).is_success
    for days, status in ((idempotency.KEPT_DAYS - 1, 409), (idempotency.KEPT_DAYS + 1, 200)):
        site.stack.sql("update costbook.idempotency_keys set at = now() - %s * interval '1d'", days)
        async with database.connect(site.stack.database_url) as db:
            await idempotency.tidy(db)
        assert site.admin.patch(budget, json={"max_usd": 3}, headers=edit).status_code == status

    again = grant(5)
    assert (again.text, grant(50).status_code) == (first.text, 409)
    kept = site.stack.sql("select answer from costbook.idempotency_keys where for_good")
    assert f'"{tenant}"' not in str(kept)
    (listed,) = site.admin.everything("/v1/grants", idempotency_key=invoice)
    assert (str(listed["id"]), listed["usd"]) == (again.headers["Costbook-Grant-Id"], "5")

    command = ("budgets", "grant", f"{tenant}-tenant", "--key", tenant, "--id", invoice, "--usd")
    assert f"reverse {listed['id']}`" in site.stack.cli(*command, "5").stdout
    assert "already used" in site.stack.cli(*command, "6", check=False).stderr
    assert site.stack.cli("grants", "list", "--made-with", invoice).stdout.count(invoice) == 1
    assert len(site.admin.everything("/v1/grants", tenant=tenant)) == 1


@pytest.mark.parametrize(
    "header", [("Idempotency-Key", ""), ("Idempotency-Key", "k" * 256), ("If-Match", "7")]
)
def test_a_bad_header_is_named(site, header):
    answer = site.admin.patch("/v1/policy", headers=[header])
    assert (answer.status_code, answer.json()["faults"][0]["place"]) == (422, header[0])


def etag_of(client, path):
    kind, name, *below = [*path.split("/")[2:], None]
    if kind == "policy":
        return client.ok("GET /v1/budgets")["policy_etag"]
    if "keys" in below:
        return client.everything(path.rpartition("/")[0])[0]["etag"]
    if kind == "discounts":
        return next(e["etag"] for e in client.everything("/v1/discounts") if e["name"] == name)
    answer = client.get(path)
    assert answer.headers["ETag"] == f'"{answer.json()["etag"]}"'
    return answer.headers["ETag"]


@pytest.mark.parametrize("line", EDITS)
def test_an_edit_fails_over_a_change_that_it_has_not_seen(site, replicas, scene, line):
    method, (path, body) = line.split()[0], CHANGES[line](scene)
    seen = etag_of(site.admin, path)
    rival, change = {
        "policy": ("PATCH", {"require": ["app"]}),
        "budgets": ("PUT" if "/keys/" in path else "PATCH", {"max_usd": 77}),
        "prices": ("PUT", {"output_per_1m": 3}),
        "discounts": ("PUT", {"percent_off": 9}),
    }[path.split("/")[2]]
    assert replicas[1].request(rival, path, json=change, headers={"If-Match": seen}).is_success
    before = logged(site)

    for stale in (seen, '"none"'):
        refused = site.admin.request(method, path, json=body, headers={"If-Match": stale})
        assert (refused.status_code, refused.json()["code"]) == (412, "changed")
    assert logged(site) == before
    current = {"If-Match": refused.headers["ETag"]}
    assert site.admin.request(method, path, json=body, headers=current).is_success


def test_of_two_edits_at_once_one_fails(site, replicas, scene):
    path = scene.budget()
    headers = {"If-Match": etag_of(site.admin, path)}

    def edit(client, usd):
        return client.patch(path, json={"max_usd": usd}, headers=headers)

    with ThreadPoolExecutor(2) as threads, psycopg.connect(site.stack.database_url) as gate:
        gate.execute("lock table costbook.audit in share mode")
        sent = threads.map(edit, replicas, (2, 3))
        assert wait_for(lambda: site.stack.waiting_for_locks() >= 2, 20)
    made, refused = sorted(sent, key=lambda answer: answer.status_code)
    assert (made.status_code, refused.status_code) == (200, 412)
    assert refused.json()["current"] == made.json()["differences"][0]["after"]


def test_a_command_names_the_version_that_it_saw_even_across_a_rebuild(site, scene):
    cli, budget, model = site.stack.cli, f"{scene.tenant}-tenant", f"house:{scene.tenant}"
    edits = {
        scene.budget(): ("budgets", "set", budget, "--max-usd"),
        scene.price(): ("prices", "set", model, "--input-per-1m"),
        scene.discount(): ("prices", "discount", model),
    }
    etags = {path: etag_of(site.admin, path).strip('"') for path in edits}
    shown = [cli(*each) for each in (("budgets", "list"), ("prices", "show", model))]
    shown.append(cli("prices", "discounts"))
    site.stack.sql("delete from costbook.settings")
    cli("rebuild")
    for (path, command), listing in zip(edits.items(), shown, strict=True):
        assert etags[path] in listing.stdout
        for _ in range(2):
            cli(*command, "2", "--if-match", etags[path])
        refusal = cli(*command, "3", "--if-match", etags[path], check=False).stderr
        assert "has been changed meanwhile" in refusal


def test_an_approval_of_another_amount_conflicts_unless_a_worker_relays_it(site, scene):
    path = f"{scene.approval()}/approve"
    site.admin.ok(f"POST {path}", {"amount": 1})
    for admin in (site.admin, site.token("admin", scene.tenant)):
        late = admin.post(path, json={"amount": 5})
        assert late.status_code == 409 and "approved, for $1" in late.json()["detail"]
    assert site.token("worker").ok(f"POST {path}", {"amount": 5})["granted"] == "1"
