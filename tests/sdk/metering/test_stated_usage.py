"""What each kind of response is booked at, from the request on the wire to the ledger's entry.

Each expected cost is worked out here from public rates, in dollars for a million tokens.
"""

import json
import warnings
from decimal import Decimal
from typing import Any, NamedTuple

import httpx
import pytest

from costbook.sdk import BudgetExceededError, Client, UnpricedModelError, meter
from tests.core.exchange import wire
from tests.support.workers import budget

AZURE = "https://acme.openai.azure.com/openai/v1/chat/completions"
MISTRAL = "https://api.mistral.ai/v1"
OPENROUTER = "https://openrouter.ai/api/v1/chat/completions"
XAI = "https://api.x.ai/v1"
EXACT, ESTIMATE, REPORTED = "price-table", "estimate", "api"


class Case(NamedTuple):
    url: str
    request: dict[str, Any]
    response: Any  # a list is a stream
    source: str
    cost_usd: Decimal
    counts: dict[str, int] = {}  # noqa: RUF012


def usd(*charges, fee="0"):
    """Each charge is a count of tokens and their rate."""
    return sum((count * Decimal(str(rate)) / 10**6 for count, rate in charges), Decimal(fee))


def chat(url, model, usage, *, served=None, asked=None, **body):
    choices = [{"index": 0, "finish_reason": "stop", "message": {"content": "ok"}}]
    usage = {"prompt_tokens": 8000, "completion_tokens": 500} | usage
    response = {"object": "chat.completion", "model": served or model, "choices": choices}
    request = {"model": model, "messages": wire.HI, **(asked or {})}
    return url, request, response | {"usage": usage} | body


def respond(model, *output, url=wire.RESPONSES, usage=None, tools=(), **body):
    usage = {"input_tokens": 8000, "output_tokens": 500} | (usage or {})
    response = {"object": "response", "status": "completed", "model": model, "usage": usage}
    request = {"model": model, "input": "hi", "tools": tools}
    return url, request, response | {"output": output, "tools": tools} | body


def claude(usage, *, url=wire.MESSAGES, asked=None, **body):
    model, usage = "claude-sonnet-4-6", {"input_tokens": 8000, "output_tokens": 500} | usage
    response = {"type": "message", "model": model, "content": [{"type": "text", "text": "ok"}]}
    request = {"model": model, "messages": wire.HI, "max_tokens": 900, **(asked or {})}
    return url, request, response | {"usage": usage} | body


def gemini(model, grounding=None, parts=(), **usage):
    candidate = {
        "finishReason": "STOP",
        "groundingMetadata": grounding,
        "content": {"parts": parts},
    }
    usage = {"promptTokenCount": 8000, "candidatesTokenCount": 500} | usage
    response = {"modelVersion": model, "candidates": [candidate], "usageMetadata": usage}
    request = {"contents": [{"parts": [{"text": "hi"}]}]}
    return f"{wire.GOOGLE}/models/{model}:generateContent", request, response


def converse(model, usage, *, url=wire.BEDROCK, **both):
    request = {"messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    usage = {"inputTokens": 8000, "outputTokens": 500} | usage
    response = {"stopReason": "end_turn", "usage": usage}
    return f"{url}/{model}/converse", request | both, response | both


GPT_4_1 = usd((8000, 2), (500, 8))
GPT_5_4 = usd((8000, 2.5), (500, 15))
SONNET = usd((8000, 3), (500, 15))
FLASH = usd((8000, 0.3), (500, 2.5))
A_TENTH_MORE = Decimal("1.1")
DRAWING = {"input_tokens": 70, "output_tokens": 5000}
ADVICE = {"type": "advisor_message", "model": "claude-opus-4-8"}
REFUSAL = {"content": [], "stop_reason": "refusal"}

CASES = {
    # Other units than text
    "cohere's billed units": Case(
        "https://api.cohere.com/v2/chat",
        {"model": "command-a-03-2025", "messages": wire.HI},
        {
            "finish_reason": "COMPLETE",
            "usage": {
                "billed_units": {"input_tokens": 60, "output_tokens": 20},
                "tokens": {"input_tokens": 900, "output_tokens": 45},
            },
        },
        EXACT,
        usd((60, 2.5), (20, 10)),
    ),
    "cohere's rerank": Case(
        "https://api.cohere.com/v2/rerank",
        {"model": "rerank-v3.5", "query": "q", "documents": ["d"] * 250},
        {"results": [{"index": 0}], "meta": {"billed_units": {"search_units": 3}}},
        EXACT,
        usd(fee="0.006"),
    ),
    "voyage's embedding": Case(
        "https://api.voyageai.com/v1/embeddings",
        {"model": "voyage-3.5", "input": ["d"]},
        {"object": "list", "data": [{"embedding": [0.5]}], "usage": {"total_tokens": 7000}},
        EXACT,
        usd((7000, 0.06)),
        {"input_tokens": 7000, "output_tokens": 0},
    ),
    "voyage's rerank": Case(
        "https://api.voyageai.com/v1/rerank",
        {"model": "rerank-2.5", "query": "q", "documents": ["d"]},
        {"object": "list", "data": [{"index": 0}], "usage": {"total_tokens": 7000}},
        EXACT,
        usd((7000, 0.05)),
    ),
    "titan's embedding": Case(
        f"{wire.BEDROCK}/amazon.titan-embed-text-v2:0/invoke",
        {"inputText": "d"},
        {"embedding": [0.5], "inputTextTokenCount": 7000},
        EXACT,
        usd((7000, 0.02)),
    ),
    "mistral's pages": Case(
        f"{MISTRAL}/ocr",
        {"model": "mistral-ocr-latest", "document": {"document_url": "https://a.example/a.pdf"}},
        {"pages": [{"markdown": "x"}], "usage_info": {"pages_processed": 250}},
        EXACT,
        usd(fee="1"),
        {"pages": 250},
    ),
    "mistral's cache": Case(
        *chat(f"{MISTRAL}/chat/completions", "mistral-medium-latest", {"num_cached_tokens": 6000}),
        EXACT,
        usd((2000, 1.5), (6000, 0.15), (500, 7.5)),
    ),
    "mistral's audio, which is charged by time": Case(
        *chat(
            f"{MISTRAL}/chat/completions",
            "voxtral-small-latest",
            {"total_tokens": 10_000, "prompt_audio_seconds": 120},
        ),
        EXACT,
        usd((8000, 0.1), (500, 0.3), fee="0.008"),
        {"input_tokens": 9500, "output_tokens": 500, "audio_seconds": 120},
    ),
    "a transcript's duration": Case(
        "https://api.groq.com/openai/v1/audio/transcriptions",
        {"model": "whisper-large-v3"},
        {"text": "ok", "duration": 1799.2, "segments": []},
        EXACT,
        usd(fee="0.0555"),
        {"audio_seconds": 1800},
    ),
    "an image with no breakdown": Case(
        f"{wire.OPENAI}/images/generations",
        {"model": "gpt-image-1.5", "prompt": "a cat"},
        {"data": [{"b64_json": "AA=="}], "usage": DRAWING},
        EXACT,
        usd((70, 5), (5000, 32)),
    ),
    "audio that the catalogue has no rate for": Case(
        *chat(wire.CHAT, "gpt-4o-audio-preview", {"prompt_tokens_details": {"audio_tokens": 7000}}),
        EXACT,
        usd((1000, 2.5), (7000, 40), (500, 10)),
    ),
    "thoughts that gemini live leaves out of its total": Case(
        *gemini(
            "gemini-2.5-flash",
            candidatesTokenCount=None,
            responseTokenCount=400,
            thoughtsTokenCount=100,
            totalTokenCount=8400,
        ),
        EXACT,
        FLASH,
    ),
    # A cost that the provider states
    "a cost with no tokens": Case(
        f"{XAI}/images/generations",
        {"model": "grok-imagine-image", "prompt": "a cat"},
        {"data": [{"url": "u"}], "usage": {"cost_in_usd_ticks": 700_000_000}},
        REPORTED,
        usd(fee="0.07"),
    ),
    "a zero that a reseller passes on": Case(
        *chat(AZURE, "grok-4-1-fast-non-reasoning", {"cost_in_usd_ticks": 0}),
        EXACT,
        usd((8000, 0.2), (500, 0.5)),
    ),
    "a zero from openrouter itself": Case(
        *chat(OPENROUTER, "qwen/qwen3-coder:free", {"cost": 0, "is_byok": False}),
        REPORTED,
        usd(fee="0"),
    ),
    "a cache that is reported as written and read": Case(
        *chat(
            OPENROUTER,
            "google/gemini-2.5-flash",
            {
                "cost": 0.002,
                "prompt_tokens_details": {"cached_tokens": 7900, "cache_write_tokens": 7900},
            },
        ),
        REPORTED,
        usd(fee="0.002"),
        {"input_tokens": 8000},
    ),
    **{
        f"openrouter's {model}": Case(
            *chat(OPENROUTER, model, {"cost": 0.031}, served="openai/gpt-4.1", asked=asked),
            REPORTED,
            usd(fee="0.031"),
        )
        for model, asked in {
            "openai/gpt-4.1:floor": None,
            "openai/gpt-4.1:online:nitro": None,
            "openrouter/auto": None,
            "@preset/support": None,
            "qwen/qwen3-coder:free": {"models": ["openai/gpt-4.1"]},
        }.items()
    },
    "perplexity with no cost": Case(
        *chat(
            "https://api.perplexity.ai/chat/completions", "sonar", {"search_context_size": "low"}
        ),
        ESTIMATE,
        usd((8500, 1), fee="0.012"),
    ),
    # Tools, and other models' shares
    "the image tool's own tokens": Case(
        *respond(
            "gpt-5.4",
            {"type": "image_generation_call", "status": "completed"},
            tools=[{"type": "image_generation", "model": "gpt-image-2"}],
            tool_usage={"image_gen": DRAWING},
        ),
        EXACT,
        GPT_5_4 + usd((70, 5), (5000, 30)),
    ),
    "an advisor": Case(
        *claude({"iterations": [ADVICE | {"input_tokens": 30_000, "output_tokens": 900}]}),
        EXACT,
        SONNET + usd((30_000, 5), (900, 25)),
        {"input_tokens": 38_000, "output_tokens": 1400},
    ),
    "a search model, which reports no count": Case(
        *chat(wire.CHAT, "gpt-4o-search-preview", {}, asked={"web_search_options": {}}),
        EXACT,
        usd((8000, 2.5), (500, 10), fee="0.025"),
    ),
    "maps": Case(
        *gemini("gemini-2.5-flash", {"groundingChunks": [{"maps": {"title": "Inn"}}]}),
        EXACT,
        FLASH + Decimal("0.025"),
    ),
    "gemini 2 pays once for a grounded prompt": Case(
        *gemini("gemini-2.5-flash", {"webSearchQueries": ["a", "b"]}),
        EXACT,
        FLASH + Decimal("0.035"),
        {"web_searches": 1},
    ),
    "an unbilled refusal": Case(
        *claude({"output_tokens": 0}, stop_details={"category": "cyber"}, **REFUSAL),
        REPORTED,
        usd(fee="0"),
    ),
    "a billed refusal": Case(
        *claude({"output_tokens": 0}, stop_details={"category": "bio"}, **REFUSAL),
        EXACT,
        usd((8000, 3)),
    ),
    # What no reader knows
    "an unknown count": Case(
        *chat(wire.CHAT, "gpt-4.1", {"completion_tokens_details": {"hologram_tokens": 40}}),
        ESTIMATE,
        GPT_4_1,
        {"unknown:completion_tokens_details.hologram_tokens": 40},
    ),
    "an unknown count of zero, and a timing": Case(
        *chat(wire.CHAT, "gpt-4.1", {"hologram_tokens": 0, "queue_time": 0.2}), EXACT, GPT_4_1
    ),
    "an unknown tool of openai's": Case(
        *respond("gpt-5.4", {"type": "phone_call", "status": "completed"}), ESTIMATE, GPT_5_4
    ),
    "an unknown tool of anthropic's": Case(
        *claude({"server_tool_use": {"phone_requests": 2}}), ESTIMATE, SONNET
    ),
    "an unknown count of gemini's": Case(
        *gemini("gemini-2.5-flash", hologramTokenCount=9), ESTIMATE, FLASH
    ),
    "an unknown count as text": Case(
        *chat(wire.CHAT, "gpt-4.1", {"hologram_tokens": "40"}), ESTIMATE, GPT_4_1
    ),
    "an unknown modality": Case(
        *gemini(
            "gemini-2.5-flash", candidatesTokensDetails=[{"modality": "MESH", "tokenCount": 9}]
        ),
        ESTIMATE,
        FLASH,
    ),
    "an image that gemini does not count apart": Case(
        *gemini("gemini-2.5-flash-image", parts=[{"inlineData": {"mimeType": "image/png"}}]),
        ESTIMATE,
        usd((8000, 0.3), (500, 30)),
    ),
    "an image's embedding": Case(
        "https://api.cohere.com/v2/embed",
        {"model": "embed-v4.0", "input_type": "image", "images": ["data:image/png;base64,AA=="]},
        {"embeddings": {}, "meta": {"billed_units": {"images": 1, "image_tokens": 2000}}},
        EXACT,
        usd((2000, 0.47)),
    ),
    "a cache that bedrock may have counted twice": Case(
        *converse("us.openai.gpt-5.6-luna", {"cacheReadInputTokens": 6000}),
        ESTIMATE,
        usd((2000, 0.22), (6000, 0.022), (500, 1.32)),
    ),
    # Sellers, regions, tiers and names
    "openai in europe": Case(
        *respond("gpt-5.4", url="https://eu.api.openai.com/v1/responses"),
        EXACT,
        GPT_5_4 * A_TENTH_MORE,
    ),
    "an older model in europe": Case(
        *chat("https://eu.api.openai.com/v1/chat/completions", "gpt-4.1", {}), EXACT, GPT_4_1
    ),
    "a region of vertex": Case(
        *claude({}, url=f"{wire.VERTEX}/anthropic/models/claude-sonnet-4-6:rawPredict"),
        EXACT,
        SONNET * A_TENTH_MORE,
    ),
    "a region of bedrock": Case(
        *converse("amazon.nova-pro-v1:0", {}, url=wire.BEDROCK.replace("us-east-1", "eu-west-3")),
        ESTIMATE,
        usd((8000, 0.8), (500, 3.2)) * Decimal("1.3"),
    ),
    "inference_geo": Case(
        *claude({"inference_geo": "us"}, asked={"inference_geo": "us"}),
        EXACT,
        SONNET * A_TENTH_MORE,
    ),
    "bedrock's optimized latency": Case(
        *converse("us.amazon.nova-pro-v1:0", {}, performanceConfig={"latency": "optimized"}),
        ESTIMATE,
        usd((8000, 1), (500, 4)),
    ),
    "a reseller's own price": Case(
        *chat(AZURE, "DeepSeek-V3.2", {}), EXACT, usd((8000, 0.58), (500, 1.68))
    ),
    "a reseller at its maker's price": Case(
        *chat(AZURE, "grok-3", {}), ESTIMATE, usd((8000, 3), (500, 15))
    ),
    "azure's router": Case(
        *chat(AZURE, "model-router", {}, served="gpt-4.1-2025-04-14"),
        EXACT,
        GPT_4_1 + usd((8000, 0.14)),
    ),
    "an alias that has moved on": Case(
        *chat(f"{MISTRAL}/chat/completions", "mistral-large-latest", {}),
        ESTIMATE,
        usd((8000, 0.7), (500, 2.1)),
    ),
    "a fine-tuned model": Case(
        *chat(wire.CHAT, "ft:gpt-4.1-nano-2025-04-14:acme:triage:Xy12", {}),
        EXACT,
        usd((8000, 0.2), (500, 0.8)),
    ),
    "a fine-tuned model with no known rate": Case(
        *chat(wire.CHAT, "ft:gpt-5.4:acme::Xy12", {}), ESTIMATE, GPT_5_4 * 4
    ),
    "a stream that the provider breaks off": Case(
        wire.MESSAGES,
        claude({}, asked={"stream": True})[1],
        [
            {"type": "message_start", "message": claude({"cache_read_input_tokens": 70_000})[2]},
            {"type": "error", "error": {"type": "overloaded_error"}},
        ],
        ESTIMATE,
        SONNET + usd((70_000, 0.3)),
    ),
}


def send(url, request, response):
    if isinstance(response, list):
        answer = httpx.Response(
            200, headers={"content-type": wire.SSE}, content=wire.sse(*response)
        )
    else:
        answer = httpx.Response(200, json=response)
    meter()
    with httpx.Client(transport=httpx.MockTransport(lambda _: answer)) as client:
        return client.post(url, json=request)


@pytest.mark.filterwarnings("ignore::costbook.sdk.CostbookWarning")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_it_is_admitted_and_booked_at_its_cost(costbook, case):
    costbook.budgets(budget(max_usd=1000))
    send(case.url, case.request, case.response)
    (event,) = costbook.events
    assert (event.cost_source, event.cost_usd) == (case.source, case.cost_usd)
    for name, count in case.counts.items():
        assert getattr(event, name, (event.units or {}).get(name)) == count


def test_a_resellers_zero_does_not_get_past_a_cap(costbook):
    case = CASES["a zero that a reseller passes on"]
    costbook.budgets(budget(max_usd="0.01"))
    with pytest.raises(BudgetExceededError):
        for _ in range(7):
            send(case.url, case.request | {"max_tokens": 500}, case.response)


def test_an_operators_price_for_a_router_is_its_fee(costbook):
    costbook.prices('[prices."azure:model-router"]\ninput_per_1m = 1\noutput_per_1m = 0')
    send(*CASES["azure's router"][:3])
    assert costbook.total_usd == GPT_4_1 + usd((8000, 1))


def test_a_text_embedding_with_no_usage_is_not_booked_at_the_rate_of_video(costbook):
    url = f"{wire.GOOGLE}/models/gemini-embedding-2-preview:embedContent"
    send(url, {"content": {"parts": [{"text": "tea " * 1000}]}}, {"embedding": {"values": [0.5]}})
    (event,) = costbook.events
    assert 1000 <= event.input_tokens < 2000
    assert (event.cost_source, event.cost_usd) == (ESTIMATE, usd((event.input_tokens, 0.2)))


def test_a_stream_that_fails_is_not_booked_at_the_models_maximum(costbook):
    written = {"object": "chat.completion.chunk", "choices": [{"delta": {"content": "four" * 50}}]}
    request = {"model": "gpt-4.1", "messages": wire.HI, "stream": True}
    send(wire.CHAT, request, [written, {"error": {"message": "tool use failed"}}])
    (event,) = costbook.events
    assert event.cost_source == ESTIMATE and 50 <= event.output_tokens < 10_000


def test_an_estimate_that_was_metered_is_not_booked_again_by_hand(costbook):
    url, request, response = CASES["an unknown count"][:3]
    answer = send(url, request, response | {"id": "chatcmpl-1"})
    with Client() as book:
        book.record(answer.json(), model="gpt-4.1")
    assert costbook.total_usd == GPT_4_1


@pytest.mark.parametrize(
    ("model", "response", "source", "cost_usd"),
    [
        (
            "google:gemini-2.5-flash",
            {"key": "row-7", "response": gemini("gemini-2.5-flash")[2]},
            EXACT,
            FLASH / 2,
        ),
        (
            "google:gemini-2.5-flash",
            {
                "status": "completed",
                "usage": {"total_input_tokens": 8000, "total_output_tokens": 500},
            },
            EXACT,
            FLASH,
        ),
        (
            "azure:gpt-4.1",
            {"custom_id": "row-7", "response": {"body": chat(AZURE, "gpt-4.1", {})[2]}},
            ESTIMATE,
            GPT_4_1 / 2,
        ),
        (
            "x-ai:grok-4.3",
            chat(XAI, "grok-4.3", {"cached_prompt_text_tokens": 6000})[2],
            EXACT,
            usd((2000, 1.25), (6000, 0.2), (500, 2.5)),
        ),
        (
            "x-ai:grok-4.3",
            chat(XAI, "grok-4.3", {"cost_in_usd_ticks": "5000000"})[2],
            REPORTED,
            usd(fee="0.0005"),
        ),
    ],
    ids=["gemini's batch", "an interaction", "azure's batch", "xai's cache", "xai's cost as text"],
)
def test_a_response_that_is_recorded_by_hand(costbook, model, response, source, cost_usd):
    with Client() as book, warnings.catch_warnings(action="error"):
        book.record(json.dumps(response), model=model)
    assert [(event.cost_source, event.cost_usd) for event in costbook.events] == [
        (source, cost_usd)
    ]


def test_an_enterprise_search_is_not_taken_for_the_usual_one(costbook):
    url, request, response = CASES["gemini 2 pays once for a grounded prompt"][:3]
    send(url, request | {"tools": [{"enterpriseWebSearch": {}}]}, response)
    assert [each.cost_source for each in costbook.events] == [ESTIMATE]


def test_a_transcription_by_url_is_a_form_with_no_file(costbook):
    costbook.budgets(budget(max_usd=10))
    answer = httpx.Response(200, json={"text": "ok", "usage": {"prompt_audio_seconds": 600}})
    meter()
    with httpx.Client(transport=httpx.MockTransport(lambda _: answer)) as client:
        form = {"file_url": "https://a.example/a.mp3", "model": "voxtral-mini-latest"}
        client.post(f"{MISTRAL}/audio/transcriptions", data=form)
    assert costbook.total_usd == Decimal("0.03")


def test_a_clouds_message_with_no_model_given_is_that_clouds(costbook):
    with Client() as book:
        book.record(claude({}, id="msg_bdrk_01")[2])
    assert [(each.provider, each.cost_source) for each in costbook.events] == [("aws", ESTIMATE)]


@pytest.mark.parametrize("name", ["google:claude-sonnet-4-6", "google-vertex"])
def test_a_discount_reaches_claude_on_vertex_under_either_name(costbook, name):
    costbook.prices(f'[discounts."{name}"]\npercent_off = 50')
    send(*CASES["a region of vertex"][:3])
    assert costbook.total_usd == SONNET * A_TENTH_MORE / 2


@pytest.mark.parametrize("name", ["mistral", "Mistral", "mistral:*"])
def test_a_provider_that_is_named_like_its_models_has_one_discount(costbook, name):
    costbook.prices(f'[discounts."{name}"]\npercent_off = 50')
    send(*CASES["mistral's pages"][:3])
    assert costbook.total_usd == Decimal("0.5")


def test_a_region_can_be_given_by_hand(costbook):
    with Client() as book, book.call(model="gpt-5.4", service_tier="eu") as call:
        call.record(respond("gpt-5.4", service_tier="flex")[2])
    assert costbook.total_usd == GPT_5_4 / 2 * A_TENTH_MORE


def test_a_model_that_is_not_priced_by_the_token_needs_its_worst_case(costbook):
    costbook.budgets(budget(max_usd=10))
    model, response = "mistral:mistral-ocr-latest", CASES["mistral's pages"].response
    with Client() as book:
        with pytest.raises(UnpricedModelError, match=r"not priced by the token.*max_usd"):
            book.call(model=model).__enter__()
        with book.call(model=model, max_usd=2) as call:
            call.record(response)
    assert costbook.total_usd == 1
