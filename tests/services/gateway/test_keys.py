"""Who may call, and whose each call is."""

from decimal import Decimal

from costbook.cli.local.child import wait_for
from tests.services.gateway.site import (
    CHAT,
    CHAT_PATH,
    GEMINI,
    GEMINI_PATH,
    MESSAGE,
    MESSAGES_PATH,
    RESPONSE,
    RESPONSES_PATH,
    refusal,
)
from tests.support.gateway import new_key
from tests.support.provider import Reply


def test_a_key_is_taken_wherever_a_client_puts_it_and_goes_no_further(site, provider):
    places = [{"headers": {name: site.key}} for name in ("x-api-key", "api-key", "x-goog-api-key")]
    places.append({"params": {"key": site.key}})
    for place in places:
        assert site.post(GEMINI_PATH, GEMINI, key="the-clients-own", **place).status_code == 200
    site.assert_booked_as_billed()
    for request in provider.traffic:
        sent = f"{request.headers}{request.query}"
        assert site.key not in sent and "the-clients-own" not in sent


def test_only_a_live_gateway_key_calls(site, provider):
    assert site.post(CHAT_PATH, CHAT, key="sk-other").status_code == 401
    assert site.post(CHAT_PATH, CHAT, key=site.key[:-1]).status_code == 401
    for role in ("admin", "worker", "viewer"):
        assert site.post(CHAT_PATH, CHAT, key=new_key(site.stack, role=role)).status_code == 403
    assert site.get("/metrics").status_code == 403
    assert provider.traffic == []

    key = new_key(site.stack, name="leaked")
    assert site.get("/openai/v1/models", key=key).status_code == 200
    site.stack.cli("tokens", "revoke", "leaked", "--tenant", "acme")
    assert wait_for(lambda: site.get("/openai/v1/models", key=key).status_code == 401, 20)


def test_headers_add_to_what_the_key_fixes_and_cannot_change_it(site, provider):
    create = "tokens create ci --role gateway --tenant acme --agent reviewer --tags team=ml"
    key = site.stack.cli(*create.split()).stdout.strip()
    for name, value in {"tenant": "rival", "agent": "other", "tags": "team=web"}.items():
        answer = site.post(CHAT_PATH, CHAT, key=key, headers={f"x-costbook-{name}": value})
        assert refusal(answer) == (
            403,
            f"Costbook: x-costbook-{name} differs from what this key is bound to",
        )
    wrong = {"max-use": "1", "max-usd": "1", "tags": "costbook.cut_at=1", "user": "u" * 1000}
    for name, value in wrong.items():
        answer = site.post(CHAT_PATH, CHAT, key=key, headers={f"x-costbook-{name}": value})
        assert answer.status_code == 400 and f"x-costbook-{name}" in answer.text
    assert provider.traffic == []

    ids = []
    for encoding in ("utf-8", "latin-1"):
        headers = {"x-costbook-user": "José *.>'%41".encode(encoding), "x-costbook-tags": "env=ci"}
        headers["user-agent"] = "é".encode(encoding)
        ids.append(
            site.post(CHAT_PATH, CHAT, key=key, headers=headers).headers["x-costbook-event-id"]
        )
    assert site.booked(2, 'id, tenant, agent, "user", tags') == [
        (id, "acme", "reviewer", "José *.>'%41", {"team": "ml", "env": "ci"}) for id in ids
    ]
    assert not any("costbook" in str(request.headers) for request in provider.traffic)


def test_a_key_calls_only_its_models_wherever_a_request_names_one(site, provider):
    key = new_key(site.stack, models="gpt-4.1,claude-haiku-*")
    for path, body in [
        (CHAT_PATH, CHAT | {"model": "gpt-4.1-mini"}),
        (CHAT_PATH, CHAT | {"models": ["gpt-5"]}),
        (GEMINI_PATH, GEMINI | {"model": "gpt-4.1"}),
        (MESSAGES_PATH, MESSAGE | {"fallbacks": [{"model": "claude-sonnet-4-6"}]}),
        (RESPONSES_PATH, RESPONSE | {"tools": [{"type": "image_generation"}]}),
    ]:
        status, message = refusal(site.post(path, body, key=key))
        assert status == 403 and "only gpt-4.1, claude-haiku-*" in message
    assert provider.traffic == []
    assert site.post(CHAT_PATH, CHAT, key=key).status_code == 200
    assert site.post(MESSAGES_PATH, MESSAGE, key=key).status_code == 200


def test_an_executions_cap_holds_on_every_replica_and_cannot_be_raised(site, provider):
    provider.default = Reply(words=900)
    urls = [site.url, site.start().url]

    def call(url, execution="job", key=None, **more):
        headers = {"x-costbook-execution": execution}
        headers |= {"x-costbook-max-usd": more["max_usd"]} if more else {}
        return site.post(MESSAGES_PATH, MESSAGE, url=url, key=key, headers=headers).status_code

    assert [call(url, max_usd="0.02") for url in urls * 3] == [200] * 4 + [402] * 2
    assert provider.bill_usd <= Decimal("0.02")
    assert call(urls[1], max_usd="100") == call(urls[0]) == 402
    assert call(urls[0], "another") == 200
    assert call(urls[0], key=new_key(site.stack, "rival")) == 200
    site.assert_booked_as_billed()


def test_a_header_cannot_lift_the_operators_cap_on_executions(site):
    site.cap("0.001", "execution", "each-execution")
    headers = {"x-costbook-execution": "job", "x-costbook-max-usd": "100"}
    status, message = refusal(site.post(MESSAGES_PATH, MESSAGE, headers=headers))
    assert status == 402 and "each-execution" in message


def test_a_shared_budget_is_named_without_what_others_spent(site):
    site.cap("0.00321", "app", "everyone")
    assert refusal(site.post(MESSAGES_PATH, MESSAGE)) == (
        402,
        "Costbook: the shared budget everyone has no room for this call",
    )


def test_a_tenants_admin_cannot_make_a_key_that_spends_the_operators_money(site):
    url, body = site.stack.start("api").url, {"name": "web", "role": "gateway", "tenant": "acme"}
    own, operators = new_key(site.stack, role="admin"), new_key(site.stack, None, "admin")
    assert site.post("/v1/tokens", body, url=url, key=own).status_code == 403
    key = site.post("/v1/tokens", body, url=url, key=operators).json()["secret"]
    assert site.post(CHAT_PATH, CHAT, key=key).status_code == 200
