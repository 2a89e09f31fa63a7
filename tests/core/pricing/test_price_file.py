import json

import pytest

from costbook.core.faults import FaultsError
from costbook.core.pricing.file import MAX_FILE_BYTES, read_prices, set_price

CLEAN = '[prices."openai:gpt-4.1"]\ninput_per_1m = 2.50\noutput_per_1m = 0.123456789012\n'
STORED = {"input_per_1m": "2.5", "output_per_1m": "0.123456789012"}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("2.50", '" $2.50"'),
        CLEAN.replace("openai:gpt", "OpenAI/GPT"),
        CLEAN.replace("openai:", ""),
    ],
)
def test_as_people_write_it(text):
    assert read_prices(text.encode()).prices == {"openai:gpt-4.1": {"versions": [STORED]}}


def test_every_fault_is_reported_with_its_place():
    text = """
    [price.x]
    [prices.a]
    input_per_1k = 1
    output_per_1m = -1
    effective_from = "01/02/2027"
    tiers = [{above_input_tokens = "many", input_per_1m = "2,50"}]
    service_tiers.batch.input_per_1m = true
    [prices.gpt-4.1]
    input_per_1m = 1
    [prices.empty]
    [prices.b]
    alias = "c"
    [prices.c]
    alias = "b"
    [prices.B]
    input_per_1m = 1
    [prices."gpt-*"]
    input_per_1m = nan
    """
    with pytest.raises(FaultsError) as caught:
        read_prices(text.encode())
    starts = [
        "price: unknown table",
        "prices.a.effective_from:",
        "prices.a.input_per_1k: not a rate; did you mean input_per_1m?",
        'prices.a.output_per_1m: "-1" is not an amount',
        "prices.a.tiers.1.input_per_1m:",
        "prices.a.tiers.1.above_input_tokens:",
        "prices.a.service_tiers.batch.input_per_1m:",
        "prices.gpt-4: a name with a dot goes in quotes",
        "prices.empty: has no rates",
        "prices.B: another entry is also for b",
        'prices."gpt-*":',
        "prices.c.alias: leads back",
    ]
    assert len(caught.value.faults) == len(starts)
    for start in starts:
        assert any(str(fault).startswith(start) for fault in caught.value.faults), start


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("2.50", "$2.50").encode(), "line 2"),
        (CLEAN.replace("2.50", "1e99999999999999999999").encode(), "TOML"),
        (CLEAN.replace('"', "").encode(), "needs quotes"),
        (b"# nothing\n", "empty"),
        (b"prices = 3", "not a table"),
        (b"#" * (MAX_FILE_BYTES + 1), "larger"),
    ],
    ids=range(7),
)
def test_unreadable_files(data, reason):
    with pytest.raises(FaultsError, match=reason):
        read_prices(data)


@pytest.mark.parametrize("percent", ["12.5", "12.50", '"12.5%"', '" 12.5 % "'])
@pytest.mark.parametrize("name", ["bedrock", '"AWS:*"', '"bedrock/*"'])
def test_a_discount_as_people_write_it(name, percent):
    text = f"[discounts.{name}]\npercent_off = {percent}\neffective_from = 2027-03-01"
    version = {"effective_from": "2027-03-01T00:00:00+00:00", "percent_off": "12.5"}
    assert read_prices(text.encode()) == ({}, {"aws:*": {"versions": [version]}})


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        *((f"percent_off = {bad}", "not a percentage") for bad in (-5, 101, '"1,5"', "nan")),
        ("percent = 15", "did you mean percent_off"),
        ("effective_from = 2027-03-01", "percent_off: is required"),
        ('percent_off = 1\n[discounts."openai:*"]\npercent_off = 2', "another entry is also for"),
    ],
)
def test_a_faulty_discount(lines, fault):
    with pytest.raises(FaultsError, match=fault):
        read_prices(f"[discounts.openai]\n{lines}".encode())


def test_setting_a_version():
    prices = {}

    def put(**given):
        name, entry = set_price(prices, "OpenAI/gpt-4.1", given)
        prices[name] = json.loads(json.dumps(entry))
        return [(v.get("effective_from"), v["input_per_1m"]) for v in entry["versions"]]

    march = "2027-03-01T00:00:00+00:00"
    assert put(input_per_1m=1, output_per_1m=None) == [(None, "1")]
    assert put(input_per_1m=2, effective_from="2027-03-01") == [(None, "1"), (march, "2")]
    same_instant = "2027-03-01T01:00+01:00"
    assert put(input_per_1m=3, effective_from=same_instant) == [(None, "1"), (march, "3")]
    assert put(input_per_1m=4) == [(None, "4"), (march, "3")]


def test_an_alias_may_not_close_a_loop():
    prices = dict([set_price({}, "a", {"alias": "b"})])
    with pytest.raises(FaultsError, match="leads back"):
        set_price(prices, "b", {"alias": "a"})
