"""Requests as real programs send them, and those that are too large."""

import gzip
import json
import os
import re
import subprocess

from costbook.cli.local.child import wait_for
from costbook.gateway.proxy.usual import described
from tests.services.gateway.site import (
    CHAT,
    CHAT_PATH,
    GEMINI,
    MESSAGE,
    MESSAGES_PATH,
    RESPONSES_PATH,
    refusal,
)
from tests.support.gateway import new_key
from tests.support.servers import ROOT

SCHEMA = {
    "type": "object",
    "properties": {"file_id": {"type": "string"}, "url": {"type": "string"}},
}
ARGUMENTS = {"task_id": "7", "url": "localhost:3000"}
CACHED = {"cache_control": {"type": "ephemeral"}}
CLAUDE_CODE = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 32_000,
    "stream": True,
    "system": [{"type": "text", "text": "Help with code.", **CACHED}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Fix it."}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Look first.", "signature": "c2ln"},
                {"type": "tool_use", "id": "toolu_1", "name": "Task", "input": ARGUMENTS},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", **CACHED}]},
    ],
    "tools": [
        {"name": "Task", "input_schema": SCHEMA, "defer_loading": True},
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
    ],
    "metadata": {"user_id": '{"session_id": "1"}'},
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "high"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "safeguards": [{"type": "dangerous_tool_use", "classifier_context": {"live_cwd": "/app"}}],
}
CODEX = {
    "model": "gpt-5",
    "instructions": "Help with code.",
    "input": [
        {
            "type": "message",
            "id": "msg_1",
            "role": "user",
            "content": [{"type": "input_text", "text": "Fix it."}],
            "internal_chat_message_metadata_passthrough": {"turn_id": "1"},
        },
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"},
        {"type": "function_call", "call_id": "call_1", "name": "shell", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_1", "output": "done"},
    ],
    "tools": [
        {"type": "function", "name": "shell", "parameters": SCHEMA, "strict": False},
        {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "syntax": "lark"}},
        {"type": "web_search", "external_web_access": False},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "stream": True,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "1",
    "client_metadata": {"x-codex-installation-id": "1", "session_id": "1"},
}
GEMINI_CLI = {
    "contents": [
        {"role": "user", "parts": [{"text": "Fix it."}]},
        {
            "role": "model",
            "parts": [{"functionCall": {"name": "f", "args": ARGUMENTS}, "thoughtSignature": "c2"}],
        },
        {"role": "user", "parts": [{"functionResponse": {"id": "1", "response": ARGUMENTS}}]},
    ],
    "systemInstruction": {"role": "user", "parts": [{"text": "Help with code."}]},
    "tools": [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": SCHEMA}]}],
    "generationConfig": {"topP": 0.95, "thinkingConfig": {"includeThoughts": True}},
}
FLASH = "/gemini/v1beta/models/gemini-2.5-flash"


def test_coding_agents_requests_pass_as_they_are(site, provider):
    site.cap(1000)
    betas = {"anthropic-version": "2023-06-01", "anthropic-beta": "claude-code-20250219,next-1"}
    for path, body, headers in [
        (f"{MESSAGES_PATH}?beta=true", CLAUDE_CODE, betas),
        (f"{MESSAGES_PATH}/count_tokens?beta=true", CLAUDE_CODE, betas),
        ("/anthropic/v1/models?limit=1000", None, betas),
        (RESPONSES_PATH, CODEX, {"x-openai-internal-codex-responses-lite": "true"}),
        ("/openai/v1/models?client_version=0.153.4", None, {}),
        (f"{FLASH}:streamGenerateContent?alt=sse", GEMINI_CLI, {}),
        (f"{FLASH}:countTokens", GEMINI, {}),
    ]:
        request = site.request("POST" if body else "GET", path, body, headers=headers)
        answer, sent = site.http.send(request), provider.traffic[-1]
        assert answer.status_code == 200, answer.text
        assert (sent.data, sent.query) == (request.content, dict(request.url.params))
        assert {name: sent.headers[name] for name in headers} == headers
    assert len(provider.charges) == 3
    site.assert_booked_as_billed()
    assert site.status_of(f"GET {RESPONSES_PATH}", connection="upgrade", upgrade="websocket") == 426


def test_codex_is_refused_with_the_one_status_that_it_does_not_retry(site):
    site.cap(0)
    answer = site.post(RESPONSES_PATH, CODEX, headers={"user-agent": "codex_cli_rs/0.153.4"})
    status, message = refusal(answer)
    assert status == 400 and "tenant-cap" in message


def test_the_docs_curl_recipe(site):
    [recipe] = re.findall(r"^curl .*?(?=```)", (ROOT / "docs/gateway.md").read_text(), re.M | re.S)
    env = {"PATH": os.environ["PATH"], "GATEWAY": site.url, "KEY": site.key}
    shown = subprocess.run(recipe, shell=True, env=env, capture_output=True, text=True).stdout
    site.assert_booked_as_billed()
    [(id, execution)] = site.stack.sql("select id, execution from finance.usage")
    assert f"x-costbook-event-id: {id}" in shown and execution == "job-42"


def test_a_body_may_be_packed_chunked_or_announced(site):
    data = json.dumps(CHAT).encode()
    packed = {"content": gzip.compress(data), "headers": {"content-encoding": "gzip"}}
    assert site.post(CHAT_PATH, **packed).status_code == 200
    assert site.post(CHAT_PATH, content=iter([data[:9], data[9:]])).status_code == 200
    assert site.status_of(f"POST {CHAT_PATH}", CHAT, connection="upgrade", upgrade="h2c") == 200
    announced = site.connect(f"POST {CHAT_PATH}", content_length=len(data), expect="100-continue")
    assert b" 100 " in announced.recv(100)
    announced.sendall(data)
    assert b" 200 " in announced.recv(100)
    assert site.post(CHAT_PATH, **packed | {"content": data}).status_code == 400
    site.assert_booked_as_billed()


def test_a_long_prompt_is_passed_on_and_booked(site, provider):
    site.cap(5)
    messages = [{"role": "user", "content": "word " * 400_000}]
    assert site.post(CHAT_PATH, CHAT | {"messages": messages}).status_code == 200
    site.assert_booked_as_billed()


def test_a_body_that_is_too_large_is_refused_without_being_read(site, provider):
    assert site.status_of(f"POST {CHAT_PATH}", content_length=64 * 2**20 + 1) == 413
    url = site.start(max_body_bytes=100_000).url
    packed = {"content": gzip.compress(b" " * 10**7), "headers": {"content-encoding": "gzip"}}
    for options in (packed, {"content": iter([b" " * 60_000] * 2)}):
        answer = site.post(CHAT_PATH, url=url, **options)
        assert refusal(answer) == (413, "Costbook: a body has at most 100,000 bytes")
    assert provider.traffic == []


def test_hundreds_of_calls_that_wait_for_room_are_all_answered(site, provider):
    site.stack.budgets('[budgets.few]\nscope = "tenant"\nmax_usd = 5\nmax_in_flight = 20\n')
    connections = [site.connect(f"POST {MESSAGES_PATH}", MESSAGE) for _ in range(300)]
    assert all(b" 200 " in connection.recv(100) for connection in connections)
    site.assert_booked_as_billed()


def test_one_tenants_open_requests_leave_room_for_others(site, provider):
    url = site.start(max_tenant_bytes=200_000).url
    provider.then(stall_after=2)
    large = MESSAGE | {"system": "word " * 50_000}
    with site.stream(MESSAGES_PATH, large, url=url) as stream:
        assert stream.status_code == 200
        assert site.post(CHAT_PATH, CHAT, url=url).status_code == 429
        assert site.post(CHAT_PATH, CHAT, url=url, key=new_key(site.stack, "other")).is_success
    assert wait_for(lambda: site.post(CHAT_PATH, CHAT, url=url).is_success, 20)


def test_usual_slips_are_understood(site):
    assert site.post("/anthropic/v1/v1/messages", MESSAGE).status_code == 200
    headers = {"x_costbook_execution": "job", "x_costbook_max_usd": "0.00001"}
    assert site.post(CHAT_PATH, CHAT, headers=headers).status_code == 402
    assert "OPENAI_API_KEY for /openai" in described(["anthropic"])
