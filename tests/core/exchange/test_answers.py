"""How a response is read, however its bytes are cut, and what it finishes."""

import copy
import json
import random
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from costbook.core.exchange import answer as answer_module
from costbook.core.exchange import jobs
from costbook.core.exchange.model import Outcome
from costbook.core.pricing.book import PriceBook
from tests.core.exchange.test_routes import CALLS
from tests.core.exchange.wire import (
    AWS,
    BEDROCK,
    CHAT,
    GEMINI,
    GOOGLE,
    HI,
    JSON,
    MESSAGES,
    NDJSON,
    OPENAI,
    RESPONSES,
    SSE,
    answered,
    aws_chunks,
    aws_event,
    encoded,
    fetch,
    lines,
    post,
    sse,
)

TEXT = 'é "}{\\ \n\n'
OLD = {"prompt_tokens": 7, "completion_tokens": 5}
NEW = {"input_tokens": 7, "output_tokens": 5}
CAMEL = {"inputTokens": 7, "outputTokens": 5}
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 7, "outputTokenCount": 5}}
COMPLETION = {"object": "chat.completion", "choices": [{"finish_reason": "length"}], "usage": OLD}
CHUNKS = [
    {"choices": [{"delta": {"content": TEXT}}], "usage": None},
    {"choices": [{"delta": {}, "finish_reason": "length"}]},
    {"choices": [], "usage": OLD},
    b"[DONE]",
]
RESPONSE = {"object": "response", "id": "resp_1", "status": "incomplete", "usage": NEW}
RESPONSE["incomplete_details"] = {"reason": "max_output_tokens"}
RESPONSE_EVENTS = [
    {"type": "response.output_text.delta", "delta": TEXT},
    {"type": "response.incomplete", "response": RESPONSE},
]
CLAUDE_EVENTS = [
    {"type": "message_start", "message": {"usage": NEW | {"output_tokens": 1}}},
    {"type": "content_block_delta", "delta": {"text": TEXT}},
    {
        "type": "message_delta",
        "delta": {"stop_reason": "max_tokens"},
        "usage": {"output_tokens": 5},
    },
    {"type": "message_stop"},
]
GEMINI_EVENTS = [
    {
        "candidates": [{"content": {"parts": [{"text": TEXT}]}}],
        "usageMetadata": {"promptTokenCount": 7},
    },
    {
        "candidates": [{"finishReason": "MAX_TOKENS"}],
        "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 5},
    },
]
INTERACTION = {"id": "i_1", "status": "incomplete"}
INTERACTION["usage"] = {
    "total_input_tokens": 7,
    "total_output_tokens": 2,
    "total_thought_tokens": 3,
}
COHERE_END = {
    "finish_reason": "MAX_TOKENS",
    "usage": {"billed_units": NEW, "tokens": {"input_tokens": 99}},
}


def as_array(*events):
    return json.dumps(events, indent=2).encode()


def as_converse(*events):
    return b"".join(aws_event(name, body) for event in events for name, body in event.items())


# Each used 7 and 5 tokens and reached its limit.
ANSWERS = {
    "chat": (JSON, encoded, [COMPLETION]),
    "chat stream": (SSE, sse, CHUNKS),
    "unlabelled stream": ("text/plain", sse, CHUNKS),
    "response": (JSON, encoded, [RESPONSE]),
    "response stream": (SSE, sse, RESPONSE_EVENTS),
    "claude stream": (SSE, sse, CLAUDE_EVENTS),
    "claude on bedrock": (AWS, aws_chunks, CLAUDE_EVENTS),
    "gemini stream": (SSE, lambda *events: sse(*events, gap=b"\r\n\r\n"), GEMINI_EVENTS),
    "gemini array": (JSON, as_array, GEMINI_EVENTS),
    "interaction": (JSON, encoded, [INTERACTION]),
    "interaction stream": (
        SSE,
        sse,
        [
            {"event_type": "step.delta", "delta": {"text": TEXT}},
            {"event_type": "interaction.completed", "interaction": INTERACTION},
        ],
    ),
    "converse": (JSON, encoded, [{"stopReason": "max_tokens", "usage": CAMEL}]),
    "converse stream": (
        AWS,
        as_converse,
        [
            {"contentBlockDelta": {"delta": {"text": TEXT}}},
            {"messageStop": {"stopReason": "max_tokens"}},
            {"metadata": {"usage": CAMEL}},
        ],
    ),
    "llama on bedrock": (
        AWS,
        aws_chunks,
        [
            {"generation": TEXT},
            {"generation": "", "stop_reason": "length", **METRICS},
        ],
    ),
    "cohere": (JSON, encoded, [COHERE_END]),
    "cohere stream": (
        SSE,
        sse,
        [
            {"type": "content-delta", "delta": {"message": {"content": {"text": TEXT}}}},
            {"type": "message-end", "delta": COHERE_END},
        ],
    ),
    "cohere 1 stream": (
        "application/stream+json",
        lines,
        [
            {"is_finished": False, "event_type": "text-generation", "text": TEXT},
            {
                "is_finished": True,
                "event_type": "stream-end",
                "finish_reason": "MAX_TOKENS",
                "response": {"meta": {"billed_units": NEW}},
            },
        ],
    ),
    "ollama stream": (
        NDJSON,
        lines,
        [
            {"model": "m", "response": TEXT, "done": False},
            {
                "model": "m",
                "done": True,
                "done_reason": "length",
                "prompt_eval_count": 7,
                "eval_count": 5,
            },
        ],
    ),
}
STREAMS = [name for name, (_, _, events) in ANSWERS.items() if len(events) > 1]


def counts(outcome):
    return [(usage.input_tokens, usage.output_tokens) for usage in outcome.usages]


def in_pieces(answer, body, rng):
    passed, position = b"", 0
    while position < len(body):
        size = rng.choice([0, 1, 1, 2, 7, 300])
        passed += answer.feed(body[position : position + size])
        position += size
        if rng.random() < 0.02:
            answer.outcome()
    return passed + answer.end()


def asked_for_usage():
    exchange = post(CHAT, {"model": "gpt-5", "messages": HI, "stream": True})
    exchange.body_to_send(None)
    return exchange


@pytest.mark.parametrize("name", ANSWERS)
def test_usage_is_read_however_the_bytes_are_cut(name):
    media_type, frame, events = ANSWERS[name]
    body, rng = frame(*events), random.Random(name)
    whole = answered(body, media_type).outcome()
    assert (whole.state, counts(whole), whole.reached_limit) == ("used", [(7, 5)], True)
    for streamed in (False, True) * 10:
        answer = answer_module.Answer(200, {"content-type": media_type}, streamed=streamed)
        assert in_pieces(answer, body, rng) == body
        assert answer.outcome() == whole


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_that_is_cut_is_unfinished(name):
    media_type, frame, events = ANSWERS[name]
    body = frame(*events[: 2 if len(events) > 2 else 1])
    answer = answered(body.removesuffix(b"]"), media_type, end=False)
    assert not answer.complete
    answer.end()
    assert answer.outcome().state == "unfinished"
    assert answer.outcome().usages[0].output_tokens > 0


@pytest.mark.parametrize("name", [name for name in STREAMS if "gemini" not in name])
def test_a_stream_is_complete_at_its_last_event(name):
    media_type, frame, events = ANSWERS[name]
    answer = answered(frame(*events), media_type, end=False)
    assert (answer.is_stream, answer.complete) == (True, True)


@pytest.mark.parametrize("gap", [b"\n\n", b"\r\n\r\n"])
def test_usage_that_only_we_asked_for_is_hidden(gap):
    rng = random.Random(1)
    for _ in range(20):
        answer = asked_for_usage().answer(200, {"content-type": SSE})
        passed = in_pieces(answer, b": ping" + gap + sse(*CHUNKS, gap=gap) + b"tail", rng)
        assert passed == b": ping" + gap + sse(*CHUNKS[:2], b"[DONE]", gap=gap) + b"tail"
        assert counts(answer.outcome()) == [(7, 5)]


@pytest.mark.parametrize("status", [200, 400])
def test_a_whole_body_in_place_of_a_stream_is_passed_on(status):
    answer, body = asked_for_usage().answer(status, {"content-type": JSON}), encoded(COMPLETION)
    assert answer.feed(body) + answer.end() == body
    assert answer.outcome().state == ("used" if status == 200 else "free")


def test_refusals_are_free_unless_a_proxy_gave_up():
    states = [answered({}, status=status).outcome().state for status in (307, 429, 500, 504, 524)]
    assert states == ["free", "free", "free", "lost", "lost"]


def test_an_error_is_free_only_before_any_output():
    error = {"type": "error", "error": {"type": "overloaded_error"}}
    early = answered(sse(CLAUDE_EVENTS[0], error), SSE, end=False)
    assert (early.complete, early.outcome()) == (True, Outcome("free"))
    assert answered(sse(*CLAUDE_EVENTS[:2], error), SSE).outcome().state == "unreported"
    hidden = {"type": "content_block_start", "content_block": {"type": "thinking"}}
    assert answered(sse(CLAUDE_EVENTS[0], hidden, error), SSE).outcome().state == "unfinished"
    thinking = {"type": "response.output_item.added", "item": {"type": "reasoning"}}
    assert answered(sse(thinking, error), SSE).outcome().state == "unfinished"
    assert answered(aws_event("throttling", {}, "exception"), AWS).outcome().state == "free"


def test_a_whole_answer_without_usage_is_unreported():
    for answer in (
        answered(sse(*CHUNKS[:2], b"[DONE]"), SSE),
        answered({}),
        answered(b"Hello, all"),
    ):
        assert (answer.outcome().state, bool(answer.outcome().problem)) == ("unreported", True)
    assert answered(encoded(COMPLETION)[:-5]).outcome().state == "unfinished"


def test_embeddings_and_other_bodies():
    vector = [0.5] * 10
    for body in (
        {"object": "list", "data": [{"embedding": vector}], "usage": {"prompt_tokens": 7}},
        {"object": "list", "data": [], "usage": {"total_tokens": 7}},
        {"predictions": [{"embeddings": {"values": vector, "statistics": {"token_count": 7}}}]},
        {"embeddings": [vector], "meta": {"billed_units": {"input_tokens": 7}}},
        {"embeddings": [vector], "model": "m", "prompt_eval_count": 7},
        {"embedding": vector, "inputTextTokenCount": 7},
    ):
        assert counts(answered(body).outcome()) == [(7, 0)]
    headers = {"x-amzn-bedrock-input-token-count": "7", "x-amzn-bedrock-output-token-count": "5"}
    assert counts(answered({"outputs": []}, headers=headers).outcome()) == [(7, 5)]
    for body, units in (
        ({"pages": [], "usage_info": {"pages_processed": 3}}, {"pages": 3}),
        ({"results": [], "meta": {"billed_units": {"search_units": 2}}}, {"requests": 2}),
    ):
        assert answered(body).outcome().usages[0].units == units


@pytest.mark.parametrize("media_type", ["audio/mpeg", "application/octet-stream"])
def test_speech_is_booked_by_its_characters_and_not_kept(media_type, monkeypatch):
    monkeypatch.setattr(answer_module, "MOST_KEPT_BYTES", 2_000)
    speech = post(f"{OPENAI}/audio/speech", {"model": "tts-1", "input": "hello"})
    assert answered(b"ID3" * 500, media_type, to=speech).outcome().usages[0].units == {
        "characters": 5
    }
    answer = answered(b"ID3" * 500, media_type, end=False)
    answer.feed(b"ID3" * 500)
    answer.end()
    assert "MiB" not in answer.outcome().problem


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(answer_module, "MOST_KEPT_BYTES", 100)
    body = sse({"choices": [{"delta": {"content": "x" * 5_000}}]})
    answer = asked_for_usage().answer(200, {"content-type": SSE})
    assert in_pieces(answer, body, random.Random(1)) == body
    assert "was not read" in answer.outcome().problem
    assert "was not read" in answered(COMPLETION).outcome().problem


def test_hosted_tools_are_booked_as_an_estimate():
    run = {"type": "code_interpreter_call", "container_id": "c_1"}
    body = RESPONSE | {"output": [run, run, {"type": "image_generation_call"}]}
    body["tools"] = [{"type": "code_interpreter", "container": {"memory_limit": "4g"}}]
    (usage,) = answered(body).outcome().usages
    priced = PriceBook().price("openai", "gpt-5", None, usage, datetime.now(UTC))
    assert priced.charges["code_runs"][2] == Decimal("0.12")
    assert (priced.charges["image_generations"][2], priced.exact) == (Decimal("0.25"), False)


def test_a_background_response_is_pending_until_it_has_usage():
    working = RESPONSE | {"status": "in_progress", "background": True, "usage": None}
    pending, url = Outcome("pending", job="resp_1"), f"{RESPONSES}/resp_1"
    assert answered(working).outcome() == pending
    created = sse({"type": "response.created", "response": working}, RESPONSE_EVENTS[0])
    assert answered(created, SSE, end=False).outcome() == pending
    assert fetch(url).worst is None
    assert answered(working, to=fetch(url)).outcome() == pending
    assert (
        answered(sse(RESPONSE_EVENTS[0]), SSE, to=fetch(f"{url}?stream=true")).outcome() == pending
    )
    for answer in (
        answered(RESPONSE, to=fetch(url)),
        answered(sse(*RESPONSE_EVENTS), SSE, to=fetch(f"{url}?stream=true&starting_after=3")),
    ):
        assert (answer.outcome().state, answer.outcome().job) == ("used", "resp_1")
    cancelled = answered(working | {"status": "cancelled"}, to=fetch(f"{url}/cancel", "POST"))
    assert cancelled.outcome() == pending  # what it did until then is billed
    assert answered({}, status=504, to=fetch(url)).outcome() == Outcome("free")


def test_a_background_interaction_is_a_job_too():
    exchange = post(
        f"{GOOGLE}/interactions", {"agent": "research", "input": "hi", "background": True}
    )
    working = {"id": "i_1", "status": "in_progress"}
    assert answered(working, to=exchange).outcome() == Outcome("pending", job="i_1")
    assert answered(INTERACTION, to=fetch(f"{GOOGLE}/interactions/i_1")).outcome().state == "used"


def test_openais_batch_is_finished_by_its_output_file():
    batch = {"object": "batch", "id": "batch_1", "status": "validating"}
    pending, content = Outcome("pending", job="batch_1"), f"{OPENAI}/files/file-out/content"
    assert answered(batch, to=post(f"{OPENAI}/batches", {})).outcome() == pending
    assert fetch(content) is None
    done = batch | {"status": "completed", "output_file_id": "file-out"}
    assert answered({"data": [done]}, to=fetch(f"{OPENAI}/batches")).outcome() == Outcome("free")
    assert answered(done, to=fetch(f"{OPENAI}/batches/batch_1")).outcome() == pending
    line = {"custom_id": "a", "response": {"status_code": 200, "body": COMPLETION}, "error": None}
    answer = answered(
        lines(line, line).rstrip(), "application/octet-stream", to=fetch(content), end=False
    )
    assert answer.outcome() == pending
    answer.end()
    outcome = answer.outcome()
    assert (outcome.state, outcome.job, counts(outcome)) == ("used", "batch_1", [(7, 5)] * 2)
    assert outcome.usages[0].service_tier == "batch"
    assert answered(lines(line), to=fetch(content), status=206).outcome() == pending
    assert answered(b"<html>", to=fetch(content)).outcome() == pending
    failed = answered(batch | {"status": "failed"}, to=fetch(f"{OPENAI}/batches/batch_1"))
    assert failed.outcome() == Outcome("free", job="batch_1")


def test_anthropics_batch_is_finished_by_its_results():
    url, free = f"{MESSAGES}/batches/msgbatch_1", Outcome("free", job="msgbatch_1")
    good = {
        "custom_id": "a",
        "result": {"type": "succeeded", "message": {"type": "message", "usage": NEW}},
    }
    bad = {"custom_id": "b", "result": {"type": "errored"}}
    assert counts(answered(lines(good, bad), to=fetch(f"{url}/results")).outcome()) == [(7, 5)]
    assert answered(lines(bad), to=fetch(f"{url}/results")).outcome() == free
    batch = {"type": "message_batch", "id": "msgbatch_1", "processing_status": "ended"}
    assert answered(batch | {"request_counts": {"succeeded": 0}}, to=fetch(url)).outcome() == free


def test_few_output_files_are_remembered():
    for number in range(jobs.MOST_REMEMBERED_FILES + 1):
        jobs.batch_outcome({"object": "batch", "id": "b", "output_file_id": f"f{number}"})
    assert (jobs.batch_that_wrote("f0"), jobs.batch_that_wrote(f"f{number}")) == (None, "b")


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    10**30,
    1.5,
    float("nan"),
    "",
    "²",
    "\ud800",
    [],
    [None],
    [[1]],
    {},
]
FIELDS = [
    *("type", "object", "model", "messages", "input", "tools", "usage", "choices", "response"),
    *("error", "stream", "n", "max_tokens", "source", "thinking", "thread", "data", "image"),
    *("inlineData", "metadata", "delta", "candidates", "output", "status", "id", "contents"),
    *("generationConfig", "inferenceConfig", "reasoning", "prompt", "predictions", "result"),
    *("custom_id", "document", "cost"),
]


def mutated(value, rng):
    """A copy in which one field, at any depth, is odd or new."""
    value = place = copy.deepcopy(value)
    while isinstance(place, dict | list) and place:
        key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if rng.random() < 0.6 and isinstance(place[key], dict | list):
            place = place[key]
            continue
        odd = rng.choice(ODD_VALUES)
        is_new = isinstance(place, dict) and rng.random() < 0.5
        nested = {rng.choice(FIELDS): odd}
        place[rng.choice(FIELDS) if is_new else key] = rng.choice([odd, odd, nested, [nested]])
        break
    return value


def damaged(body, rng):
    start = rng.randrange(len(body) + 1)
    return body[:start] + rng.randbytes(rng.randrange(4)) + body[start + rng.randrange(9) :]


@pytest.mark.parametrize("seed", range(4))
def test_no_request_raises(seed):
    rng = random.Random(seed)
    for url, body, _ in CALLS * 40:
        for _ in range(rng.randrange(5)):
            body = mutated(body, rng)
        body = damaged(encoded(body), rng) if rng.random() < 0.2 else body
        if exchange := post(url, body):
            worst = exchange.worst
            assert (
                (worst.least_output_tokens or 0)
                <= (worst.tight_output_tokens or worst.output_tokens)
                <= worst.output_tokens
            )
            json.loads(exchange.body_to_send(rng.randrange(200)) or "0")
            exchange.count_request()
            exchange.counted(200, encoded(mutated({"input_tokens": 5}, rng)))


@pytest.mark.parametrize("seed", range(4))
def test_no_response_raises_and_cuts_change_nothing(seed):
    rng = random.Random(seed)
    exchanges = [
        asked_for_usage(),
        post(f"{GEMINI}:streamGenerateContent", {"contents": []}),
        post(f"{BEDROCK}/meta.llama/invoke", {}),
        fetch(f"{RESPONSES}/resp_1"),
        fetch(f"{MESSAGES}/batches/msgbatch_1/results"),
    ]
    for media_type, frame, events in list(ANSWERS.values()) * 40:
        events = [mutated(mutated(event, rng), rng) for event in events]
        body = damaged(frame(*events), rng) if rng.random() < 0.4 else frame(*events)
        exchange, headers = rng.choice(exchanges), {"content-type": rng.choice([media_type, ""])}
        whole, cut = exchange.answer(200, headers), exchange.answer(200, headers)
        assert whole.feed(body) + whole.end() == in_pieces(cut, body, rng)
        assert whole.outcome() == cut.outcome()
