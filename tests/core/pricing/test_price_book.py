import decimal
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from costbook.core.errors import InvalidInputError
from costbook.core.model_names import identify
from costbook.core.pricing import book as price_book
from costbook.core.pricing.book import PriceBook, set_price_command
from costbook.core.pricing.file import read_prices, set_price
from costbook.core.pricing.price import Price, UnpricedModelError
from costbook.core.usage.model import Usage

NOW = datetime(2026, 11, 2, 12, tzinfo=UTC)
BOOK = PriceBook()
MILLION = Usage(input_tokens=1_000_000)
SMALL = Usage(input_tokens=1000, output_tokens=100)


def book(text):
    return PriceBook(read_prices(text.encode()).prices)


def hold(model, on=BOOK, at=NOW, **declared):
    declared = {"input_tokens": 1000, "max_output_tokens": 100} | declared
    return on.worst_case(None, model, at=at, **declared)


@pytest.mark.parametrize(
    ("provider", "model", "identity"),
    [
        (None, "openai:gpt-4.1", ("openai", "gpt-4.1")),
        (None, "openai/gpt-4.1", ("openai", "gpt-4.1")),
        (None, " gpt-4.1", ("openai", "gpt-4.1")),
        ("OpenAI", "openai:gpt-4.1", ("openai", "gpt-4.1")),
        ("litellm", "anthropic/claude-x", ("anthropic", "claude-x")),
        (None, "litellm:bedrock/amazon.nova-pro-v1:0", ("aws", "amazon.nova-pro-v1:0")),
        (None, "models/gemini-2.5-flash", ("google", "gemini-2.5-flash")),
        (None, "vertex_ai/gemini-2.5-pro", ("google-vertex", "gemini-2.5-pro")),
        (None, "us.anthropic.claude-x-v1:0", ("aws", "us.anthropic.claude-x-v1:0")),
        (None, "openrouter/openai/gpt-4.1", ("openrouter", "openai/gpt-4.1")),
        ("openrouter", "openai/gpt-4.1", ("openrouter", "openai/gpt-4.1")),
        (None, "ollama:llama3:8b", ("ollama", "llama3:8b")),
        ("ollama", "mistral:7b", ("ollama", "mistral:7b")),
        (None, "deepseek-r1:8b", (None, "deepseek-r1:8b")),
        (None, "ft:gpt-4o-2024-08-06:acme::x", ("openai", "ft:gpt-4o-2024-08-06:acme::x")),
        (None, "meta-llama/Llama-3-70B", (None, "meta-llama/Llama-3-70B")),
        (None, "house:big-one", ("house", "big-one")),
        (None, "openai-compatible:gpt-4.1", ("openai-compatible", "gpt-4.1")),
        (None, "support-bot", (None, "support-bot")),
    ],
)
def test_identify(provider, model, identity):
    assert identify(provider, model) == identity
    assert identify(*identity) == identity


@pytest.mark.parametrize(
    ("model", "entry"),
    [
        ("GPT-4.1-2025-04-14", "openai:gpt-4.1"),
        ("gpt-4.1-20250414", "openai:gpt-4.1"),
        ("gpt-4o-2024-05-13", "openai:gpt-4o-2024-05-13"),
        ("azure:gpt-4.1", "azure:gpt-4.1"),
        ("claude-sonnet-4-5-20250929", "anthropic:claude-sonnet-4-5"),
        ("claude-3-5-haiku-latest", "anthropic:claude-3-5-haiku-latest"),
        ("claude-sonnet-4-5@20250929", "google-vertex:claude-sonnet-4-5"),
        ("gemini-2.0-flash-001", "google:gemini-2.0-flash"),
        ("us.amazon.nova-pro-v1:0", "aws:amazon.nova-pro-v1:0"),
        ("bedrock/converse/amazon.nova-pro-v1:0", "aws:amazon.nova-pro-v1:0"),
        ("eu.anthropic.claude-opus-4-6-v1", "aws:regional.anthropic.claude-opus-4-6-v1:0"),
        (
            "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-4-6-v1",
            "aws:global.anthropic.claude-opus-4-6-v1:0",
        ),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", "openai:ft:gpt-4o-mini"),
    ],
)
def test_snapshots_and_spellings_are_exact(model, entry):
    priced = BOOK.price(None, model, None, SMALL, NOW)
    assert (priced.entry, priced.exact) == (f"catalogue {entry}", True)


@pytest.mark.parametrize(
    "model",
    [
        "deepseek-r1-distill-llama-70b",
        "claude-opus-4-10",
        "gemini-2.5-pro-ultra",
        "eu.amazon.nova-pro-v1:0",
    ],
)
def test_a_loose_match_is_not_exact(model):
    assert BOOK.price(None, model, None, SMALL, NOW).exact is False


@pytest.mark.parametrize(
    "model",
    [
        "azure:support-bot",
        "openai-compatible:gpt-4.1",
        "cerebras:qwen-3-coder-480b",
        "github-copilot:gpt-4o",
        "whisper-1",
        "ollama:gpt-oss:120b-cloud",
        "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc",
    ],
)
def test_unknown_is_never_free(model):
    assert BOOK.price(None, model, None, SMALL, NOW) is None
    assert BOOK.price(None, model, None, Usage(), NOW) is None
    assert hold(model) is None


@pytest.mark.parametrize(
    ("model", "served", "entry", "exact"),
    [
        ("azure:support-bot", "gpt-4.1-2025-04-14", "azure:gpt-4.1", True),
        ("support-bot", "gpt-4.1", "openai:gpt-4.1", True),
        ("azure:gpt-4o", "gpt-4o-2024-05-13", "azure:gpt-4o-2024-05-13", True),
        ("gpt-4.1", "gpt-4.1-mini", "openai:gpt-4.1-mini", True),
        ("gpt-4.1", "something-else", "openai:gpt-4.1", False),
        (
            "global.anthropic.claude-opus-4-6-v1",
            "claude-opus-4-6",
            "aws:global.anthropic.claude-opus-4-6-v1:0",
            True,
        ),
    ],
)
def test_the_model_that_answered(model, served, entry, exact):
    priced = BOOK.price(None, model, served, SMALL, NOW)
    assert (priced.entry, priced.exact) == (f"catalogue {entry}", exact)


@pytest.mark.parametrize(
    ("model", "tier", "cost", "exact"),
    [
        ("gpt-4.1", "default", "0.0028", True),
        ("gpt-4.1", "batch", "0.0014", True),
        ("gpt-4.1", "Priority", "0.0049", True),
        ("gpt-4.1", "flex", "0.0014", False),
        ("gpt-4.1", "scale", "0.0028", False),
        ("azure:gpt-4.1", "batch", "0.0014", False),
        ("claude-sonnet-4-5", "batch", "0.00225", True),
        ("claude-sonnet-4-5", "batch+us", "0.002475", True),
    ],
)
def test_service_tiers(model, tier, cost, exact):
    usage = Usage(input_tokens=1000, output_tokens=100, service_tier=tier)
    priced = BOOK.price(None, model, None, usage, NOW)
    assert (priced.cost_usd, priced.exact) == (Decimal(cost), exact)


def test_each_kind_has_its_count_rate_and_cost():
    usage = Usage(
        input_tokens=1000,
        cache_read_tokens=500,
        cache_write_tokens=300,
        cache_write_1h_tokens=100,
        output_tokens=50,
        reasoning_tokens=20,
        web_searches=2,
    )
    priced = BOOK.price(None, "claude-sonnet-4-5", None, usage, NOW)
    expected = {
        "input": (200, "3", "0.0006"),
        "cache_read": (500, "0.3", "0.00015"),
        "cache_write": (200, "3.75", "0.00075"),
        "cache_write_1h": (100, "6", "0.0006"),
        "output": (30, "15", "0.00045"),
        "reasoning": (20, "15", "0.0003"),
        "web_searches": (2, "0.01", "0.02"),
    }
    assert priced.charges == {k: (n, Decimal(r), Decimal(c)) for k, (n, r, c) in expected.items()}
    assert (priced.cost_usd, priced.exact) == (Decimal("0.02285"), True)


@pytest.mark.parametrize(
    ("model", "counts"),
    [
        ("gpt-4.1", {"input_audio_tokens": 5}),
        ("us.anthropic.claude-opus-4-6-v1", {"web_searches": 1}),
        ("gpt-4.1", {"units": {"image_generations": 1}}),
        ("gpt-4.1", {"units": {"unheard_of": 1}}),
        ("gpt-5.6", {"cache_write_tokens": 5, "units": {"cache_write_12h_tokens": 5}}),
        ("gpt-4.1", {"cache_read_tokens": 11}),
        ("gpt-4.1", {"reasoning_tokens": 1}),
    ],
)
def test_a_kind_without_its_own_rate_or_an_impossible_count_is_not_exact(model, counts):
    priced = BOOK.price(None, model, None, Usage(input_tokens=10, **counts), NOW)
    assert priced.cost_usd > 0
    assert not priced.exact


def test_vertex_is_not_rerouted():
    later = datetime(2027, 1, 2, tzinfo=UTC)
    assert BOOK.price("google", "gemini-2.5-pro", None, MILLION, later).cost_usd == Decimal("1.5")
    assert BOOK.price("vertex", "gemini-2.5-pro", None, MILLION, later).cost_usd == Decimal("2.5")


def test_self_hosted_is_free_until_the_operator_says_otherwise():
    free = BOOK.price(None, "ollama:llama3", "llama3:8b", SMALL, NOW)
    assert (free.cost_usd, free.exact, free.entry) == (0, True, "self-hosted ollama:*")
    assert hold("ollama:llama3") == 0
    own = book('prices."ollama:*".input_per_1m = 1\nprices."ollama:big".input_per_1m = 5')
    assert own.price(None, "ollama:llama3", None, MILLION, NOW).cost_usd == 1
    assert own.price(None, "ollama/big", None, MILLION, NOW).cost_usd == 5


OWN = """
[[prices."openai:gpt-4o"]]
effective_from = 2026-11-01
input_per_1m = 1
output_per_1m = 1
[[prices."openai:gpt-4o"]]
effective_from = 2026-11-02T12:30:00Z
input_per_1m = 9
output_per_1m = 9
[prices."azure:bot"]
alias = "openai:gpt-4o"
[prices."azure:gpt-4.1"]
alias = "openai:misspelt"
[prices."gpt-4.1"]
alias = "gpt-4.1-2025-04-14"
[prices."o3-2025-04-16"]
input_per_1m = 50
output_per_1m = 50
[prices.house-70b]
input_per_1m = 4
"""


def test_operator_prices_by_date_in_any_order():
    own = book(OWN)
    change = NOW + timedelta(minutes=30)
    moments = [
        (NOW, 1),
        (change, 9),
        (NOW - timedelta(2), "2.5"),
        (change - timedelta.resolution, 1),
    ]
    for at, cost in moments * 2:
        for name in ("gpt-4o", "azure:bot", "bot", "gpt-4o-2024-08-06"):
            assert own.price(None, name, None, MILLION, at).cost_usd == Decimal(cost)


@pytest.mark.parametrize(
    ("model", "served", "entry", "exact"),
    [
        ("azure:bot", "gpt-4.1-mini", "operator openai:gpt-4o (alias azure:bot)", True),
        ("gpt-4o", "gpt-4o-2024-05-13", "operator openai:gpt-4o", True),
        ("gpt-4o-2024-05-13", None, "catalogue openai:gpt-4o-2024-05-13", True),
        ("router", "gpt-4o-2024-08-06", "operator openai:gpt-4o", True),
        ("o3", "o3-2025-04-16", "operator openai:o3-2025-04-16", True),
        ("vllm:House-70B", None, "operator house-70b", True),
        ("gpt-4.1", None, "catalogue openai:gpt-4.1 (alias openai:gpt-4.1)", True),
        ("azure:gpt-4.1", None, "catalogue azure:gpt-4.1", False),
    ],
)
def test_which_entry_wins(model, served, entry, exact):
    priced = book(OWN).price(None, model, served, MILLION, NOW)
    assert (priced.entry, priced.exact) == (entry, exact)


def test_entries_show_their_source():
    entries = {match.alias or match.name: match for match in book(OWN).entries(NOW)}
    assert entries["openai:gpt-4o"].source == "operator"
    assert entries["azure:bot"].name == "openai:gpt-4o"
    assert entries["ollama:*"].source == "self-hosted"
    assert entries["openai:gpt-4o-mini"].price.arguments()["input_per_1m"] == "0.15"


def test_holds():
    assert hold("gpt-4.1") == Decimal("0.0028")
    assert hold("gpt-4.1", service_tier="batch") == Decimal("0.0014")
    assert hold("gpt-4.1", web_searches=2) == Decimal("0.0228")
    assert hold("claude-sonnet-4-5") == Decimal("0.0075")  # All of it written to the 1h cache.
    assert hold("gpt-realtime", audio=True) == Decimal("0.0384")
    assert hold("text-embedding-3-small") == Decimal("0.00002")
    assert hold("o3", book(OWN)) == Decimal("0.055")
    assert hold("house-70b", book(OWN)) is None
    assert hold("azure:gpt-4.1", service_tier="priority") == Decimal("0.007")
    assert hold("azure:gpt-4.1", service_tier="batch") == Decimal("0.0028")  # a guessed discount
    assert hold("azure:gpt-4.1", service_tier="turbo") is None
    assert hold("mistral:mistral-large-2512", web_searches=1) == Decimal("0.03565")


def test_a_hold_looks_one_hour_ahead():
    own = book(OWN)
    for minutes, cost in [(-31, "0.0011"), (-30, "0.0099"), (-31, "0.0011"), (90, "0.0099")]:
        assert hold("gpt-4o", own, NOW + timedelta(minutes=minutes)) == Decimal(cost)
    off_peak = hold("deepseek-v4-flash", at=NOW.replace(hour=4, minute=30))
    assert hold("deepseek-v4-flash", at=NOW.replace(hour=5, minute=30)) == 2 * off_peak


@pytest.mark.parametrize(
    ("day", "cost"),
    [
        *[("2026-08-14", "0.435"), ("2026-08-22", "1.32"), ("2026-08-23", "0.66")],
        *[("2027-01-01", "1.32"), ("2027-01-02", "0.66"), ("2027-01-04", "1.32")],
    ],
)
def test_deepseek_has_no_peak_hours_at_weekends(day, cost):
    at = datetime.fromisoformat(f"{day}T07:00Z")
    assert BOOK.price(None, "deepseek-v4-pro", None, MILLION, at).cost_usd == Decimal(cost)


rates = st.decimals(0, 100, places=9)
tables = st.fixed_dictionaries(
    {"input_per_1m": rates, "output_per_1m": rates},
    optional=dict.fromkeys(["cache_read_per_1m", "cache_write_per_1m", "reasoning_per_1m"], rates),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(tables, tables, st.lists(st.integers(0, 90), min_size=7, max_size=7))
def test_a_hold_covers_any_operator_price(standard, long, counts):
    uncached, reads, writes, answer, reasoning, spare, above = counts
    tiers = [long | {"above_input_tokens": above * 3}]
    own = PriceBook(dict([set_price({}, "m", standard | {"tiers": tiers})]))
    usage = Usage(
        input_tokens=uncached + reads + writes,
        cache_read_tokens=reads,
        cache_write_tokens=writes,
        output_tokens=answer + reasoning,
        reasoning_tokens=reasoning,
    )
    most = hold(
        "m", own, input_tokens=usage.input_tokens + spare, max_output_tokens=usage.output_tokens
    )
    assert own.price(None, "m", None, usage, NOW).cost_usd <= most


def test_the_callers_decimal_context_changes_nothing():
    usage = Usage(input_tokens=1_234_567, output_tokens=7_654_321)
    with decimal.localcontext(prec=2, traps=[decimal.Inexact]):
        cost = Price(input_per_1m=0.1, output_per_1m="$1.234567").cost(usage)
        listed = PriceBook().price(None, "gpt-4.1", None, usage, NOW).cost_usd
        most = hold("gpt-4.1", PriceBook(), input_tokens=1_234_567, max_output_tokens=7_654_321)
    assert cost == Decimal("9.573228814007")
    assert listed == most == Decimal("63.703702")


def test_price_refuses_what_it_cannot_cost():
    price = Price(input_per_1m=1)
    for usage in (SMALL, Usage(input_tokens=1, web_searches=1)):
        with pytest.raises(UnpricedModelError):
            price.cost(usage)
    with pytest.raises(InvalidInputError, match="cache_read_tokens"):
        price.cost(Usage(input_tokens=1, cache_read_tokens=2))
    assert Price().cost(Usage(cost_usd=Decimal("0.5"))) == Decimal("0.5")


def test_the_command_names_what_is_missing():
    assert set_price_command("azure", "bot") == (
        "costbook prices set azure:bot --input-per-1m X --output-per-1m Y"
    )
    assert shlex.split(set_price_command(None, "it's $(x)"))[3] == "it's $(x)"
    command = BOOK.missing_price_command("azure", "gpt-4.1", service_tier="turbo", at=NOW)
    assert command.endswith("--service-tier turbo")
    standard = BOOK.find("azure", "gpt-4.1", NOW).price
    version = standard.arguments()
    version["service_tiers"] = {"priority": {"input_per_1m": 4, "output_per_1m": 10}}
    own = PriceBook(dict([set_price({}, "azure:gpt-4.1", version)]))
    assert hold("azure:gpt-4.1", own, service_tier="priority") == Decimal("0.005")
    assert hold("azure:gpt-4.1", own) == hold("azure:gpt-4.1")


def test_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(price_book, "MAX_CACHED", 10)
    fresh = PriceBook()
    for number in range(25):
        fresh.price(None, f"m{number}", None, SMALL, NOW)
        hold(f"m{number}", fresh)
    assert max(len(fresh._rates), len(fresh._ceilings)) <= 10


def test_the_catalogue_is_not_imported_until_it_is_needed():
    code = (
        "import sys, costbook.core.pricing.book as b; b.PriceBook(); b.identify(None, 'gpt-4.1');"
        "sys.exit('genai_prices' in sys.modules or 'pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_zero_time_still_has_a_price():
    assert PriceBook().price(None, "deepseek-v4-flash", None, SMALL, datetime(1, 1, 1, tzinfo=UTC))
