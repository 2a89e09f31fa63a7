"""Tenants share the provider's account, and reach neither each other's things nor its key."""

import json

import pytest

from costbook.core.errors import CostbookError
from costbook.gateway.fence import decoding
from costbook.gateway.fence.references import OpenFields, References
from tests.services.gateway.scripted import scripted
from tests.services.gateway.site import (
    CHAT,
    CHAT_PATH,
    GEMINI,
    MESSAGE,
    MESSAGES_PATH,
    RESPONSE,
    RESPONSES_PATH,
    refusal,
)
from tests.support.gateway import PROVIDER_KEYS, new_key
from tests.support.provider import Reply

CLOSED_ROUTES = """
GET /openai/v1/files
GET /openai/v1/files/file-1/content
POST /openai/v1/batches
GET /openai/v1/chat/completions
GET /openai/v1/chat/completions/chatcmpl-1
GET /openai/v1/conversations/conv_1/items
POST /openai/v1/vector_stores/vs_1/search
POST /openai/v1/fine_tuning/jobs
DELETE /openai/v1/models/ft-1
GET /openai/v1/organization/admin_api_keys
POST /openai/v1/realtime/client_secrets
GET /openai/v1/models?project=other
GET /anthropic/v1/messages/batches
GET /anthropic/v1/organizations/api_keys
GET /gemini/v1beta/cachedContents
POST /gemini/upload/v1beta/files
POST /gemini/v1beta/models/gemini-2.5-flash:batchGenerateContent
POST /gemini/v1beta/models/gemini-2.5-flash:generateContent?fields=candidates
""".strip().splitlines()


def saying(*parts):
    return [{"role": "user", "content": list(parts)}]


def gemini_saying(part):
    return {"contents": [{"parts": [part]}]}


CLOSED_BODIES = [
    CHAT | {"messages": saying({"type": "file", "file": {"file_id": "file-1"}})},
    CHAT | {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]},
    CHAT | {"data_sources": [{"type": "azure_search"}]},
    CHAT | {"a_new_field": "thing_1"},
    CHAT | {"N": 100},
    RESPONSE | {"input": saying({"type": "input_image", "file_id": "file-1"})},
    RESPONSE | {"conversation": "conv_1"},
    RESPONSE | {"prompt": {"id": "pmpt_1"}},
    RESPONSE | {"tools": [{"type": "file_search"}]},
    RESPONSE | {"tools": [{"type": "a_new_tool"}]},
    RESPONSE | {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
    RESPONSE | {"tools": [{"type": "code_interpreter", "container": {"file_ids": ["file-1"]}}]},
    RESPONSE | {"input": [{"type": "additional_tools", "tools": [{"type": "file_search"}]}]},
    MESSAGE | {"messages": saying({"type": "document", "source": {"file_id": "file_1"}})},
    MESSAGE | {"container": {"skills": [{"skill_id": "skill_1"}]}},
    GEMINI | {"cachedContent": "cachedContents/1"},
    GEMINI | {"tools": [{"fileSearch": {"fileSearchStoreNames": ["fileSearchStores/1"]}}]},
    {"generateContentRequest": {"cached_content": "cachedContents/1"}},
    gemini_saying({"fileData": {"fileUri": "files/1"}}),
    gemini_saying({"file_data": {"file_uri": "gs://bucket/1"}}),
    gemini_saying(
        {"fileData": {"fileUri": "https://generativelanguage.googleapis.com/v1/files/1"}}
    ),
]
OWN_DATA = {"file_id": "x", "url": "file:///x", "model": "x", "previous_response_id": "x"}
OPEN_BODIES = [
    CHAT | {"tools": [{"type": "function", "function": {"name": "f", "parameters": OWN_DATA}}]},
    CHAT | {"metadata": OWN_DATA, "a_new_number": 1},
    CHAT | {"messages": saying({"type": "image_url", "image_url": {"url": "data:image/png,x"}})},
    RESPONSE | {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]},
    MESSAGE | {"messages": saying({"type": "tool_use", "id": "toolu_1", "input": OWN_DATA})},
    gemini_saying({"functionResponse": {"id": "1", "name": "f", "response": OWN_DATA}}),
    gemini_saying({"fileData": {"fileUri": "https://example.com/a.pdf"}}),
]


@pytest.mark.parametrize("body", CLOSED_BODIES)
def test_a_body_that_could_name_something_stored_is_refused(body):
    with pytest.raises(CostbookError, match="is not open through this gateway"):
        References(body, OpenFields())


@pytest.mark.parametrize("body", OPEN_BODIES)
def test_the_callers_own_data_names_nothing(body):
    named = References(body, OpenFields())
    assert not named.stored_ids and named.models <= {body.get("model")}


def form(*parts):
    heads = (f'--b\r\nContent-Disposition: form-data; name="{name}"' for name, _ in parts)
    texts = (f"{head}\r\n\r\n{value}\r\n" for head, (_, value) in zip(heads, parts, strict=True))
    return f"{''.join(texts)}--b--\r\n".encode(), "multipart/form-data; boundary=b"


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (b'{"model": "a", "model": "b"}', "", "given twice"),
        (b'{"max_tokens": 1, "maxTokens": 9}', "", "two spellings"),
        (b'{"n": NaN}', "", "not a number"),
        ('{"model": "a"}'.encode("utf-16"), "", "not valid JSON"),
        (b"[]", "", "must be a JSON object"),
        pytest.param(b"[" * 100_000, "", "not valid JSON", id="deep"),
        pytest.param(b"[" + b"0," * 2_000_000, "", "JSON values", id="wide"),
        (*form(("model", "a"), ("model", "b")), "gives model once"),
        (*form(("model", "a"), ("image[file_id]", "file-1")), "is not open"),
    ],
)
def test_a_body_that_a_provider_might_read_otherwise_is_refused(body, content_type, cause):
    with pytest.raises(CostbookError, match=cause):
        References(decoding.decode(body, content_type, may_be_form=True)[0], OpenFields())


def test_nothing_that_is_closed_reaches_the_provider(site, provider):
    for line in CLOSED_ROUTES:
        assert site.status_of(line) == 403, line
    for body in CLOSED_BODIES:
        assert site.post(CHAT_PATH, body).status_code == 403
    for target, status in {
        "/openai/v1/models/../files": 400,
        "/openai/v1/models/%2e%2e%2ffiles": 400,
        "/openai//v1/models": 400,
        "/openai/v1/models;x": 400,
        "/openai@127.0.0.1/v1/models": 404,
        "/v1/models": 404,
        f"{provider.url}/openai/v1/models": 404,
    }.items():
        assert site.status_of(f"GET {target}") == status, target
    assert provider.traffic == []

    choosing = ("openai-organization", "openai-project", "cookie", "x-http-method-override")
    site.post(CHAT_PATH, CHAT, headers=dict.fromkeys((*choosing, "host"), "chosen"))
    [request] = provider.traffic
    assert "chosen" not in str(request.headers)


def test_the_operator_can_open_a_field(site):
    url, body = site.start(allow="a_new_field, other").url, CHAT | {"a_new_field": "x"}
    assert site.post(CHAT_PATH, body, url=url).status_code == 200


def test_a_stored_response_is_its_tenants_alone_on_every_replica(site, provider):
    other, rival = site.start().url, new_key(site.stack, "rival")
    with site.stream(RESPONSES_PATH, RESPONSE) as stream:
        *_, last = (line for line in stream.iter_lines() if line.startswith("data:"))
    answers = [json.loads(last[5:])["response"], site.post(RESPONSES_PATH, RESPONSE).json()]
    uses = []
    for answer in answers:
        id, item = answer["id"], answer["output"][0]
        uses += [
            ("GET", f"{RESPONSES_PATH}/{id}", None),
            ("GET", f"{RESPONSES_PATH}/{id}/input_items", None),
            ("POST", RESPONSES_PATH, RESPONSE | {"previous_response_id": id}),
            ("POST", f"{RESPONSES_PATH}/input_tokens", RESPONSE | {"previous_response_id": id}),
            ("POST", RESPONSES_PATH, RESPONSE | {"input": [{"id": item["id"]}]}),
            ("POST", RESPONSES_PATH, RESPONSE | {"input": [item | {"content": []}]}),
            ("POST", f"{RESPONSES_PATH}/{id}/cancel", None),
            ("DELETE", f"{RESPONSES_PATH}/{id}", None),
        ]
    id = site.post(MESSAGES_PATH, MESSAGE | {"thread": {"type": "create"}}).json()["id"]
    thread = {"type": "continue", "previous_message_id": id}
    uses.append(("POST", MESSAGES_PATH, MESSAGE | {"thread": thread}))

    for use in uses:
        status, message = refusal(site.http.send(site.request(*use, url=other, key=rival)))
        assert status == 404 and "not among this tenant's" in message
    assert len(provider.traffic) == 3
    for use in uses:
        assert site.http.send(site.request(*use, url=other)).status_code == 200
    site.assert_booked_as_billed()


def test_a_background_response_is_booked_once_by_whichever_replica_sees_it(site, provider):
    site.cap(5)
    other = site.start().url
    id = site.post(RESPONSES_PATH, RESPONSE | {"background": True}).json()["id"]
    for url in (other, other, other, site.url):
        answer = site.get(f"{RESPONSES_PATH}/{id}", url=url)
    assert answer.json()["status"] == "completed"
    site.assert_booked_as_billed()


def test_the_providers_key_is_not_shown_though_its_errors_repeat_it(site):
    key = PROVIDER_KEYS["openai"]
    errors = [(401, f"sk-...{key[-4:]}"), (403, f"...{key[-4:]}"), (400, key), (200, key)]

    def answer(handler):
        status, text = errors.pop(0)
        body = json.dumps({"error": {"message": f"Incorrect key: {text}"}})
        is_stream = status == 200
        handler.begin(status, "text/event-stream" if is_stream else "application/json", echo=key)
        handler.wfile.write((f"data: {body}\n\n" if is_stream else body).encode())

    with scripted(answer) as upstream:
        gateway = site.start(upstream)
        while errors:
            shown = site.post(CHAT_PATH, CHAT | {"stream": True}, url=gateway.url)
            assert "refused the gateway's own key" in shown.text
            assert key[-4:] not in f"{shown.headers}{shown.text}{gateway.log()}"


def test_a_redirect_is_neither_followed_nor_passed_on(site, provider):
    def answer(handler):
        handler.begin(307, "application/json", location=f"{provider.url}/v1/chat/completions")

    with scripted(answer) as upstream:
        shown = site.post(CHAT_PATH, CHAT, url=site.start(upstream).url)
    assert shown.status_code == 502 and "location" not in shown.headers
    assert provider.traffic == []


def test_no_prompt_answer_or_key_is_kept(site, provider, private_folder):
    provider.default = Reply(text="private-answer")
    assert "private-answer" in site.post(RESPONSES_PATH, RESPONSE | {"input": "private-ask"}).text
    site.post(RESPONSES_PATH, content=b'{"input": "private-ask')
    site.status_of(f"GET /gemini/v1beta/models?key={site.key} private-ask")
    site.booked(1)
    tables = site.stack.sql("select tablename from pg_tables where schemaname = 'costbook'")
    kept = [site.stack.sql(f"select t::text from costbook.{name} as t") for (name,) in tables]
    spooled = [path.read_text() for path in private_folder.glob("spool/*/*.jsonl")]
    assert spooled
    everything = f"{kept}{spooled}{[each.log() for each in site.stack.processes]}"
    for secret in ("private-ask", "private-answer", site.key, *PROVIDER_KEYS.values()):
        assert secret not in everything
