"""The dashboard's prices and discounts, in Chromium."""

import json
import shlex
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.services.api.site import segment
from tests.support.browser import card, press
from tests.support.feeds import feed

RATES = {"input_per_1m": "2", "output_per_1m": "8"}


@pytest.fixture
def model(tenant):
    """Of a provider that no other test uses."""
    return f"{tenant}:large"


def put(site, name, **fields):
    site.admin.ok(f"PUT /v1/prices/{segment(name)}", fields)


def versions(site, name):
    return site.admin.ok(f"GET /v1/prices/{segment(name)}")["versions"]


def cost(site, model, input_tokens=1_000_000, **more):
    booked = site.admin.spend(None, model=model, input_tokens=input_tokens, **more)
    return booked["receipts"][0].get("cost_usd")


def edit(page, visit, name, button="Edit"):
    visit("prices", search=name)
    press(card(page, "Rates").locator("tbody tr", has_text=name).first, button)
    return page.get_by_role("dialog")


def fill(dialog, **values):
    for label, value in values.items():
        dialog.get_by_label(label.replace("_", " "), exact=True).fill(value)


def save(dialog):
    press(dialog, "Review")
    press(dialog, "Save")
    expect(dialog).to_be_hidden()


def test_an_unpriced_model_is_given_a_price_and_its_calls_are_repriced(
    site, page, visit, tenant, model
):
    assert cost(site, model, tenant=tenant) is None
    visit("attention", tenant=tenant)
    press(page, "Set a price")
    dialog = page.get_by_role("dialog")
    fill(dialog, Input="cheap", Output="9")
    press(dialog, "Review")
    expect(dialog.get_by_label("Input")).to_have_attribute("aria-invalid", "true")
    fill(dialog, Input="3")
    save(dialog)

    row = page.locator("tr", has_text=model)
    expect(row.locator(".pill.amber")).to_have_text("to reprice")
    site.stack.cli(*shlex.split(row.locator("code").inner_text())[1:])
    expect(row).to_have_count(0)
    assert site.admin.ok("GET /v1/spend", tenant=tenant)["rows"][0]["cost_usd"] == "3"


def test_a_loose_match_can_be_given_a_price(site, page, visit, tenant):
    cost(site, "anthropic:claude-opus-4-10", tenant=tenant)
    visit("attention", tenant=tenant)
    row = page.locator("tr", has_text="claude-opus-4-10")
    expect(row).to_contain_text("estimate")
    press(row, "Set a price")
    fill(page.get_by_role("dialog"), Input="7", Output="30")
    save(page.get_by_role("dialog"))
    expect(row).to_contain_text("costbook reprice")


def test_with_every_shown_rate_at_zero_no_call_costs_anything(site, page, visit):
    name = "anthropic:claude-sonnet-4-5"
    dialog = edit(page, visit, name)
    for field in dialog.locator("input[inputmode=decimal]").all():
        field.fill("0")
    press(dialog, "Review")
    hidden = dialog.locator("tr", has_text="input_per_1m (above 200,000 tokens)")
    expect(hidden).to_contain_text("$6.00$0.00changed")
    expect(dialog.locator("tr", has_text="300,000 in")).to_contain_text("$0.00")
    assert cost(site, name) != "0"
    press(dialog, "Save")
    expect(dialog).to_be_hidden()
    long = {"output_tokens": 9000, "cache_write_tokens": 500, "cache_write_1h_tokens": 500}
    assert cost(site, name, **long, web_searches=3) == "0"
    assert cost(site, name, **long, service_tier="batch") == "0"


def test_saving_keeps_a_scheduled_price_and_removing_asks_which(site, page, visit, model):
    put(site, model, **RATES)
    put(site, model, input_per_1m="1", effective_from="2999-01-01")
    dialog = edit(page, visit, model)
    expect(card(page, "Rates")).to_contain_text("changes 2999-01-01")
    fill(dialog, Input="3")
    press(dialog, "Review")
    expect(dialog).to_contain_text("until the version of 2999-01-01 takes over")
    press(dialog, "Save")
    expect(dialog).to_be_hidden()
    assert [each["input_per_1m"] for each in versions(site, model)] == ["3", "1"]

    press(edit(page, visit, model, "Remove"), "Remove")
    expect(card(page, "Rates")).not_to_contain_text("changes 2999")
    assert [each["input_per_1m"] for each in versions(site, model)] == ["3"]


def test_a_price_that_has_not_begun_is_edited_in_place(site, page, visit, model):
    put(site, model, **RATES, effective_from="2999-01-01T09:30Z")
    dialog = edit(page, visit, model)
    fill(dialog, Output="7")
    save(dialog)
    [listed] = site.admin.everything("/v1/prices", search=model)
    start = "2999-01-01T09:30:00+00:00"
    assert listed["versions"] == [RATES | {"output_per_1m": "7", "effective_from": start}]


def test_an_alias_stays_one_unless_it_is_cleared(site, page, visit, tenant, model):
    put(site, model, **RATES)
    put(site, bot := f"azure:{tenant}", alias=model)
    dialog = edit(page, visit, bot)
    press(dialog, "Review")
    expect(dialog).to_contain_text("Nothing would change")
    fill(dialog, Input="5")
    press(dialog, "Review")
    expect(dialog.get_by_label("Or the same as")).to_have_attribute("aria-invalid", "true")
    assert versions(site, bot) == [{"alias": model}]

    fill(dialog, Or_the_same_as="")
    press(dialog, "Review")
    expect(dialog).to_contain_text(f"no longer follows {model}")
    press(dialog, "Save")
    expect(dialog).to_be_hidden()
    assert versions(site, bot) == [RATES | {"input_per_1m": "5"}]


def test_a_new_price_under_a_name_in_use_is_asked_about(site, page, visit, model):
    put(site, model, **RATES)
    visit("prices")
    press(page, "New price")
    dialog = page.get_by_role("dialog")
    fill(dialog, Model=model.upper(), Input="4")
    press(dialog, "Review")
    expect(dialog).to_contain_text(f"You already have a price for {model}")
    expect(dialog.locator("tr", has_text="output_per_1m")).to_contain_text("$8.00$8.00kept")
    assert cost(site, model) == "2"

    fill(dialog, Input="5")  # what was reviewed is no longer what would be saved
    press(dialog, "Review")
    press(dialog, "Change it")
    expect(dialog).to_be_hidden()
    assert cost(site, model) == "5"


def test_from_today_comes_after_an_earlier_save_and_an_older_day_is_questioned(
    site, page, visit, model
):
    now = datetime.now(UTC)
    put(site, model, **RATES, effective_from=now.isoformat())
    dialog = edit(page, visit, model)
    fill(dialog, Input="3", From="2020-01-01")
    press(dialog, "Review")
    expect(dialog).to_contain_text("it has no effect on calls now")
    fill(dialog, From=f"{datetime.now(UTC):%F}")
    save(dialog)
    assert cost(site, model) == "3"


def test_a_tiny_rate_is_shown_and_questioned(page, visit):
    dialog = edit(page, visit, "openai:gpt-4.1-nano")
    fill(dialog, Input="0.0000001")
    press(dialog, "Review")
    expect(dialog.locator(".banner").first).to_contain_text("a million times lower")
    press(dialog, "Save")
    expect(card(page, "Rates").locator("tbody tr").first).to_contain_text("$0.0000001")


def test_a_discount_is_set_and_ended(site, page, visit, tenant, model):
    put(site, model, **RATES)
    visit("prices", search=model)
    press(page, "New discount")
    dialog = page.get_by_role("dialog")
    fill(dialog, Provider_or_model=f"{tenant}:*", Percent_off="150")
    press(dialog, "Review")
    expect(dialog.get_by_label("Percent off")).to_have_attribute("aria-invalid", "true")
    fill(dialog, Percent_off="15%")
    press(dialog, "Review")
    expect(dialog.locator("tbody tr")).to_contain_text("$0.028$0.0238")
    press(dialog, "Save")
    expect(card(page, "Rates")).to_contain_text("15% off")
    assert cost(site, model) == "1.7"

    press(card(page, "Discounts").locator("tr", has_text=f"{tenant}:*"), "Edit")
    fill(dialog, Percent_off="0")
    save(dialog)
    expect(card(page, "Discounts")).to_contain_text("15%, then 0% from")
    assert cost(site, model) == "2"


def test_an_old_catalogue_is_pointed_out(site, page, visit, tmp_path):
    visit("prices")
    expect(page.get_by_text("The installed price catalogue is from 20")).to_be_visible()
    (tmp_path / "old.json").write_text(json.dumps(feed("2020-02-03")))
    site.stack.cli("prices", "refresh", "--file", tmp_path / "old.json", "--force")
    try:
        for name in ("attention", "prices"):
            visit(name)
            warning = page.locator(".banner", has_text="catalogue is from 2020-02-03")
            expect(warning).to_contain_text("costbook prices refresh")
    finally:
        site.stack.cli("prices", "refresh", "--installed")
