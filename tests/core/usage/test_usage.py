import json
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from costbook.core.usage.kinds import COUNTS, inconsistency
from costbook.core.usage.model import StreamUsage, Usage, UsageError


def read(response):
    """What differs from the defaults, with `_tokens` left off the names."""
    return brief(Usage.from_response(response))


def partial(response):
    with pytest.raises(UsageError) as caught:
        Usage.from_response(response)
    usage = caught.value.partial
    assert usage.estimated
    assert inconsistency(usage) is None
    return brief(msgspec.structs.replace(usage, estimated=False))


def brief(usage):
    fields = msgspec.structs.asdict(usage)
    fields |= fields.pop("units") or {}
    return {name.removesuffix("_tokens"): value for name, value in fields.items() if value}


def chat(**usage):
    return {"object": "chat.completion", "usage": {"prompt_tokens": 100} | usage}


def chunk(text=None, finish=None, index=0, **rest):
    choice = {"index": index, "delta": {"content": text}, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "choices": [choice]} | rest


def message(**usage):
    return {"type": "message", "usage": {"input_tokens": 100, "output_tokens": 10} | usage}


BASE = {"input": 100, "output": 10}
TEN = {"prompt_tokens": 100, "completion_tokens": 10}
CHAT = {
    "id": "c1",
    "object": "chat.completion",
    "model": "m",
    "service_tier": "flex",
    "choices": [{"message": {"tool_calls": [{"type": "function", "function": {"name": "f"}}]}}],
    "usage": TEN | {"prompt_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 20}},
}
RESPONSE = {
    "object": "response",
    "service_tier": "default",
    "output": [
        {"type": "web_search_call", "action": {"type": "search"}},
        {"type": "web_search_call", "action": {"type": "open_page"}},
        {"type": "file_search_call"},
    ],
    "usage": {
        "input_tokens": 100,
        "output_tokens": 10,
        "input_tokens_details": {
            "cache_write_tokens": 50,
            "cache_write_tokens_details": {"ttl_30m_tokens": 20, "ttl_12h_tokens": 30},
        },
    },
}
MESSAGE = message(
    cache_read_input_tokens=5,
    cache_creation_input_tokens=None,
    service_tier="batch",
    inference_geo="us",
    server_tool_use={"web_search_requests": 2},
    output_tokens_details={"thinking_tokens": 4},
)
GEMINI = {
    "modelVersion": "gemini-3-flash",
    "candidates": [
        {
            "content": {"parts": [{"functionCall": {"name": "f", "args": {}}}]},
            "groundingMetadata": {"webSearchQueries": ["a", "b", "a", ""]},
        }
    ],
    "usageMetadata": {
        "promptTokenCount": 100,
        "candidatesTokenCount": 4,
        "thoughtsTokenCount": 6,
        "cachedContentTokenCount": 60,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 70}],
        "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 50}],
        "trafficType": "ON_DEMAND_PRIORITY",
    },
}


def test_openai_as_dicts_and_objects():
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    expected = BASE | {"cache_read": 40, "cache_write": 20, "service_tier": "flex"}
    expected |= {"model": "m", "response_id": "c1", "wants_tools": True}
    assert read(CHAT) == read(ChatCompletion.construct(**CHAT)) == expected
    expected = BASE | {"cache_write": 50, "cache_write_12h": 30}
    expected |= {"web_searches": 1, "file_searches": 1}
    assert read(RESPONSE) == read(Response.construct(**RESPONSE)) == expected
    routed = ChatCompletion.construct(**chat(completion_tokens=10, cost=0.1))
    assert read(routed)["cost_usd"] == Decimal("0.1")
    assert read(routed.usage)["input"] == 100


def test_anthropic_as_a_dict_and_an_object():
    from anthropic.types import Message

    expected = {"input": 105, "cache_read": 5, "output": 10, "reasoning": 4, "web_searches": 2}
    expected |= {"service_tier": "batch+us"}
    assert read(MESSAGE) == read(Message.construct(**MESSAGE)) == read(MESSAGE["usage"]) == expected


def test_gemini_as_rest_and_sdk():
    from google.genai.types import GenerateContentResponse

    expected = BASE | {"reasoning": 6, "cache_read": 60, "input_audio": 70, "cache_audio_read": 50}
    expected |= {"web_searches": 2, "service_tier": "priority", "wants_tools": True}
    expected |= {"provider": "google-vertex", "model": "gemini-3-flash"}
    sdk = GenerateContentResponse.model_validate(GEMINI)
    assert read(GEMINI) == read(sdk) == read(sdk.model_dump()) == expected
    assert read(GEMINI | {"modelVersion": "gemini-2.5-pro"})["web_searches"] == 1


def test_langchain_messages_and_chunks():
    from langchain_core.messages import AIMessage, AIMessageChunk, message_to_dict
    from langchain_core.outputs import ChatGeneration, LLMResult

    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    details = {
        "input_token_details": {"flex_cache_read": 30, "flex": 70},
        "output_token_details": {"flex_reasoning": 4, "flex": 6},
    }
    whole = AIMessage("", usage_metadata=usage | details, response_metadata={"model_name": "m"})
    result = LLMResult(generations=[[ChatGeneration(message=whole)] * 2])
    expected = BASE | {"cache_read": 30, "reasoning": 4, "service_tier": "flex", "model": "m"}
    assert read(whole) == read(message_to_dict(whole)) == read(result) == expected
    more = {"input_tokens": 0, "output_tokens": 5, "total_tokens": 5}
    chunks = [
        AIMessageChunk("a", usage_metadata=usage),
        AIMessageChunk("b", usage_metadata=more, response_metadata={"finish_reason": "STOP"}),
    ]
    assert read(chunks) == read(chunks[0] + chunks[1]) == {"input": 100, "output": 15}
    assert partial(chunks[:1]) == BASE
    assert partial(AIMessage("12345678")) == {"output": 2}


def test_pydantic_ai_reports_no_cost_of_its_own():
    from pydantic_ai.messages import ModelResponse, ToolCallPart
    from pydantic_ai.usage import RequestUsage

    usage = RequestUsage(input_tokens=100, output_tokens=10, cache_read_tokens=7, cost=Decimal(1))
    response = ModelResponse(
        [ToolCallPart("f")], usage=usage, provider_details={"service_tier": "flex"}
    )
    assert read(response) == BASE | {"cache_read": 7, "service_tier": "flex", "wants_tools": True}
    usage.details["advisor_input_tokens"] = 5
    assert read(response)["estimated"]
    response.state = "interrupted"
    assert partial(response)["input"] == 100


def test_litellm(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    from litellm.types import utils

    usage = utils.Usage(**TEN, cache_read_input_tokens=30, cache_creation_input_tokens=20)
    found = read(utils.ModelResponse(id="r", usage=usage))
    assert found == BASE | {"cache_read": 30, "cache_write": 20, "response_id": "r"}


CONVERSE = {
    "usage": {
        "inputTokens": 50,
        "outputTokens": 10,
        "cacheReadInputTokens": 20,
        "cacheWriteInputTokens": 30,
        "cacheDetails": [{"ttl": "1h", "inputTokens": 25}, {"ttl": "5m", "inputTokens": 5}],
    },
    "serviceTier": {"type": "flex"},
}
AWS = {"cache_read": 20, "cache_write": 30, "cache_write_1h": 25}
AWS |= {"provider": "aws", "service_tier": "flex"}
CACHED_AUDIO = {"cached_tokens": 80, "audio_tokens": 50}


@pytest.mark.parametrize(
    ("response", "extra"),
    [
        (CONVERSE, AWS),
        ({"stream": iter([{"messageStart": {}}, {"metadata": CONVERSE}])}, AWS),
        (
            CONVERSE | {"model": "openai.gpt-5"},
            AWS | {"model": "openai.gpt-5", "input": 50, "estimated": True},
        ),
        (chat(completion_tokens=10.0, prompt_tokens="100"), {}),
        (chat(completion_tokens=10, cost_in_usd_ticks=12345), {"cost_usd": Decimal("1.2345e-6")}),
        (chat(completion_tokens=10, cost={"total_cost": 0.02}), {"cost_usd": Decimal("0.02")}),
        (chat(completion_tokens=10, cost=0.01, is_byok=True), {}),
        (chat(completion_tokens=4, total_tokens=110), {"estimated": True}),
        (
            chat(completion_tokens=4, total_tokens=110) | {"model": "gemini-3"},
            {"reasoning": 6, "model": "gemini-3"},
        ),
        (
            chat(completion_tokens=10, prompt_tokens_details=CACHED_AUDIO),
            {"cache_read": 80, "input_audio": 50, "cache_audio_read": 30, "estimated": True},
        ),
        (message(speed="fast", service_tier="standard"), {"service_tier": "fast"}),
        (message(inference_geo="not_available"), {}),
        (
            message(input_tokens=60, iterations=[{"type": "advisor_message", "input_tokens": 40}]),
            {"estimated": True},
        ),
        ({"custom_id": "1", "response": {"body": {"usage": TEN}}}, {"service_tier": "batch"}),
        (
            {
                "gen_ai.usage.prompt_tokens": 100,
                "gen_ai.usage.output_tokens": 10,
                "gen_ai.usage.cache_creation.input_tokens": 9,
            },
            {"cache_write": 9},
        ),
        (
            {"model": "m", "done": True, "prompt_eval_count": 100, "eval_count": 10},
            {"model": "m", "provider": "ollama"},
        ),
        ([chunk("a"), chunk(finish="stop"), chunk(usage=TEN), "data: [DONE]"], {}),
        ([chunk("a", service_tier="auto"), chunk(finish="stop", x_groq={"usage": TEN})], {}),
        ([{"chunk": {"bytes": json.dumps(message()).encode()}}], {}),
    ],
)
def test_other_formats(response, extra):
    assert read(response) == BASE | extra


def test_a_stream_is_partial_until_its_final_usage():
    stream = StreamUsage()
    stream.add({"type": "response.created", "response": {"service_tier": "priority"}})
    stream.add({"type": "response.output_text.delta", "delta": "x" * 400})
    stream.add({"type": "response.output_item.done", "item": RESPONSE["output"][0]})
    with pytest.raises(UsageError) as caught:
        stream.usage()
    assert (caught.value.partial.output_tokens, caught.value.partial.web_searches) == (100, 1)
    stream.add({"type": "response.completed", "response": RESPONSE})
    assert stream.usage() == Usage.from_response(RESPONSE)


def test_an_anthropic_delta_replaces_only_what_it_gives():
    start = {"type": "message_start", "message": message(output_tokens=1)}
    for usage, inputs in [
        ({"input_tokens": None}, 100),
        ({"input_tokens": 0}, 100),
        ({"input_tokens": 900}, 900),
    ]:
        delta = {"type": "message_delta", "usage": usage | {"output_tokens": 10}}
        assert read([start, delta]) == {"input": inputs, "output": 10}


def gemini_chunk(tokens, finish=None):
    usage = {"promptTokenCount": 100, "candidatesTokenCount": tokens}
    candidate = {"content": {"parts": [{"text": "a"}]}, "finishReason": finish}
    return {"candidates": [candidate], "usageMetadata": usage}


def test_gemini_chunks_are_running_totals():
    assert read([gemini_chunk(4), gemini_chunk(10, "STOP")]) == BASE


THINKING = {"type": "content_block_delta", "delta": {"thinking": "é" * 100}}


@pytest.mark.parametrize(
    ("response", "floor"),
    [
        (None, {}),
        ("not JSON", {}),
        ({"error": {"message": "overloaded"}}, {}),
        (chat(prompt_tokens=0, completion_tokens=0), {}),
        (chat(), {"input": 100}),
        (chat(completion_tokens=-5), {"input": 100}),
        (chat(completion_tokens=True), {"input": 100}),
        (chat(completion_tokens=10, cost=-1), BASE),
        (chat(prompt_tokens=None, completion_tokens=10), {"output": 10}),
        (
            chat(completion_tokens=10, completion_tokens_details={"reasoning_tokens": 30}),
            {"input": 100, "output": 30, "reasoning": 30},
        ),
        (
            chat(completion_tokens=10, total_tokens=150, prompt_cache_hit_tokens=40),
            {"input": 140, "output": 10, "cache_read": 40},
        ),
        ([chunk("a", usage=TEN)], BASE),
        ([chunk("a"), chunk("b", index=1), chunk(finish="stop", usage=TEN)], BASE),
        ([gemini_chunk(10)], BASE),
        ([{"type": "message_start", "message": message()}, THINKING], {"input": 100, "output": 50}),
        ([{"contentBlockDelta": {"delta": {"text": "abcd"}}}], {"output": 1, "provider": "aws"}),
    ],
)
def test_missing_cut_or_impossible_usage_gives_a_floor(response, floor):
    assert partial(response) == floor


def test_a_reported_cost_stands_whatever_the_counts():
    found = read(chat(completion_tokens=10, cost=0.5, prompt_cache_hit_tokens=400))
    assert found == {"input": 400, "cache_read": 400, "output": 10, "cost_usd": Decimal("0.5")}


def paths(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield (*path, key)
        yield from paths(value[key], (*path, key))


JUNK = [None, -1, 0, 1.5, 10**6, 10**30, True, "", "x", "\ud800", [], [None], {}, float("nan")]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from([CHAT, RESPONSE, MESSAGE, GEMINI, CONVERSE]), st.data())
def test_a_damaged_response_never_gives_impossible_counts(response, data):
    response = json.loads(json.dumps(response))
    for _ in range(2):
        *parents, key = data.draw(st.sampled_from(list(paths(response))))
        target = response
        for parent in parents:
            target = target[parent]
        target[key] = json.loads(json.dumps(data.draw(st.sampled_from(JUNK))))
    try:
        usage = Usage.from_response(response)
    except UsageError as error:
        usage = error.partial
    assert inconsistency(usage) is None
    assert all(type(getattr(usage, name)) is int for name in COUNTS)
