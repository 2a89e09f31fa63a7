"""Wherever we call a price exact, LiteLLM's bundled map agrees to 1%, or we know why not."""

import json
import re
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

from costbook.core.pricing.book import PriceBook
from costbook.core.usage.model import Usage

# A Monday in DeepSeek's peak hours, which are the rates in the map, and before Google's next rise.
AT = datetime(2026, 12, 21, 2, tzinfo=UTC)
PROVIDERS = {
    "anthropic": "anthropic",
    "aws": "bedrock bedrock_converse bedrock_mantle",
    "azure": "azure azure_ai",
    "cerebras": "cerebras",
    "cohere": "cohere cohere_chat",
    "deepseek": "deepseek",
    "fireworks": "fireworks_ai",
    "google": "gemini",
    "google-vertex": "vertex_ai-language-models vertex_ai-anthropic_models "
    "vertex_ai-embedding-models",
    "groq": "groq",
    "mistral": "mistral",
    "moonshotai": "moonshot",
    "openai": "openai",
    "perplexity": "perplexity",
    "together": "together_ai",
    "voyageai": "voyage",
    "x-ai": "xai",
}
OURS = {theirs: ours for ours, names in PROVIDERS.items() for theirs in names.split()}
KINDS = {
    "input": ("input_cost_per_token", Usage(input_tokens=1)),
    "output": ("output_cost_per_token", Usage(output_tokens=1)),
    "cache_read": ("cache_read_input_token_cost", Usage(input_tokens=1, cache_read_tokens=1)),
    "cache_write": ("cache_creation_input_token_cost", Usage(input_tokens=1, cache_write_tokens=1)),
    "input_audio": ("input_cost_per_audio_token", Usage(input_tokens=1, input_audio_tokens=1)),
    "output_audio": ("output_cost_per_audio_token", Usage(output_tokens=1, output_audio_tokens=1)),
}


def current_models():
    folder = Path(find_spec("litellm").origin).parent
    text = (folder / "model_prices_and_context_window_backup.json").read_text()
    for key, rates in json.loads(text).items():
        provider = OURS.get(rates.get("litellm_provider"))
        prefix, _, rest = key.partition("/")
        name = rest if rest and prefix in (*OURS, "vertex_ai") else key
        is_regional = provider in ("aws", "azure") and "/" in name
        is_current = rates.get("deprecation_date", "9999") > str(AT.date())
        is_by_the_token = rates.get("mode") in ("chat", "responses", "embedding")
        if provider and is_current and is_by_the_token and not is_regional:
            yield provider, name, rates


def is_settled(provider, name, kind, ratio):
    if provider == "aws" and re.match(r"anthropic\.|claude-|openai\.", name):
        # An id with no profile is served in one region, which costs a tenth more than `global.`.
        return round(ratio, 3) == 1.1
    # Google's API bills this retired model at its successor's rates.
    return (provider, name, kind) == ("google", "gemini-2.5-flash", "input_audio")


def test_every_exact_rate_agrees_or_is_settled():
    book, agreeing, differing = PriceBook(), 0, []
    for provider, name, rates in current_models():
        for kind, (field, usage) in KINDS.items():
            priced = book.price(provider, name, None, usage, AT)
            if not (rates.get(field) and priced and priced.exact):
                continue
            ratio = float(priced.charges[kind][1]) / (rates[field] * 1e6)
            if abs(ratio - 1) <= 0.01:
                agreeing += 1
            elif not is_settled(provider, name, kind, ratio):
                differing.append((provider, name, kind, ratio))
    assert differing == []
    assert agreeing > 2000
