"""The whole catalogue, against genai-prices' own arithmetic and against our holds."""

import json
import random
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers

from costbook.core.errors import InvalidInputError
from costbook.core.pricing.book import PriceBook
from costbook.core.pricing.feed import read_catalogue
from costbook.core.usage.kinds import COUNTS, combine
from costbook.core.usage.model import Usage

BOOK = PriceBook()
NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)
THEIR_NAMES = {
    "reasoning_tokens": ["output_reasoning_tokens"],
    "citation_tokens": ["output_citation_tokens"],
    "file_searches": ["storage_searches"],
    "characters": ["input_characters"],
    "messages": ["input_text_messages"],
    "pages": ["input_document_pages"],
    "audio_seconds": ["audio_seconds", "input_audio_seconds"],
}
FEES = {
    "web_searches": ["web_searches_kcount"],
    "file_searches": ["storage_searches_kcount"],
    "characters": ["input_mchars"],
    "messages": ["input_text_messages_kcount"],
    "pages": ["input_document_kpages"],
    "audio_seconds": ["audio_hours", "input_audio_hours"],
}
INPUTS = ["input", "cache_read", "cache_write", "cache_write_1h", "input_image", "input_video"]
AUDIO_INPUTS = ["input_audio", "cache_audio_read"]
OUTPUTS = ["output", "reasoning", "citation", "output_image", "output_video"]


def usage_of(parts, tier):
    counts = combine(parts)
    units = {name: counts.pop(name) for name in list(counts) if name not in COUNTS}
    return Usage(**counts, units=units or None, service_tier=tier)


def some(rng, kinds, most):
    return {kind: rng.randint(1, most) for kind in rng.sample(kinds, rng.randint(1, 3))}


def some_time(rng):
    return NOW - timedelta(minutes=rng.randint(-90 * 1440, rng.choice([30, 700]) * 1440))


def contexts(model):
    """Our name for each tier that the entry has, with the catalogue's."""
    yield None, None
    for variant in model.price_variants or ():
        ((key, tier),) = variant.when.items()
        if key in ("service_tier", "processing", "speed"):
            yield tier, variant.when


def has_tier(model, context, at):
    variants = [variant for variant in model.price_variants if variant.when == context]
    return any(each.constraint is None or each.constraint.active(at) for each in variants)


@pytest.mark.parametrize("provider", providers, ids=lambda provider: provider.id)
def test_agrees_with_genai_prices(provider):
    rng = random.Random(provider.id)
    compared = 0
    for model in provider.models:
        for _ in range(4):
            at = some_time(rng)
            tier, context = rng.choice(list(contexts(model)))
            rates = {k for k, v in vars(model.get_prices(at, context)).items() if v is not None}
            # Their tokens with no rate at all cost nothing; ours leave the call unpriced.
            # So only what has a rate is used here, and test_price_book.py has the rest.
            parts = {fee: rng.randint(1, 30) for fee, keys in FEES.items() if rates & set(keys)}
            if "input_mtok" in rates:
                kinds = [*INPUTS, *AUDIO_INPUTS, "cache_image_read"]
                parts |= some(rng, kinds, rng.choice([900, 400_000]))
            if "output_mtok" in rates:
                parts |= some(rng, [*OUTPUTS, "output_audio"], 20_000)
            ours = BOOK.price(provider.id, model.id, None, usage_of(parts, tier), at)
            if model.id.endswith(":free") and provider.id == "openrouter":
                assert (
                    BOOK.price(provider.id, model.id, None, Usage(input_tokens=9), at).cost_usd == 0
                )
                continue
            if not rates:
                # They give $0 for an entry with no rates; we do not know its price.
                assert BOOK.find(provider.id, model.id, at) is None
                continue
            if (provider.id, model.id) == ("perplexity", "perplexity/sonar"):
                continue  # We read this id as provider/model, and so as the entry "sonar".
            if provider.id == "openai" and re.search("-search-|-audio-preview", model.id):
                continue  # We add the rates for search and audio, which they leave out.
            if provider.id == "cohere" and "embed" in model.id and "image" in " ".join(parts):
                continue  # We add the rate for images.
            if tier in ("batch", "flex", "priority", "fast") and not has_tier(model, context, at):
                assert ours is None or not ours.exact, model.id
                continue  # They give the standard rates, and we the tier's usual share of them.
            if "voxtral-small-24b" in model.id and "input_audio" in parts:
                continue  # They charge for the audio by its length and by its tokens too.
            if not parts and "requests_kcount" not in rates:
                assert ours is None, model.id
                continue
            counts = {
                theirs: count
                for name, count in combine(parts).items()
                for theirs in THEIR_NAMES.get(name, [name])
            }
            # They refuse to guess an overlap that is left out, so state those that are zero.
            overlaps = ["cache_audio_read_tokens", "cache_image_read_tokens"]
            usage = genai_prices.Usage(**dict.fromkeys(overlaps, 0) | counts)
            if provider.id == "deepseek" and ("v4" in model.id or "flash" in model.id):
                # They charge peak hours on every day. These began on 17 August 2026, and
                # stopped at weekends on the 23rd.
                day = str(at.date())
                if day < "2026-08-17" or (day >= "2026-08-23" and at.weekday() >= 5):
                    at = at.replace(hour=15)
            theirs = model.calc_price(
                usage, provider, genai_request_timestamp=at, price_context=context
            )
            # We keep twelve places and they keep 28 digits. That shows only where a rate recurs:
            # an hourly rate by the second, or one that has been through a float.
            recurs = any(rate * 10**6 % 1 for _, rate, _ in ours.charges.values())
            slack = Decimal("1e-12") * len(ours.charges)
            if not (recurs or "audio_seconds" in parts):
                slack = Decimal("1e-14")
            assert abs(ours.cost_usd - theirs.total_price) <= slack, (model.id, parts, tier, at)
            assert ours.entry.replace("-vertex:", ":") == f"catalogue {provider.id}:{model.id}"
            assert ours.cost_usd == sum(cost for _, _, cost in ours.charges.values())
            compared += 1
    assert compared


@pytest.mark.parametrize("provider", providers, ids=lambda provider: provider.id)
def test_no_call_within_its_declaration_costs_more_than_its_hold(provider):
    rng = random.Random(provider.id)
    for model in provider.models:
        for _ in range(3):
            at, audio = some_time(rng), rng.random() < 0.3
            tier, _ = rng.choice(list(contexts(model)))
            inputs = some(rng, INPUTS + AUDIO_INPUTS * audio, rng.choice([900, 250_000]))
            outputs = some(rng, OUTPUTS + ["output_audio"] * audio, 20_000)
            searches = rng.choice([0, 0, 3])
            hold = BOOK.worst_case(
                provider.id,
                model.id,
                input_tokens=sum(inputs.values()) + rng.choice([0, 0, 300_000]),
                max_output_tokens=sum(outputs.values()),
                service_tier=tier,
                web_searches=searches,
                audio=audio,
                at=at,
            )
            served = tier if tier in ("batch", "flex") else rng.choice([tier, None])
            usage = usage_of(inputs | outputs | {"web_searches": searches}, served)
            later = at + timedelta(minutes=rng.randint(0, 60))
            priced = BOOK.price(provider.id, model.id, None, usage, later)
            if priced and hold is not None:
                assert priced.cost_usd <= hold, (model.id, usage, at)
            elif priced and priced.exact and BOOK.price(provider.id, model.id, None, usage, at):
                assert served != tier, f"{model.id} has an exact price but no hold"


def feed(prices):
    model = {"id": "gpt-9", "match": {"or": [{"equals": "gpt-9"}]}, "prices": prices}
    provider = {"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [model]}
    return json.dumps({"units": {}, "providers": [provider]}).encode()


def test_a_refreshed_catalogue_replaces_the_bundled_one():
    tiered = {"base": 0.1, "tiers": [{"start": 100, "price": 0.3}]}
    later = {"constraint": {"start_date": "2027-01-01"}, "prices": {"input_mtok": tiered}}
    stored = read_catalogue(feed([{"prices": {"input_mtok": 7}}, later]))
    book = PriceBook(catalogue=json.loads(json.dumps(stored)))
    usage = Usage(input_tokens=1000)
    assert book.price(None, "gpt-9", None, usage, NOW).cost_usd == Decimal("0.0003")
    assert book.price(None, "gpt-9", None, usage, NOW - timedelta(9)).cost_usd == Decimal("0.007")
    assert book.price(None, "gpt-4.1", None, usage, NOW) is None


@pytest.mark.parametrize(
    "data",
    [b"", b"<html>", b"[]", b"{}", b"[1]", b"[" * 10**5, feed({}), feed({"input_mtok": -1})],
    ids=range(8),
)
def test_a_bad_download_is_refused(data):
    with pytest.raises(InvalidInputError):
        read_catalogue(data)
